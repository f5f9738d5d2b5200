"""Shapes for the slices between two drawn ones, by interpolating distances to the outlines."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from segnet.volumes.geometry import Floats

Flags = NDArray[np.bool_]


def filled_between(inside: Flags, spacing_mm: Sequence[float], index: int) -> Flags:
    """The gap round the slice `index` of the first axis; all gaps if that slice lies in none."""
    drawn = np.flatnonzero(inside.any(axis=(1, 2))).tolist()
    gaps = [(low, high) for low, high in pairwise(drawn) if high - low > 1]
    filled = np.zeros_like(inside)
    for low, high in [gap for gap in gaps if gap[0] < index < gap[1]] or gaps:
        filled[low + 1 : high] = list(_morphs(inside[low], inside[high], high - low, spacing_mm))
    return filled


def _morphs(first: Flags, last: Flags, steps: int, spacing_mm: Sequence[float]) -> Iterator[Flags]:
    """Each end moves towards the other, or shapes that share no pixel would vanish half-way."""
    start, end = (_signed_distances(np.pad(own, 1), spacing_mm) for own in (first, last))
    way = np.subtract(ndimage.center_of_mass(last), ndimage.center_of_mass(first))
    for share in np.arange(1, steps) / steps:
        one = ndimage.shift(start, share * way, order=1, mode="nearest")
        other = ndimage.shift(end, (share - 1) * way, order=1, mode="nearest")
        yield ((1 - share) * one + share * other > 0)[1:-1, 1:-1]


def _signed_distances(inside: Flags, spacing_mm: Sequence[float]) -> Floats:
    within: Floats = ndimage.distance_transform_edt(inside, spacing_mm)
    beyond: Floats = ndimage.distance_transform_edt(~inside, spacing_mm)
    return within - beyond
