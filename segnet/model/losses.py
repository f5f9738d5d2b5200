"""Losses. Each takes scores (windows, classes, z, y, x), class indices (windows, z, y, x), and
optionally a weight for each voxel. A voxel of weight 0 has no effect.

They work in float32, since a float16 sum overflows on a window of 41 voxels a side. They are
written out because importing MONAI's costs three seconds of the budget; tests compare the two.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.modules import conv

from segnet.config.schema import Loss, Regularisation
from segnet.errors import UserError, listed
from segnet.model import window_losses as per_window
from segnet.model.blocks import centre

LossFunction = Callable[[Tensor, Tensor, Tensor | None], Tensor]
_SPACE = (2, 3, 4)


def dice(scores: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
    return _batch_dice(scores.float().softmax(1), one_hot(target, scores.shape[1]), weight)


def dice_ce(scores: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
    logs, truth = scores.float().log_softmax(1), one_hot(target, scores.shape[1])
    voxels = target.numel() if weight is None else weight.sum().clamp(min=1e-6)
    return _batch_dice(logs.exp(), truth, weight) - weighted(logs * truth, weight).sum() / voxels


_OF_PROBABILITIES: dict[Loss, per_window.WindowLoss] = {
    "niftynet_dice": per_window.squared_dice,
    "niftynet_dice_ns": per_window.plain_dice,
    "generalised_dice": per_window.generalised_dice,
    "tversky": per_window.tversky,
    "sensitivity_specificity": per_window.sensitivity_specificity,
    "wasserstein_dice": per_window.wasserstein_dice,
    "volume_enforcement": per_window.volume_enforcement,
}


def _by_window(loss: per_window.WindowLoss, first: Callable[[Tensor], Tensor]) -> LossFunction:
    def of_batch(scores: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
        truth = one_hot(target, scores.shape[1]).flatten(2)
        weights = torch.ones_like(truth[:, :1]) if weight is None else weight.flatten(1)[:, None]
        return loss(first(scores.float().flatten(2)), truth, weights)

    return of_batch


_logs = partial(torch.log_softmax, dim=1)
LOSSES: dict[Loss, LossFunction] = {
    "dice": dice,
    "dice_ce": dice_ce,
    "cross_entropy": _by_window(per_window.cross_entropy, _logs),
    "niftynet_dice_ce": _by_window(per_window.cross_entropy_less_dice, _logs),
    **{k: _by_window(loss, partial(torch.softmax, dim=1)) for k, loss in _OF_PROBABILITIES.items()},
}


def loss_function(name: Loss, softmax: bool) -> LossFunction:
    """Without `softmax`, the scores are taken for probabilities."""
    return LOSSES[name] if softmax else _by_window(_OF_PROBABILITIES[name], lambda scores: scores)


def check_loss(name: Loss, softmax: bool, classes: int) -> None:
    if not softmax and name not in _OF_PROBABILITIES:
        raise UserError(
            f"the loss {name} needs its softmax",
            remedy=f"take out training.softmax, or choose one of {listed(_OF_PROBABILITIES)}.",
        )
    if name == "wasserstein_dice" and classes > per_window.MOST_WASSERSTEIN_CLASSES:
        raise UserError(
            f"the loss {name} (WGDL) knows the distances between at most "
            f"{per_window.MOST_WASSERSTEIN_CLASSES} classes, and there are {classes}",
            remedy="choose generalised_dice (in an INI file, GDSC).",
        )


def penalty(network: nn.Module, how: Regularisation) -> Tensor:
    """The mean over tensors, as in NiftyNet; so it is far weaker than the same weight decay."""
    layers = (layer for layer in network.modules() if isinstance(layer, conv._ConvNd | nn.Linear))
    free = {id(layer.bias) for layer in layers}
    tensors = [own for own in network.parameters() if own.requires_grad and id(own) not in free]
    terms = [how.l1 * own.abs().sum() + how.l2 / 2 * own.square().sum() for own in tensors]
    return torch.stack(terms).mean() if terms else torch.zeros(())


def deeply_supervised(
    loss: LossFunction,
    outputs: Sequence[Tensor],
    target: Tensor,
    weight: Tensor | None,
    falloff: float = 0.5,
) -> Tensor:
    """Each auxiliary output counts `falloff` times as much as the one before."""
    target = centre(target, outputs[0].shape[2:])  # Some networks score only a window's middle.
    weight = None if weight is None else centre(weight, outputs[0].shape[2:])
    if len(outputs) == 1:
        return loss(outputs[0], target, weight)
    shares = [falloff**depth for depth in range(len(outputs))]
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
