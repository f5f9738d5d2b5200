"""NiftyNet's losses. Each is taken per patch with the background included, then averaged.

`segnet/model/losses.py` describes the arguments.
"""

import torch
from torch import Tensor

from segnet.model.losses import weighted

_TINY = 1e-5
_SENSITIVITY_SHARE = 0.05
# Between background and the four classes of BraTS 2015 (Fidon et al., BrainLes 2017).
_DISTANCES = (
    (0.0, 1.0, 1.0, 1.0, 1.0),
    (1.0, 0.0, 0.6, 0.2, 0.5),
    (1.0, 0.6, 0.0, 0.6, 0.7),
    (1.0, 0.2, 0.6, 0.0, 0.5),
    (1.0, 0.5, 0.7, 0.5, 0.0),
)


def cross_entropy(logs: Tensor, truth: Tensor, weight: Tensor | None) -> Tensor:
    voxels = truth.shape[2] if weight is None else weight.sum((1, 2)).clamp(min=1e-6)
    return -(_sum(logs * truth, weight).sum(1) / voxels).mean()


def squared_dice(predicted: Tensor, truth: Tensor, weight: Tensor | None) -> Tensor:
    """Milletari et al., 3DV 2016."""
    return _dice(_sum(predicted * truth, weight), _sum(predicted.square() + truth, weight))


def plain_dice(predicted: Tensor, truth: Tensor, weight: Tensor | None) -> Tensor:
    return _dice(_sum(predicted * truth, weight), _sum(predicted + truth, weight))


def cross_entropy_less_dice(logs: Tensor, truth: Tensor, weight: Tensor | None) -> Tensor:
    """Its best value is -1."""
    return cross_entropy(logs, truth, weight) + plain_dice(logs.exp(), truth, weight) - 1


def generalised_dice(predicted: Tensor, truth: Tensor, weight: Tensor | None) -> Tensor:
    """Sudre et al., DLMIA 2017. An absent class counts like the smallest that is there."""
    drawn = _sum(truth, weight)
    shares = torch.where(drawn > 0, drawn.clamp(min=_TINY) ** -2, 0)
    shares = torch.where(drawn > 0, shares, shares.amax(1, keepdim=True))
    overlap = (shares * _sum(predicted * truth, weight)).sum(1)
    sizes = (shares * (_sum(predicted, weight) + drawn).clamp(min=1)).sum(1)
    return 1 - (2 * overlap / torch.where(sizes > 0, sizes, 1)).mean()


def tversky(predicted: Tensor, truth: Tensor, weight: Tensor | None) -> Tensor:
    """Salehi et al., MLMI 2017, with both kinds of error at a half; class by class."""
    hits = _sum(predicted * truth, weight)
    errors = _sum(predicted + truth, weight) - 2 * hits
    return 1 - (hits / (hits + errors / 2 + _TINY)).mean()


def sensitivity_specificity(predicted: Tensor, truth: Tensor, weight: Tensor | None) -> Tensor:
    """Brosch et al., MICCAI 2015."""
    squares = (truth - predicted).square()
    inside, outside = (
        _sum(squares * part, weight) / (_sum(part, weight) + _TINY) for part in (truth, 1 - truth)
    )
    return (_SENSITIVITY_SHARE * inside + (1 - _SENSITIVITY_SHARE) * outside).sum(1).mean()


def wasserstein_dice(predicted: Tensor, truth: Tensor, weight: Tensor | None) -> Tensor:
    """Fidon et al., BrainLes 2017."""
    classes = range(predicted.shape[1])
    # With plain numbers, since a table would have to be sent to the device in every step.
    terms = (_DISTANCES[a][b] * truth[:, a] * predicted[:, b] for a in classes for b in classes)
    distance = sum(terms, torch.zeros_like(truth[:, 0]))[:, None]
    hits = 2 * _sum((1 - distance) * (1 - truth[:, :1]), weight)
    return 1 - (hits / (hits + _sum(distance, weight)).clamp(min=1e-12)).mean()


def volume_enforcement(predicted: Tensor, truth: Tensor, weight: Tensor | None) -> Tensor:
    """It compares volumes alone, and is very large where a class is absent."""
    ratio = (_sum(truth, weight) + 0.001) / (_sum(predicted, weight) + 0.001)
    return (ratio - 1 / ratio).abs().mean()


def _sum(values: Tensor, weight: Tensor | None) -> Tensor:
    return weighted(values, weight).sum(2)


def _dice(overlap: Tensor, sizes: Tensor) -> Tensor:
    return 1 - ((2 * overlap + _TINY) / (sizes + _TINY)).mean()
