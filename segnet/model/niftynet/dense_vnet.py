"""Dense V-Net (Gibson et al., IEEE TMI 2018), with the sizes that NiftyNet gives it."""

from typing import Any

import torch
from torch import Tensor, nn

from segnet.model.niftynet.blocks import Blocks, resized_like

_STACKS = ((5, 4, 12), (10, 8, 24), (10, 16, 24))  # Layers, growth per layer, width of the skip.
_WIDTH = 24  # Into each stack.


class DenseVNet(nn.Module):
    def __init__(
        self, in_channels: int, out_channels: int, dropout: float = 0.0, **style: Any
    ) -> None:
        super().__init__()
        blocks = Blocks(**style)
        (entry,) = blocks.scaled(_WIDTH)
        self.stem = nn.Sequential(
            blocks.conv(in_channels, entry, 5, stride=2), nn.BatchNorm3d(entry)
        )
        pool = nn.AvgPool3d(
            blocks.sides(3), blocks.sides(2), blocks.sides(1, 0), count_include_pad=False
        )
        self.pooled = nn.Sequential(nn.BatchNorm3d(in_channels), pool)
        self.stacks, self.skips, self.down = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        width, joined = entry + in_channels, in_channels
        for layers, *features in _STACKS:
            growth, skip_width = blocks.scaled(*features)
            if self.stacks:
                self.down.append(blocks.unit(width, entry, stride=2))
                width = entry
            self.stacks.append(_DenseStack(blocks, width, layers, growth, dropout))
            width += layers * growth
            self.skips.append(blocks.unit(width, skip_width))
            joined += skip_width
        self.head = blocks.conv(joined, out_channels, bias=True)

    def forward(self, image: Tensor) -> Tensor:
        pooled = self.pooled(image)
        features = self.stacks[0](torch.cat([self.stem(image), pooled], dim=1))
        joined = [pooled, self.skips[0](features)]
        for number, down in enumerate(self.down, start=1):
            features = self.stacks[number](down(features))
            joined.append(resized_like(self.skips[number](features), pooled))
        return resized_like(self.head(torch.cat(joined, dim=1)), image)


class _DenseStack(nn.Module):
    def __init__(
        self, blocks: Blocks, width: int, layers: int, growth: int, dropout: float
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(blocks.unit(width + n * growth, growth) for n in range(layers))
        self.dropout = nn.Dropout3d(dropout)  # Of whole features, as in the paper.

    def forward(self, features: Tensor) -> Tensor:
        for layer in self.layers:
            features = torch.cat([features, self.dropout(layer(features))], dim=1)
        return features
