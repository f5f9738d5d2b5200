"""Networks that keep the resolution and dilate their kernels instead."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from segnet.model.niftynet.blocks import Blocks, Residual, residual_stage, resized_like


class ToyNet(nn.Sequential):
    """Two layers, for trying a config."""

    def __init__(self, in_channels: int, out_channels: int, **style: Any) -> None:
        blocks = Blocks(**style)
        (hidden,) = blocks.scaled(10)
        super().__init__(blocks.unit(in_channels, hidden), blocks.logits(hidden, out_channels))


class HighRes3DNet(nn.Sequential):
    """Li et al., IPMI 2017. MONAI's differs: it applies the activation to its logits."""

    def __init__(self, in_channels: int, out_channels: int, **style: Any) -> None:
        super().__init__(*_highres(Blocks(**style), in_channels, out_channels))


class HighRes3DNetSmall(nn.Sequential):
    """Its trunk works at half the resolution."""

    def __init__(self, in_channels: int, out_channels: int, **style: Any) -> None:
        blocks = Blocks(**style)
        last, hidden = blocks.scaled(64, 80)
        super().__init__(
            _trunk(blocks, in_channels, stride=2),
            blocks.unit(last, hidden),
            blocks.finished(blocks.up(hidden, hidden, 3), hidden),
            blocks.logits(hidden, out_channels),
        )


class HighRes3DNetLarge(nn.Sequential):
    def __init__(
        self, in_channels: int, out_channels: int, dropout: float = 0.0, **style: Any
    ) -> None:
        blocks = Blocks(**style)
        (last,) = blocks.scaled(64)
        super().__init__(
            _trunk(blocks, in_channels),
            blocks.unit(last, last),
            blocks.unit(last, last, 1),
            nn.Dropout(dropout),
            blocks.logits(last, out_channels),
        )


class ScaleNet(nn.Module):
    """Fidon et al., MICCAI 2017: it mixes modalities and features in turn, never both at once."""

    def __init__(self, in_channels: int, out_channels: int, **style: Any) -> None:
        super().__init__()
        blocks = Blocks(**style)
        (features,) = blocks.scaled(16)
        both = in_channels * features
        self.stem = blocks.finished(blocks.conv(in_channels, both, groups=in_channels), both)
        self.across_modalities = Residual(blocks, both, both, kernels=(3, 1), groups=features)
        self.across_features = Residual(blocks, both, both, kernels=(3, 1), groups=in_channels)
        self.rest = nn.Sequential(
            *_highres(replace(blocks, activation="prelu"), features, out_channels)
        )

    def forward(self, image: Tensor) -> Tensor:
        modalities = image.shape[1]
        mixed = self.across_modalities(_regrouped(self.stem(image), modalities))
        mixed = self.across_features(_regrouped(mixed, mixed.shape[1] // modalities))
        logits: Tensor = self.rest(mixed.unflatten(1, (modalities, -1)).mean(dim=1))
        return logits


class HolisticNet(nn.Module):
    """Fidon et al., BrainLes 2017: four stages each give logits, and a learnt sum fuses them."""

    auxiliary_falloff = 1.0  # All five outputs count alike in the loss.

    def __init__(self, in_channels: int, out_channels: int, **style: Any) -> None:
        super().__init__()
        blocks = Blocks(**style)
        width, hidden = blocks.scaled(70, 140)
        stages = [residual_stage(blocks, width, width, dilation) for dilation in (1, 2, 1, 2)]
        stages[0].insert(0, blocks.unit(in_channels, width))
        stages[2].insert(0, blocks.pool())
        self.stages = nn.ModuleList(stages)
        self.heads = nn.ModuleList(
            nn.Sequential(blocks.unit(width, hidden), blocks.logits(hidden, out_channels))
            for _ in stages
        )
        self.fusion = nn.Parameter(torch.ones(len(stages) * out_channels))

    def forward(self, image: Tensor) -> Tensor | list[Tensor]:
        features, each = image, []
        for stage, head in zip(self.stages, self.heads, strict=True):
            features = stage(features)
            each.append(resized_like(head(features), image))
        shares = torch.stack([logits.softmax(dim=1) for logits in each], dim=1)
        fused = (shares * self.fusion.view(len(each), -1, 1, 1, 1)).sum(dim=1)
        return [fused, *each] if self.training else fused


def _trunk(blocks: Blocks, inputs: int, stride: int = 1) -> nn.Module:
    first, second, third = blocks.scaled(16, 32, 64)
    return nn.Sequential(
        blocks.unit(inputs, first, stride=stride),
        residual_stage(blocks, first, first, 1),
        residual_stage(blocks, first, second, 2),
        residual_stage(blocks, second, third, 4),
    )


def _highres(blocks: Blocks, inputs: int, classes: int) -> list[nn.Module]:
    last, hidden = blocks.scaled(64, 80)
    return [_trunk(blocks, inputs), blocks.unit(last, hidden, 1), blocks.logits(hidden, classes)]


def _regrouped(features: Tensor, groups: int) -> Tensor:
    """From `groups` runs of channels to runs that hold one channel of each."""
    return torch.unflatten(features, 1, (groups, -1)).transpose(1, 2).flatten(1, 2)
