"""Labelled and pseudo-labelled patches in one batch: swapping boxes, and weighing their voxels."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from segnet.stored.plan import AXES, AugmentationPlan
from segnet.volumes.geometry import Triple

Box = tuple[slice, ...]  # z, y, x

_SWAPPED, _SIDE = 0.5, 2 / 3  # Of the pseudo-labelled patches; of each fine axis.
_MOST_GAIN = 20


def draw_box(patch: Triple, how: AugmentationPlan, random: np.random.Generator) -> Box | None:
    """With both kinds in a patch, a network cannot treat them differently (arXiv 2305.00673)."""
    if random.random() >= _SWAPPED:
        return None
    box = []
    for axis, side in zip(AXES, patch, strict=True):
        length = round(_SIDE * side) if axis in how.fine_axes else side
        start = int(random.integers(side - length + 1))
        box.append(slice(start, start + length))
    return tuple(box[::-1])


def swap_box(batches: Sequence[Tensor | None], number: int, box: Box) -> None:
    """In place, between that patch and the one before."""
    z, y, x = box
    for batch in batches:
        if batch is not None:
            pair = batch[number - 1 : number + 1, ..., z, y, x]
            pair.copy_(pair.flip(0))


def balanced(weight: Tensor, is_pseudo: Sequence[bool]) -> Tensor:
    """A few strokes would be outvoted by whole patches of pseudo-labels, so they count for more."""
    if all(is_pseudo) or not any(is_pseudo):
        return weight
    pairs = list(zip(weight, is_pseudo, strict=True))
    drawn, pseudo = (
        torch.stack([own.mean() for own, kind in pairs if kind == wanted]).mean()
        for wanted in (False, True)
    )
    gain = (pseudo / drawn.clamp(min=1e-9)).clamp(1, _MOST_GAIN)
    return torch.stack([own if kind else own * gain for own, kind in pairs])
