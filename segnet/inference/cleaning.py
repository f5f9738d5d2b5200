"""Mending a mask of class indices, in place. One class's box is worked on at a time."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from segnet.cases.classes import Classes
from segnet.cases.shapes import pieces_of
from segnet.config.schema import Inference

Indices = NDArray[np.integer[Any]]
Cleaning = Mapping[str, tuple[str, ...]]  # For each key of `inference`, the classes that it mends.


def agreed_cleaning(models: Sequence[tuple[Classes, Inference]]) -> Cleaning:
    """A class is mended only in the ways that every model allows. Unknown classes are refused."""
    agreed = {}
    for key in _MENDERS:
        first, *others = (own.chosen(getattr(how, key), f"inference.{key}") for own, how in models)
        agreed[key] = tuple(name for name in first if all(name in other for other in others))
    return agreed


def clean(indices: Indices, classes: Classes, cleaning: Cleaning) -> None:
    for key, mend in _MENDERS.items():
        if names := cleaning[key]:
            mend(indices, [list(classes.values).index(name) for name in names])


def keep_largest_components(indices: Indices, chosen: Collection[int]) -> None:
    for index, box in _boxes(indices, chosen):
        pieces, count = pieces_of(box == index)
        if count > 1:
            sizes = np.zeros(count + 1, np.int64)
            for plane in pieces:  # All at once, NumPy would first widen them to 8 bytes a voxel.
                sizes += np.bincount(plane[plane > 0], minlength=count + 1)
            largest = sizes.argmax()
            for plane, labels in zip(pieces, box, strict=True):
                labels[(plane > 0) & (plane != largest)] = 0


def fill_holes(indices: Indices, chosen: Collection[int]) -> None:
    """Give a class the background that it alone encloses. In a single slice, holes lie in it."""
    rim = [(int(side > 1),) * 2 for side in indices.shape]
    for index, box in _boxes(indices, chosen):
        gaps, count = ndimage.label(np.pad(box != index, rim, constant_values=True))
        if count > 1:
            is_hole = np.ones(count + 1, bool)
            is_hole[[0, gaps.flat[0], gaps.flat[-1]]] = False
            gaps = gaps[*(slice(n, n + side) for (n, _), side in zip(rim, box.shape, strict=True))]
            for plane, labels in zip(gaps, box, strict=True):
                is_hole[plane[labels > 0]] = False
            for plane, labels in zip(gaps, box, strict=True):
                labels[is_hole[plane]] = index


def _boxes(indices: Indices, chosen: Collection[int]) -> Iterator[tuple[int, Indices]]:
    for index, box in enumerate(ndimage.find_objects(indices), start=1):
        if box is not None and index in chosen:
            yield index, indices[box]


_MENDERS = {"largest_component": keep_largest_components, "fill_holes": fill_holes}
