"""Cheap looks at the network in training, on fixed windows."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from segnet.model.blocks import centre
from segnet.model.losses import one_hot, weighted
from segnet.model.networks import Scorer
from segnet.transforms.windows import Windows

_EARLY = 20
DIVERGED = "Lower the learning rate, and train again with --restart."


@dataclass(frozen=True)
class Validation:
    windows: Windows  # With no cases where none is held out, or on all ranks but the first.
    every: int  # In steps: 0 for never.
    batches: int
    early: bool = False  # Once near the start too, so that the user soon sees a figure.

    def is_due(self, step: int, last: bool) -> bool:
        due = last or (self.early and step == _EARLY)
        return self.every > 0 and (due or step % self.every == 0)

    def dice(self, scorer: Scorer) -> float | None:
        return window_dice(scorer, self.windows, self.batches) if self.windows.cases else None


def check_scores(scorer: Scorer, windows: Windows) -> None:
    """Weights can be finite and still so large that the scores are not."""
    with _evaluating(scorer):
        if not scorer(windows.draw(0).image).isfinite().all():
            raise FloatingPointError(f"the trained network's scores are not finite. {DIVERGED}")


def window_dice(scorer: Scorer, windows: Windows, batches: int) -> float | None:
    """Pooled over the windows, then averaged over the classes that are drawn or predicted."""
    sums = torch.zeros(2, scorer.classes, device=scorer.device.where)
    with _evaluating(scorer):
        for batch in map(windows.draw, range(batches)):
            predicted = one_hot(scorer(batch.image).max(dim=1).indices, scorer.classes)
            drawn = one_hot(centre(batch.target, predicted.shape[2:]), scorer.classes)
            weight = None if batch.weight is None else centre(batch.weight, predicted.shape[2:])
            parts = (2 * predicted * drawn, predicted + drawn)
            sums += torch.stack([weighted(part, weight) for part in parts]).sum((1, 3, 4, 5))
    overlap, sizes = sums[:, 1:].cpu()
    return (overlap / sizes).nanmean().item() if sizes.any() else None


@contextmanager
def _evaluating(scorer: Scorer) -> Iterator[None]:
    scorer.network.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        scorer.network.train()
