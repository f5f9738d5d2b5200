"""Losses, and the way from a network's logits to them.

A loss takes a prediction and the one-hot truth, both (patches, classes, voxels), and a weight
(patches, 1, voxels) or None. A voxel of weight 0 must have no effect. The loss's row in
`segnet/registry.py` says whether the prediction holds probabilities or their logarithms.

Losses work in float32, since a float16 sum overflows on a patch of 41 voxels a side. They are
written out because importing MONAI's costs three seconds of the budget; tests compare the two.
"""

import pkgutil
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import torch
from torch import Tensor

from segnet.errors import UserError
from segnet.labels.scheme import LabelScheme
from segnet.registry import LOSSES
from segnet.text import join_some

# Of logits (patches, classes, z, y, x), class indices (patches, z, y, x), and weights like these.
LossFunction = Callable[[Tensor, Tensor, Tensor | None], Tensor]


class MarginalLoss(Protocol):
    """A `LossFunction` that can be told which classes are `drawn` in each patch."""

    def __call__(
        self,
        logits: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        /,
        drawn: Tensor | None = None,
    ) -> Tensor: ...


def dice(
    probabilities: Tensor, truth: Tensor, weight: Tensor | None, smoothing: Sequence[float] = ()
) -> Tensor:
    """Of the foreground, over the whole batch. `smoothing` is in voxels, for each class."""
    probabilities, truth = probabilities[:, 1:], truth[:, 1:]
    overlap = weighted(probabilities * truth, weight).sum((0, 2))
    sizes = weighted(probabilities + truth, weight).sum((0, 2))
    # Made on the device, since a copy to it would wait.
    added = torch.stack([sizes.new_full((), own) for own in smoothing or [1]])
    return 1 - ((2 * overlap + added) / (sizes + added)).mean()


def dice_ce(
    logs: Tensor, truth: Tensor, weight: Tensor | None, smoothing: Sequence[float] = ()
) -> Tensor:
    voxels = truth[:, 0].numel() if weight is None else weight.sum().clamp(min=1e-6)
    cross_entropy = -weighted(logs * truth, weight).sum() / voxels
    return dice(logs.exp(), truth, weight, smoothing) + cross_entropy


def weighted(values: Tensor, weight: Tensor | None) -> Tensor:
    return values if weight is None else values * weight


def loss_function(
    name: str, scheme: LabelScheme, softmax: bool = True, smoothing: Sequence[float] = ()
) -> MarginalLoss:
    """Without `softmax`, the network's outputs are taken for probabilities."""
    spec = LOSSES[name]
    function = pkgutil.resolve_name(spec.path)
    loss: LossFunction = partial(function, smoothing=smoothing) if smoothing else function
    activate = scheme.activate if spec.takes == "probabilities" else scheme.log_activate
    marginal = scheme.marginal if spec.takes == "probabilities" else scheme.log_marginal

    def of_logits(
        logits: Tensor, target: Tensor, weight: Tensor | None = None, drawn: Tensor | None = None
    ) -> Tensor:
        outputs = logits.float().flatten(2)
        predicted = activate(outputs) if softmax else outputs
        return loss(
            predicted if drawn is None else marginal(predicted, drawn),
            scheme.encode(target.flatten(1)),
            None if weight is None else weight.flatten(1)[:, None],
        )

    return of_logits


def check_marginal_loss(softmax: bool) -> None:
    if not softmax:
        raise UserError(
            "some structures were not drawn, and without a softmax the loss has no probabilities "
            "to count with the background's",
            remedy="take out training.softmax, or list those cases in data.exclude.",
        )


def check_loss(name: str, softmax: bool, classes: int) -> None:
    spec = LOSSES[name]
    if not softmax and not spec.softmax_optional:
        others = [other for other, own in LOSSES.items() if own.softmax_optional]
        raise UserError(
            f"the loss {name} needs its softmax",
            remedy=f"take out training.softmax, or choose one of {join_some(others)}.",
        )
    if spec.max_classes and classes > spec.max_classes:
        raise UserError(
            f"the loss {name} takes at most {spec.max_classes} classes, and there are {classes}",
            remedy="choose another training.loss, such as generalised_dice.",
        )
