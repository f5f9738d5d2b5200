"""Dense V-Net (Gibson et al., IEEE TMI 2018), with the sizes that NiftyNet gives it."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_STACKS = ((5, 4, 12), (10, 8, 24), (10, 16, 24))  # Layers, growth per layer, width of the skip.
_WIDTH = 24  # Into each stack.


class DenseVNet(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv3d(in_channels, _WIDTH, 5, 2, 2, bias=False), nn.BatchNorm3d(_WIDTH)
        )
        self.input_norm = nn.BatchNorm3d(in_channels)
        self.stacks, self.skips, self.down = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        width = _WIDTH + in_channels
        for layers, growth, skip_width in _STACKS:
            if self.stacks:
                self.down.append(_block(width, _WIDTH, stride=2))
                width = _WIDTH
            self.stacks.append(_DenseStack(width, layers, growth))
            width += layers * growth
            self.skips.append(_block(width, skip_width))
        joined = in_channels + sum(skip_width for _, _, skip_width in _STACKS)
        self.head = nn.Conv3d(joined, out_channels, 3, padding=1)

    def forward(self, image: Tensor) -> Tensor:
        pooled = functional.avg_pool3d(self.input_norm(image), 3, 2, 1, count_include_pad=False)
        features = self.stacks[0](torch.cat([self.stem(image), pooled], dim=1))
        joined = [pooled, self.skips[0](features)]
        for number, down in enumerate(self.down, start=1):
            features = self.stacks[number](down(features))
            joined.append(_resized(self.skips[number](features), pooled))
        return _resized(self.head(torch.cat(joined, dim=1)), image)


class _DenseStack(nn.Module):
    def __init__(self, width: int, layers: int, growth: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_block(width + n * growth, growth) for n in range(layers))

    def forward(self, features: Tensor) -> Tensor:
        for layer in self.layers:
            features = torch.cat([features, layer(features)], dim=1)
        return features


def _block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv3d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm3d(outputs), nn.ReLU()
    )


def _resized(features: Tensor, like: Tensor) -> Tensor:
    return functional.interpolate(features, like.shape[2:], mode="trilinear")
