"""The connected pieces of a class and its holes, and how sure the network is of each.

Work goes plane by plane: on a whole volume, NumPy would first widen it to 8 bytes a voxel.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage, special
from torch import Tensor

from segnet.data.class_stats import connected_components
from segnet.volumes.geometry import Floats

Indices = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]
# For each voxel, the log-odds of the class that won it: 0 up to even odds, then in sixteenths.
Confidence = NDArray[np.uint8]
_STEPS_PER_LOGIT = 16
_PROBABILITIES = special.expit(np.arange(256) / _STEPS_PER_LOGIT)


def confidence_of(probabilities: Tensor) -> Confidence:
    """The classes are dimension 0."""
    logits = probabilities.amax(dim=0).logit(eps=1e-6)
    return (logits * _STEPS_PER_LOGIT).round().clamp(0, 255).to(torch.uint8).cpu().numpy()


def best_logit(confidence: Confidence, inside: Flags) -> float:
    return float(confidence.max(where=inside, initial=0)) / _STEPS_PER_LOGIT


def class_boxes(indices: Indices) -> list[tuple[int, tuple[slice, ...]]]:
    """Of each class that occurs, with a rim of one voxel, which shows what surrounds it."""
    return [
        (index, tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in box))
        for index, box in enumerate(ndimage.find_objects(indices), start=1)
        if box
    ]


@dataclass(frozen=True)
class Pieces:
    """Arrays with one entry a piece are indexed by its number, and entry 0 means nothing."""

    numbers: NDArray[np.int32]  # For each voxel; 0 outside all pieces.
    count: int

    @classmethod
    def of_class(cls, indices: Indices, index: int) -> "Pieces":
        return cls(*connected_components(indices == index))

    @classmethod
    def holes_in(cls, indices: Indices, index: int, scan_shape: tuple[int, ...]) -> "Pieces":
        """The background that this class alone encloses. In a single slice, holes lie in it."""
        rim = [(int(side > 1),) * 2 for side in scan_shape]
        gaps, count = ndimage.label(np.pad(indices != index, rim, constant_values=True))
        is_hole = np.ones(count + 1, bool)
        is_hole[[0, gaps.flat[0], gaps.flat[-1]]] = False
        gaps = gaps[*(slice(n, n + side) for (n, _), side in zip(rim, indices.shape, strict=True))]
        for plane, labels in zip(gaps, indices, strict=True):
            is_hole[plane[labels > 0]] = False
        renumbered = (np.cumsum(is_hole) * is_hole).astype(np.int32)
        for plane in gaps:
            plane[...] = renumbered[plane]
        return cls(gaps, int(is_hole.sum()))

    def sizes(self) -> NDArray[np.int64]:
        sizes = np.zeros(self.count + 1, np.int64)
        for plane in self.numbers:
            sizes += np.bincount(plane[plane > 0], minlength=self.count + 1)
        return sizes

    def peak_logits(self, confidence: Confidence) -> Floats:
        peaks = np.zeros(self.count + 1, np.uint8)
        for plane, sure in zip(self.numbers, confidence, strict=True):
            np.maximum.at(peaks, plane[plane > 0], sure[plane > 0])
        logits: Floats = peaks.astype(float) / _STEPS_PER_LOGIT
        return logits

    def mean_probabilities(self, confidence: Confidence) -> Floats:
        sums = np.zeros(self.count + 1)
        for plane, sure in zip(self.numbers, confidence, strict=True):
            sums += np.bincount(plane[plane > 0], _PROBABILITIES[sure[plane > 0]], self.count + 1)
        means: Floats = sums / np.maximum(self.sizes(), 1)
        return means

    def boxes(self) -> NDArray[np.int_]:
        """(pieces + 1, 2, 3): where each starts and stops along z, y and x."""
        found = [(slice(0, 0),) * 3, *ndimage.find_objects(self.numbers)]
        return np.array([[[s.start for s in box], [s.stop for s in box]] for box in found])

    def paint(self, indices: Indices, chosen: Flags, index: int | Indices) -> int:
        """Give the chosen pieces one class, or each its own. Returns how many voxels that is."""
        painted, new = 0, np.broadcast_to(index, chosen.shape)
        for plane, labels in zip(self.numbers, indices, strict=True):
            inside = chosen[plane] & (plane > 0)
            labels[inside] = new[plane[inside]]
            painted += int(inside.sum())
        return painted

    def surroundings(self, indices: Indices, chosen: Flags) -> Indices:
        """For each chosen piece, the class that alone surrounds it, or else the background."""
        found, boxes = np.zeros(self.count + 1, indices.dtype), self.boxes()
        for number in np.flatnonzero(chosen):
            start, stop = boxes[number]
            box = tuple(map(slice, np.maximum(start - 1, 0), stop + 1))
            inside = self.numbers[box] == number
            around = indices[box][ndimage.binary_dilation(inside) & ~inside]
            if around.size and around.min() == around.max():
                found[number] = around[0]
        return found
