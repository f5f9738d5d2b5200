"""A score in the style of the PROMISE12 challenge, after Litjens et al. 2014.

It was rebuilt from the paper, and has not been checked against the official scorer.
"""

from statistics import fmean

import numpy as np

from segnet.evaluation.metrics import Masks
from segnet.evaluation.surfaces import Mask, distances, surface

COLUMNS = ("promise12_score", "promise12_whole", "promise12_base", "promise12_apex")
# A second human reader's 1 - Dice, mean surface distance, HD95, and volume difference in percent.
_SECOND_READER = {
    "whole": (0.0998, 1.8150, 5.6363, 6.3612),
    "base": (0.1372, 2.2072, 6.2838, 12.5151),
    "apex": (0.2031, 2.5479, 6.3552, 19.6997),
}


def promise12_scores(masks: Masks) -> dict[str, float]:
    """100 is perfect, and 85 is the second reader. A part that neither mask has is left out."""
    both = (masks.predicted, masks.reference)
    surfaces = [surface(mask, masks.grid, masks.ignored) for mask in both]
    scores = {}
    for part, readers in _SECOND_READER.items():
        slices = [_slices_of(part, mask, masks) for mask in both]
        one, other = (mask & own for mask, own in zip(both, slices, strict=True))
        outer, others = (edge & own for edge, own in zip(surfaces, slices, strict=True))
        if outer.any() and others.any():
            apart, sizes = distances(outer, others, masks.grid), (one.sum(), other.sum())
            errors = (
                1 - 2 * (one & other).sum() / sum(sizes),
                apart.pooled.mean(),
                apart.hd95,
                100 * abs(sizes[0] - sizes[1]) / sizes[1],
            )
            terms = (100 - 15 * error / usual for error, usual in zip(errors, readers, strict=True))
            scores[f"promise12_{part}"] = fmean(max(term, 0) for term in terms)
        elif one.any() or other.any():
            scores[f"promise12_{part}"] = 0.0
    return {"promise12_score": fmean(scores.values()), **scores} if scores else {}


def _slices_of(part: str, mask: Mask, masks: Masks) -> Mask:
    """The apex is the lowest third of the axial slices that hold the mask, the base the highest."""
    upward = masks.grid.axes[2][::-1]  # For each axis of the array.
    axis = int(np.abs(upward).argmax())
    others = tuple(other for other in range(3) if other != axis)
    held = np.flatnonzero(mask.any(axis=others))[:: 1 if upward[axis] > 0 else -1]
    third = len(held) // 3
    chosen = np.zeros(mask.shape[axis], bool)
    chosen[{"whole": held, "apex": held[:third], "base": held[len(held) - third :]}[part]] = True
    return np.expand_dims(chosen, others)
