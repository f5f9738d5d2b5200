"""DeepMedic (Kamnitsas et al., Medical Image Analysis 2017)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from segnet.model.niftynet.blocks import Blocks
from segnet.model.wrapper import centre_crop
from segnet.volumes.geometry import Triple

_COARSER = 3
_LOST = 16  # Of each side, by a path's eight unpadded convolutions.


class DeepMedic(nn.Module):
    """One path sees the middle in detail, and the other all of the patch coarsely."""

    def __init__(self, in_channels: int, out_channels: int, **style: Any) -> None:
        super().__init__()
        blocks = Blocks(**style)
        *path, hidden = blocks.scaled(30, 30, 40, 40, 40, 40, 50, 50, 150)
        self.fine, self.coarse = (blocks.chain(in_channels, *path, padded=False) for _ in range(2))
        self.head = nn.Sequential(
            blocks.unit(2 * path[-1], hidden, 1),
            blocks.unit(hidden, hidden, 1),
            blocks.logits(hidden, out_channels),
        )
        self._steps = blocks.sides(_COARSER)

    def output_shape(self, shape: Triple) -> Triple:
        z, y, x = (side - _COARSER * _LOST * (side > 1) for side in shape)
        return z, y, x

    def forward(self, image: Tensor) -> Tensor:
        middle = [side - (_COARSER - 1) * _LOST * (side > 1) for side in image.shape[2:]]
        fine = self.fine(centre_crop(image, middle))
        coarse = self.coarse(image[:, :, *(slice(step // 2, None, step) for step in self._steps)])
        repeated = functional.interpolate(coarse, scale_factor=self._steps, mode="nearest-exact")
        logits: Tensor = self.head(torch.cat([fine, repeated], dim=1))
        return logits
