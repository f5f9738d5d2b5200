"""Mending a mask of class indices, in place. One class's box is worked on at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

Indices = NDArray[np.integer[Any]]


def keep_largest_components(indices: Indices) -> None:
    """Of each class, keep only the largest piece whose voxels share faces."""
    for index, box in _boxes(indices):
        pieces, count = ndimage.label(box == index)
        if count > 1:
            sizes = np.zeros(count + 1, np.int64)
            for plane in pieces:  # All at once, NumPy would first widen them to 8 bytes a voxel.
                sizes += np.bincount(plane[plane > 0], minlength=count + 1)
            largest = sizes.argmax()
            for plane, labels in zip(pieces, box, strict=True):
                labels[(plane > 0) & (plane != largest)] = 0


def fill_holes(indices: Indices) -> None:
    """Give a class the background that it alone encloses. In a single slice, holes lie in it."""
    rim = [(int(side > 1),) * 2 for side in indices.shape]
    for index, box in _boxes(indices):
        gaps, count = ndimage.label(np.pad(box != index, rim, constant_values=True))
        if count > 1:
            is_hole = np.ones(count + 1, bool)
            is_hole[[0, gaps.flat[0], gaps.flat[-1]]] = False
            gaps = gaps[*(slice(n, n + side) for (n, _), side in zip(rim, box.shape, strict=True))]
            for plane, labels in zip(gaps, box, strict=True):
                is_hole[plane[labels > 0]] = False
            for plane, labels in zip(gaps, box, strict=True):
                labels[is_hole[plane]] = index


def _boxes(indices: Indices) -> Iterator[tuple[int, Indices]]:
    for index, box in enumerate(ndimage.find_objects(indices), start=1):
        if box is not None:
            yield index, indices[box]
