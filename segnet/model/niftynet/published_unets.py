"""U-Nets and the V-Net of the papers, with the sizes that NiftyNet gives them."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from segnet.model.niftynet.blocks import Blocks
from segnet.model.wrapper import centre_crop
from segnet.volumes.geometry import Triple


class _Shaped(nn.Module):
    """Down through the encoders, and up through decoders that see the skips as more channels."""

    def __init__(self, encoders: Sequence[nn.Module], head: nn.Module) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(encoders)
        self.ups, self.decoders = nn.ModuleList(), nn.ModuleList()
        self.head = head

    def forward(self, features: Tensor) -> Tensor:
        skips = []
        for encoder in self.encoders:
            skips.append(features := encoder(features))
        for up, decoder, skip in zip(self.ups, self.decoders, skips[-2::-1], strict=True):
            features = up(features)
            features = decoder(torch.cat([features, centre_crop(skip, features.shape[2:])], dim=1))
        logits: Tensor = self.head(features)
        return logits


class UNet3D(_Shaped):
    """Cicek et al., MICCAI 2016. It pads its convolutions, and so keeps the whole patch."""

    def __init__(self, in_channels: int, out_channels: int, **style: Any) -> None:
        blocks = Blocks(**style)
        first, *widths = blocks.scaled(32, 64, 128, 256, 512)
        levels = [(in_channels, first, widths[0]), *((a, a, b) for a, b in pairwise(widths))]
        encoders = _pooled(blocks, [blocks.chain(*level) for level in levels])
        super().__init__(encoders, blocks.logits(widths[0], out_channels))
        for below, width in pairwise(widths[::-1]):
            self.ups.append(blocks.finished(blocks.up(below, below), below))
            self.decoders.append(blocks.chain(below + width, width, width))


class UNet2D(_Shaped):
    """Ronneberger et al., MICCAI 2015. Nothing is padded, so the logits are smaller."""

    def __init__(self, in_channels: int, out_channels: int, **style: Any) -> None:
        blocks = Blocks(**style)
        if not any(blocks.flat):
            raise ValueError("it is 2D, so one side of the patch must be 1")
        widths = blocks.scaled(64, 128, 256, 512, 1024)

        def pair(inputs: int, width: int) -> nn.Sequential:
            return blocks.chain(inputs, width, width, padded=False, bias=True)

        encoders = _pooled(blocks, [pair(*level) for level in pairwise([in_channels, *widths])])
        super().__init__(encoders, blocks.conv(widths[0], out_channels, 1, bias=True))
        for below, width in pairwise(widths[::-1]):
            self.ups.append(blocks.finished(blocks.up(below, width, bias=True), width))
            self.decoders.append(pair(2 * width, width))

    def output_shape(self, shape: Triple) -> Triple:
        def shrunk(side: int, poolings: int) -> int:
            return 2 * shrunk((side - 3) // 2, poolings - 1) - 4 if poolings else side - 4

        z, y, x = (side if side == 1 else shrunk(side, len(self.ups)) for side in shape)
        return z, y, x


class NoNewNet(_Shaped):
    """Isensee et al., BrainLes 2018."""

    def __init__(self, in_channels: int, out_channels: int, **style: Any) -> None:
        blocks = Blocks(**style)
        *widths, widest = blocks.scaled(30, 60, 120, 240, 480)

        def chain(*features: int) -> nn.Sequential:
            layers = nn.Sequential()
            for inputs, outputs in pairwise(features):
                norm = nn.GroupNorm(outputs, outputs)  # Instance norm, and quicker than torch's.
                layers.extend([blocks.conv(inputs, outputs), norm, blocks.activate(outputs)])
            return layers

        encoders = [chain(a, b, b) for a, b in pairwise([in_channels, *widths])]
        encoders.append(chain(widths[-1], widest, widths[-1]))
        super().__init__(_pooled(blocks, encoders), blocks.conv(widths[0], out_channels, 1))
        for width, above in pairwise([*widths[::-1], widths[0]]):
            self.ups.append(nn.Upsample(scale_factor=blocks.sides(2), mode="trilinear"))
            self.decoders.append(chain(2 * width, width, above))


class VNet(_Shaped):
    """Milletari et al., 3DV 2016. MONAI's differs: it has batch norm and fewer layers."""

    def __init__(self, in_channels: int, out_channels: int, **style: Any) -> None:
        blocks = Blocks(**style)
        widths = blocks.scaled(16, 32, 64, 128, 256)
        encoders: list[nn.Module] = [_VStage(blocks, in_channels, widths[0], 1)]
        for (above, width), depth in zip(pairwise(widths), (2, 3, 3, 3), strict=True):
            down = blocks.conv(above, width, 2, stride=2, bias=True)
            stage = _VStage(blocks, width, width, depth)
            encoders.append(nn.Sequential(down, blocks.activate(width), stage))
        super().__init__(encoders, blocks.conv(widths[1], out_channels, 1, bias=True))
        below = widths[-1]
        for (width, skip), depth in zip(pairwise(widths[::-1]), (3, 3, 2, 1), strict=True):
            up = blocks.up(below, width, bias=True)
            self.ups.append(nn.Sequential(up, blocks.activate(width)))
            self.decoders.append(_VStage(blocks, width + skip, width, depth))
            below = width


class _VStage(nn.Module):
    """The shortcut is the input's first channels, repeated if they are too few."""

    def __init__(self, blocks: Blocks, inputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.body = nn.Sequential(blocks.conv(inputs, width, 5))
        for _ in range(depth - 1):
            self.body.extend([blocks.activate(width), blocks.conv(width, width, 5)])
        self.last, self._width = blocks.activate(width), width

    def forward(self, features: Tensor) -> Tensor:
        copies = -(-self._width // features.shape[1])
        shortcut = features.repeat(1, copies, 1, 1, 1) if copies > 1 else features
        joined: Tensor = self.last(self.body(features) + shortcut[:, : self._width])
        return joined


def _pooled(blocks: Blocks, levels: Sequence[nn.Sequential]) -> list[nn.Module]:
    return [levels[0], *(nn.Sequential(blocks.pool(), level) for level in levels[1:])]
