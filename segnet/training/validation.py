"""Cheap looks at the network in training, on fixed patches."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from segnet.errors import stage
from segnet.labels.encoding import LayerBatch, layer_batches, marginal, one_hot
from segnet.model.losses import weighted
from segnet.model.wrapper import NetworkWrapper, centre_crop
from segnet.stored.run import Counters
from segnet.training.budget import Budget
from segnet.transforms.loader import PatchLoader

_EARLY = (20, 100)
DIVERGED = "Lower the learning rate, and train again with --restart."


@dataclass(frozen=True)
class Validation:
    loader: PatchLoader  # With no cases where none is held out, or on all ranks but the first.
    every: int  # In steps: 0 for never.
    batches: int
    early: bool = False  # Twice near the start too, so that the user soon sees a trend.

    def is_due(self, counters: Counters, budget: Budget, last: bool) -> bool:
        if not self.every:
            return False
        step = counters.step
        wanted = last or step % self.every == 0 or (self.early and step in _EARLY)
        return wanted and budget.has_time_for(counters, self.batches)

    def dice(self, model: NetworkWrapper) -> float | None:
        with stage("validation", run_started=True):
            return patch_dice(model, self.loader, self.batches) if self.loader.cases else None


def check_logits(model: NetworkWrapper, loader: PatchLoader) -> None:
    """Weights can be finite and still so large that the logits are not."""
    with _evaluating(model):
        if not model(loader.draw(0).image).isfinite().all():
            raise FloatingPointError(f"the trained network's logits are not finite. {DIVERGED}")


def patch_dice(model: NetworkWrapper, loader: PatchLoader, batches: int) -> float | None:
    """Pooled over the patches, then averaged over the classes that are drawn or predicted."""
    sums = torch.zeros(2, len(model.scheme) - 1, device=model.device.where)
    with _evaluating(model):
        for batch in map(loader.draw, range(batches)):
            logits = model(batch.image)
            target = centre_crop(batch.target, logits.shape[2:])
            weight = None if batch.weight is None else centre_crop(batch.weight, logits.shape[2:])
            parts = layer_batches(model.scheme.encoding, logits, target, weight, batch.drawn)
            sums += torch.cat([_overlaps_and_sizes(part) for part in parts], 1)
    overlap, sizes = sums.cpu()
    return (overlap / sizes).nanmean().item() if sizes.any() else None


def _overlaps_and_sizes(part: LayerBatch) -> Tensor:
    """(2, classes), without the background."""
    count = len(part.layer.indices)
    predicted, truth = one_hot(part.logits.max(dim=1).indices, count), one_hot(part.places, count)
    if part.drawn is not None:
        predicted = marginal(predicted, part.drawn)
    weight = None if part.weight is None else part.weight[:, None]
    both = (2 * predicted * truth, predicted + truth)
    return torch.stack([weighted(own, weight) for own in both]).sum((1, 3, 4, 5))[:, 1:]


@contextmanager
def _evaluating(model: NetworkWrapper) -> Iterator[None]:
    model.network.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        model.network.train()
