"""Losses. Each takes scores (windows, classes, z, y, x), class indices (windows, z, y, x), and
optionally a weight for each voxel. A voxel of weight 0 has no effect.

They work in float32, since a float16 sum overflows on a window of 41 voxels a side. They are
written out because importing MONAI's costs three seconds of the budget; tests compare the two.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from segnet.config.schema import Loss

LossFunction = Callable[[Tensor, Tensor, Tensor | None], Tensor]
_SPACE = (2, 3, 4)


def dice(scores: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
    return _batch_dice(scores.float().softmax(1), one_hot(target, scores.shape[1]), weight)


def dice_ce(scores: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
    logs, truth = scores.float().log_softmax(1), one_hot(target, scores.shape[1])
    voxels = target.numel() if weight is None else weight.sum().clamp(min=1e-6)
    return _batch_dice(logs.exp(), truth, weight) - weighted(logs * truth, weight).sum() / voxels


def niftynet_dice(scores: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
    """Per window, background included, with squared probabilities below the line."""
    predicted, truth = scores.float().softmax(1), one_hot(target, scores.shape[1])
    overlap = weighted(predicted * truth, weight).sum(_SPACE)
    sizes = weighted(predicted.square() + truth, weight).sum(_SPACE)
    return 1 - ((2 * overlap + 1e-5) / (sizes + 1e-5)).mean()


LOSSES: dict[Loss, LossFunction] = {
    "dice": dice,
    "dice_ce": dice_ce,
    "niftynet_dice": niftynet_dice,
}


def deeply_supervised(
    loss: LossFunction, outputs: Sequence[Tensor], target: Tensor, weight: Tensor | None
) -> Tensor:
    """Each auxiliary output counts half as much as the one before, as in nnU-Net."""
    if len(outputs) == 1:
        return loss(outputs[0], target, weight)
    shares = [0.5**depth for depth in range(len(outputs))]
    parts = [
        share * loss(out, _thinned(target, out), None if weight is None else _thinned(weight, out))
        for share, out in zip(shares, outputs, strict=True)
    ]
    return torch.stack(parts).sum() / sum(shares)


def _thinned(voxels: Tensor, scores: Tensor) -> Tensor:
    """Looked up at the centres of the scores' voxels, since labels are never interpolated."""
    for axis, size in enumerate(scores.shape[2:], start=1):
        centres = 2 * torch.arange(size, device=voxels.device) + 1
        voxels = voxels.index_select(axis, centres * voxels.shape[axis] // (2 * size))
    return voxels


def one_hot(indices: Tensor, classes: int) -> Tensor:
    """Unlike torch's, this never waits for the device and makes no int64 copy per class."""
    each = torch.arange(classes, device=indices.device).view(1, -1, 1, 1, 1)
    return (indices[:, None] == each).float()


def weighted(by_class: Tensor, weight: Tensor | None) -> Tensor:
    return by_class if weight is None else by_class * weight[:, None]


def _batch_dice(predicted: Tensor, truth: Tensor, weight: Tensor | None) -> Tensor:
    """Over the whole batch and smoothed by 1, so that a window without a class costs little."""
    predicted, truth = predicted[:, 1:], truth[:, 1:]
    overlap = weighted(predicted * truth, weight).sum((0, *_SPACE))
    sizes = weighted(predicted + truth, weight).sum((0, *_SPACE))
    return 1 - ((2 * overlap + 1) / (sizes + 1)).mean()
