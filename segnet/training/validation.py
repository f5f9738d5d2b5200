"""A cheap measure of progress: Dice on a fixed set of windows from the validation cases."""

import torch

from segnet.model.losses import one_hot
from segnet.model.networks import Scorer
from segnet.transforms.windows import Windows

# Eight forward passes in a hundred steps cost about 3% of the time.
_BATCHES, _EVERY, _FIRST = 8, 100, 20


def validation_is_due(step: int) -> bool:
    return step == _FIRST or step % _EVERY == 0


def window_dice(scorer: Scorer, windows: Windows) -> float | None:
    """Pooled over the windows, then averaged over the classes that are drawn or predicted."""
    sums = torch.zeros(2, scorer.classes, device=scorer.device.where)
    scorer.network.eval()
    try:
        with torch.no_grad():
            for batch in map(windows.draw, range(_BATCHES)):
                predicted = one_hot(scorer(batch.image).max(dim=1).indices, scorer.classes)
                drawn = one_hot(batch.target, scorer.classes)
                sums += torch.stack([2 * predicted * drawn, predicted + drawn]).sum((1, 3, 4, 5))
    finally:
        scorer.network.train()
    overlap, sizes = sums[:, 1:].cpu()
    return (overlap / sizes).nanmean().item() if sizes.any() else None
