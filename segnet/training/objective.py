"""What a step minimises: the loss of each of the network's outputs, and the regularisation."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.modules import conv

from segnet.labels.scheme import LabelScheme
from segnet.model.losses import LossFunction, loss_function
from segnet.model.potts import potts
from segnet.model.wrapper import NetworkWrapper, centre_crop
from segnet.stored.plan import AXES, Plan, RegularisationPlan
from segnet.transforms.loader import Batch


class Objective:
    def __init__(self, plan: Plan, network: nn.Module) -> None:
        scheme = LabelScheme.of_model(plan.model)
        regions = [scheme.indices_of(own) for own in plan.regions.values()]
        self._loss = loss_function(plan.loss, scheme, plan.softmax, plan.smoothing, regions)
        self._network, self._regularisation = network, plan.regularisation
        self._potts, self._fine_axes = plan.potts, plan.augmentation.fine_axes
        self._encoding = scheme.encoding

    def __call__(self, model: NetworkWrapper, batch: Batch) -> Tensor:
        """`model` holds the network, perhaps wrapped for several ranks."""
        outputs, how = model.outputs(batch.image), self._regularisation
        marginal = partial(self._loss, drawn=batch.drawn)
        loss = deeply_supervised(
            marginal, outputs, batch.target, batch.weight, model.auxiliary_falloff
        )
        if self._potts and batch.weight is not None:
            loss = loss + self._between_strokes(outputs[0], batch.image, batch.weight)
        return loss + penalty(self._network, how) if how.l1 or how.l2 else loss

    def _between_strokes(self, logits: Tensor, image: Tensor, weight: Tensor) -> Tensor:
        image, weight = (centre_crop(own, logits.shape[2:]) for own in (image, weight))
        undrawn, dims = (weight == 0).float()[:, None], [~AXES.index(a) for a in self._fine_axes]
        layers = (own.softmax(1) for own in self._encoding.split(logits))
        return torch.stack([potts(own, image, undrawn, dims, self._potts) for own in layers]).mean()


def deeply_supervised(
    loss: LossFunction,
    outputs: Sequence[Tensor],
    target: Tensor,
    weight: Tensor | None,
    falloff: float = 0.5,
) -> Tensor:
    """Each auxiliary output counts `falloff` times as much as the one before."""
    shape = outputs[0].shape[2:]  # Some networks give logits only for a patch's middle.
    target = centre_crop(target, shape)
    weight = None if weight is None else centre_crop(weight, shape)
    if len(outputs) == 1:
        return loss(outputs[0], target, weight)
    shares = [falloff**depth for depth in range(len(outputs))]
    parts = [
        share * loss(out, _thinned(target, out), None if weight is None else _thinned(weight, out))
        for share, out in zip(shares, outputs, strict=True)
    ]
    return torch.stack(parts).sum() / sum(shares)


def penalty(network: nn.Module, how: RegularisationPlan) -> Tensor:
    """The mean over tensors, so it is far weaker than the same weight decay."""
    layers = (layer for layer in network.modules() if isinstance(layer, conv._ConvNd | nn.Linear))
    free = {id(layer.bias) for layer in layers}
    tensors = [own for own in network.parameters() if own.requires_grad and id(own) not in free]
    terms = [how.l1 * own.abs().sum() + how.l2 / 2 * own.square().sum() for own in tensors]
    return torch.stack(terms).mean() if terms else torch.zeros(())


def _thinned(voxels: Tensor, logits: Tensor) -> Tensor:
    """Looked up at the centres of the logits' voxels, since labels are never interpolated."""
    for axis, size in enumerate(logits.shape[2:], start=1):
        centres = 2 * torch.arange(size, device=voxels.device) + 1
        voxels = voxels.index_select(axis, centres * voxels.shape[axis] // (2 * size))
    return voxels
