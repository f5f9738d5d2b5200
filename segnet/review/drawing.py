"""What a person has painted or accepted in one scan, and the changes to it."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from segnet.review.palette import BACKGROUND, NOT_DRAWN, Codes, Runs

Box = tuple[slice, ...]


@dataclass(frozen=True, eq=False)
class Patch:
    """The content of a box."""

    box: Box
    runs: Runs

    @classmethod
    def of(cls, box: Box, codes: Codes) -> "Patch":
        return cls(box, Runs.of(codes))

    @property
    def codes(self) -> Codes:
        return self.runs.array(side.stop - side.start for side in self.box)


class Profile:
    """For each slice along each axis, how many voxels have at least a certain code."""

    def __init__(self, codes: Codes, least: int) -> None:
        self._least = least
        self.counts = [np.zeros(side, np.int64) for side in codes.shape]
        self.add(whole(codes), codes, 1)

    def add(self, box: Box, codes: Codes, sign: int) -> None:
        depth, rows, columns = (own[side] for own, side in zip(self.counts, box, strict=True))
        for number, plane in enumerate(codes):
            if plane.min() >= self._least:
                by_row, by_column = np.full(len(rows), len(columns)), len(rows)
            elif plane.max() >= self._least:
                inside = plane >= self._least
                by_row, by_column = inside.sum(1, np.int32), inside.sum(0, np.int32)
            else:
                continue
            depth[number] += sign * by_row.sum()
            rows += sign * by_row
            columns += sign * by_column


class Drawing:
    def __init__(self, codes: Codes) -> None:
        self.codes = codes
        self.known, self.in_classes = Profile(codes, BACKGROUND), Profile(codes, BACKGROUND + 1)
        self._voxels = _voxels_by_code(Runs.of(codes))

    def patch(self, box: Box) -> Patch:
        return Patch.of(box, self.codes[box])

    def codes_with(self, before: Patch, after: Patch) -> set[int]:
        """Those that it will hold after a change."""
        return set(self._voxels + _voxels_by_code(after.runs) - _voxels_by_code(before.runs))

    @property
    def held(self) -> set[int]:
        return set(self._voxels)

    @property
    def is_complete(self) -> bool:
        return NOT_DRAWN not in self._voxels

    def put(self, patch: Patch) -> None:
        old, new = self.codes[patch.box], patch.codes
        for profile in (self.known, self.in_classes):
            profile.add(patch.box, old, -1)
            profile.add(patch.box, new, 1)
        self._voxels = self._voxels + _voxels_by_code(patch.runs) - _voxels_by_code(Runs.of(old))
        old[...] = new


def whole(array: NDArray[Any]) -> Box:
    return tuple(slice(0, side) for side in array.shape)


def _voxels_by_code(runs: Runs) -> Counter[int]:
    totals = np.bincount(runs.numbers, runs.lengths)
    return Counter({code: int(total) for code, total in enumerate(totals.tolist()) if total})
