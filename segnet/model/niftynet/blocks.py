"""The layers that NiftyNet's networks are made of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from segnet.text import did_you_mean
from segnet.volumes.geometry import Triple

ACTIVATIONS: dict[str, Callable[[int], nn.Module]] = {
    "relu": lambda channels: nn.ReLU(),
    "relu6": lambda channels: nn.ReLU6(),
    "elu": lambda channels: nn.ELU(),
    "selu": lambda channels: nn.SELU(),
    "softplus": lambda channels: nn.Softplus(),
    "softsign": lambda channels: nn.Softsign(),
    "sigmoid": lambda channels: nn.Sigmoid(),
    "tanh": lambda channels: nn.Tanh(),
    "prelu": lambda channels: nn.PReLU(channels, init=0),
    "leakyrelu": lambda channels: nn.LeakyReLU(0.02),
}
_SLOW_UP_TO = 20_480  # Channels x depth x height.


class _Conv(nn.Conv3d):
    """On a CPU, torch convolves one small patch by a slow route; its two halves go the fast one.

    That nearly halves a step of the dense V-Net at NiftyNet's usual batch size of 1.
    """

    def forward(self, input: Tensor) -> Tensor:
        count, channels, depth, height, _ = input.shape
        reach, half = int(self.padding[1]), -(-height // 2)
        slow = input.is_cpu and count == 1 and channels * depth * height <= _SLOW_UP_TO
        if not slow or self.stride[1] > 1 or not 0 < reach < height - half:
            return super().forward(input)
        halves = torch.cat([input[..., : half + reach, :], input[..., -half - reach :, :]])
        upper, lower = super().forward(halves).split(1)
        return torch.cat([upper[..., :half, :], lower[..., half - height :, :]], dim=3)


@dataclass(frozen=True)
class Blocks:
    """Makes layers in one style. Nothing reaches along a flat axis, so such a network is 2D."""

    activation: str = "relu"
    width: float = 1.0  # A factor on the number of features.
    flat: tuple[bool, bool, bool] = (False, False, False)  # z, y, x

    def __post_init__(self) -> None:
        if self.activation not in ACTIVATIONS:
            hint = did_you_mean(str(self.activation), ACTIVATIONS)
            raise ValueError(f"activation is one of {', '.join(ACTIVATIONS)}.{hint}")
        if not self.width > 0:
            raise ValueError("width is a factor above 0")

    def scaled(self, *features: int) -> list[int]:
        return [max(round(count * self.width), 1) for count in features]

    def sides(self, side: int, where_flat: int = 1) -> Triple:
        z, y, x = (where_flat if flat else side for flat in self.flat)
        return z, y, x

    def conv(
        self,
        inputs: int,
        outputs: int,
        kernel: int = 3,
        *,
        stride: int = 1,
        dilation: int = 1,
        padded: bool = True,
        bias: bool = False,
        groups: int = 1,
    ) -> nn.Module:
        padding = self.sides(dilation * ((kernel - 1) // 2) * padded, 0)
        shape = self.sides(kernel), self.sides(stride), padding, self.sides(dilation)
        return _Conv(inputs, outputs, *shape, groups, bias)

    def up(self, inputs: int, outputs: int, kernel: int = 2, bias: bool = False) -> nn.Module:
        """Doubles each side."""
        rim = self.sides(kernel - 2, 0)
        return nn.ConvTranspose3d(
            inputs, outputs, self.sides(kernel), self.sides(2), rim, rim, bias=bias
        )

    def pool(self) -> nn.Module:
        return nn.MaxPool3d(self.sides(2), ceil_mode=True)

    def activate(self, channels: int) -> nn.Module:
        return ACTIVATIONS[self.activation](channels)

    def finished(self, layer: nn.Module, outputs: int) -> nn.Sequential:
        return nn.Sequential(layer, nn.BatchNorm3d(outputs), self.activate(outputs))

    def unit(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
        return self.finished(self.conv(inputs, outputs, kernel, stride=stride), outputs)

    def chain(self, *features: int, padded: bool = True, bias: bool = False) -> nn.Sequential:
        """Units from each number of features to the next."""
        return nn.Sequential(
            *(
                self.finished(self.conv(inputs, outputs, padded=padded, bias=bias), outputs)
                for inputs, outputs in pairwise(features)
            )
        )

    def logits(self, inputs: int, classes: int) -> nn.Sequential:
        """With no activation, which would cut off the gradient of every negative score."""
        return nn.Sequential(self.conv(inputs, classes, 1), nn.BatchNorm3d(classes))


class Residual(nn.Module):
    """Norm and activation come before each convolution. The shortcut gains channels of zeros."""

    def __init__(
        self,
        blocks: Blocks,
        inputs: int,
        outputs: int,
        dilation: int = 1,
        kernels: Sequence[int] = (3, 3),
        groups: int = 1,
    ) -> None:
        super().__init__()
        self.body = nn.Sequential()
        for kernel in kernels:
            conv = blocks.conv(inputs, outputs, kernel, dilation=dilation, groups=groups)
            self.body.extend([nn.BatchNorm3d(inputs), blocks.activate(inputs), conv])
            inputs = outputs

    def forward(self, features: Tensor) -> Tensor:
        changed: Tensor = self.body(features)
        if lacking := changed.shape[1] - features.shape[1]:
            features = functional.pad(features, (0,) * 6 + (lacking // 2, lacking - lacking // 2))
        return changed + features


def residual_stage(blocks: Blocks, inputs: int, outputs: int, dilation: int) -> nn.Sequential:
    return nn.Sequential(
        *(Residual(blocks, count, outputs, dilation) for count in (inputs, outputs, outputs))
    )


def resized_like(features: Tensor, like: Tensor) -> Tensor:
    return functional.interpolate(features, like.shape[2:], mode="trilinear")
