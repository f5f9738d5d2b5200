"""Losses, and the way from a network's logits to them.

A loss takes a prediction and the one-hot truth, both (patches, classes, voxels), and a weight
(patches, 1, voxels) or None. A voxel of weight 0 must have no effect. The loss's row in
`segnet/registry.py` says whether the prediction holds probabilities or their logarithms.

Losses work in float32, since a float16 sum overflows on a patch of 41 voxels a side. They are
written out because importing MONAI's costs three seconds of the budget; tests compare the two.
"""

import pkgutil
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Protocol

import torch
from torch import Tensor

from segnet.errors import UserError
from segnet.labels.encoding import LayerBatch, layer_batches, log_marginal, marginal, one_hot
from segnet.labels.scheme import LabelScheme
from segnet.registry import LOSSES
from segnet.text import join_some

# Of logits (patches, classes, z, y, x), targets (patches, z, y, x), and weights like these.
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
    name: str,
    scheme: LabelScheme,
    softmax: bool = True,
    smoothing: Sequence[float] = (),
    regions: Sequence[Sequence[int]] = (),
) -> MarginalLoss:
    """The mean over layers, in which each class counts the same; or that over `regions` of indices.

    Without `softmax`, the network's outputs are taken for probabilities.
    """
    spec = LOSSES[name]
    function, as_logs = pkgutil.resolve_name(spec.path), spec.takes != "probabilities"
    activate = torch.log_softmax if as_logs else torch.softmax
    encoding = scheme.encoding  # Now, since torch.compile breaks off at a cached property.

    def smoothed(groups: Sequence[Sequence[int]]) -> LossFunction:
        added = [sum(smoothing[index - 1] for index in own) for own in groups] if smoothing else ()
        loss: LossFunction = partial(function, smoothing=added) if added else function
        return loss

    def of_layer(part: LayerBatch) -> Tensor:
        outputs, indices = part.logits.flatten(2), part.layer.indices
        predicted = activate(outputs, 1) if softmax else outputs
        if part.drawn is not None:
            predicted = (log_marginal if as_logs else marginal)(predicted, part.drawn)
        truth = one_hot(part.places.flatten(1), len(indices))
        weight = None if part.weight is None else part.weight.flatten(1)[:, None]
        if not regions:
            return smoothed([[index] for index in indices[1:]])(predicted, truth, weight)
        classes, truths = predicted.unbind(1), truth.unbind(1)
        losses = [
            smoothed([own])(_two_sides(classes, own, as_logs), _two_sides(truths, own), weight)
            for own in regions
        ]
        return torch.stack(losses).mean()

    def of_logits(
        logits: Tensor, target: Tensor, weight: Tensor | None = None, drawn: Tensor | None = None
    ) -> Tensor:
        parts = layer_batches(encoding, logits.float(), target, weight, drawn)
        if len(parts) == 1:
            return of_layer(parts[0])
        losses = [of_layer(part) * (len(part.layer.indices) - 1) for part in parts]
        return torch.stack(losses).sum() / (len(scheme) - 1)

    return of_logits


def _two_sides(classes: Sequence[Tensor], region: Sequence[int], as_logs: bool = False) -> Tensor:
    """The probabilities of all that is outside a region, and of all in it, as two classes."""
    outside = [own for index, own in enumerate(classes) if index not in region]
    add = torch.logaddexp if as_logs else torch.add
    return torch.stack([reduce(add, outside), reduce(add, [classes[n] for n in region])], 1)


def check_marginal_loss(softmax: bool) -> None:
    if not softmax:
        raise UserError(
            "some structures were not drawn, and without a softmax the loss has no probabilities "
            "to count with the background's",
            remedy="take out training.softmax, or list those cases in data.exclude.",
        )


def check_loss(name: str, softmax: bool, classes: int, nested: bool = False) -> None:
    """`nested` if structures overlap, or regions are learnt."""
    spec = LOSSES[name]
    if nested and not softmax:
        raise UserError(
            "overlapping structures and regions are learnt through a softmax",
            remedy="take out training.softmax.",
        )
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
