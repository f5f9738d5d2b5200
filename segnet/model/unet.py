"""The default network: a U-Net that spends few operations at full resolution."""

from collections.abc import Sequence
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn

from segnet.stored.plan import Level
from segnet.volumes.geometry import Triple

_BACKGROUND_LOGIT = 3.0


class LeanUNet(nn.Module):
    """One convolution at full resolution and per decoder level, and skips that are added.

    It takes patches of any size. Batch norm is used since it is several times cheaper than
    instance norm in the channels-last layout.
    """

    def __init__(self, in_channels: int, out_channels: int, levels: Sequence[Level]) -> None:
        super().__init__()
        self.stem = _block(in_channels, levels[0].width, levels[0].kernel)
        self.down, self.up, self.decode = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for above, level in pairwise(levels):
            stride = level.stride[::-1]
            first = _block(above.width, level.width, level.kernel, level.stride)
            rest: list[nn.Module] = [_Residual(level) for _ in range(level.blocks)]
            self.down.append(
                nn.Sequential(first, *rest or [_block(level.width, level.width, level.kernel)])
            )
            self.up.append(nn.ConvTranspose3d(level.width, above.width, stride, stride, bias=False))
            self.decode.append(_block(above.width, above.width, above.kernel))
        self.head = _Head(levels[0].width, out_channels, 1)

    def expect_background(self) -> None:
        """Most voxels are background. Starting there spares the steps that would learn it."""
        nn.init.constant_(cast(Tensor, self.head.bias)[0], _BACKGROUND_LOGIT)

    def forward(self, image: Tensor) -> Tensor:
        skips = [self.stem(image)]
        for down in self.down:
            skips.append(down(skips[-1]))
        features = skips.pop()
        for up, decode in zip(reversed(self.up), reversed(self.decode), strict=True):
            skip, features = skips.pop(), up(features)
            if features.shape != skip.shape:  # An odd size was rounded up on the way down.
                features = features[:, :, : skip.shape[2], : skip.shape[3], : skip.shape[4]]
            features = decode(features + skip)
        logits: Tensor = self.head(features)
        return logits


class _Head(nn.Conv3d):
    """On a CPU, a product that leaves each class's logits together, as a softmax wants them.

    With one thread, torch's own convolution would also turn the gradients from channels-last.
    """

    def forward(self, features: Tensor) -> Tensor:
        if not features.is_cpu:
            return super().forward(features)
        by_voxel = features.movedim(1, -1)
        bias = cast(Tensor, self.bias)[:, None]
        logits = torch.addmm(bias, self.weight.flatten(1), by_voxel.flatten(0, -2).T)
        return logits.view(-1, *by_voxel.shape[:-1]).transpose(0, 1)


class _Residual(nn.Module):
    def __init__(self, level: Level) -> None:
        super().__init__()
        first, second = (_block(level.width, level.width, level.kernel) for _ in range(2))
        self.branch = nn.Sequential(*first, second[0], second[1])

    def forward(self, features: Tensor) -> Tensor:
        return torch.relu(features + self.branch(features))


def _block(inputs: int, outputs: int, kernel: Triple, stride: Triple = (1, 1, 1)) -> nn.Sequential:
    x, y, z = kernel
    return nn.Sequential(
        nn.Conv3d(inputs, outputs, (z, y, x), stride[::-1], (z // 2, y // 2, x // 2), bias=False),
        nn.BatchNorm3d(outputs),
        nn.ReLU(inplace=True),
    )
