"""Masks in memory. A voxel holds one code, which stands for all the classes that it has."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.uint16]
Values = tuple[int, ...]  # Of classes, in rising order.

NOT_DRAWN, BACKGROUND = 0, 1


class Palette:
    """It only grows, so a code keeps its meaning for as long as the server runs."""

    def __init__(self) -> None:
        self.entries: list[Values] = [(), ()]
        self._codes: dict[Values, int] = {(): BACKGROUND}
        self._lock = threading.Lock()

    def code(self, values: Iterable[int]) -> int:
        key = tuple(sorted(set(values)))
        with self._lock:
            if key not in self._codes:
                self._codes[key] = len(self.entries)
                self.entries.append(key)
            return self._codes[key]

    def changed(self, codes: Codes, add: Values = (), remove: Values = ()) -> Codes:
        table = np.zeros(len(self.entries), np.uint16)
        for code in Runs.of(codes).distinct():
            table[code] = self.code({*self.entries[code], *add} - {*remove})
        return table[codes]

    def holding(self, codes: Codes, value: int) -> NDArray[np.bool_]:
        return looked_up(codes, np.array([value in own for own in self.entries]))


@dataclass(frozen=True, eq=False)
class Runs:
    """An array as stretches of equal numbers. For masks this is small, and quicker than zlib."""

    numbers: NDArray[Any]
    lengths: NDArray[np.uint32]

    @classmethod
    def of(cls, array: NDArray[Any]) -> "Runs":
        flat = array.ravel()
        starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)[: flat.size]
        return cls(flat[starts], np.diff(starts, append=flat.size).astype(np.uint32))

    def array(self, shape: Iterable[int]) -> NDArray[Any]:
        return np.repeat(self.numbers, self.lengths).reshape(tuple(shape))

    def distinct(self) -> list[int]:
        return list(np.unique(self.numbers).tolist())

    def flat(self) -> list[int]:
        """Each number, and then its length."""
        return list(np.column_stack([self.numbers, self.lengths]).ravel().tolist())


def looked_up(codes: NDArray[Any], table: NDArray[Any]) -> NDArray[Any]:
    """Plane by plane, since NumPy widens indices to 8 bytes. Zeros take no time and no memory."""
    found = np.zeros(codes.shape, table.dtype)
    for plane, out in zip(codes, found, strict=True):
        low, high = plane.min(), plane.max()
        if low != high:
            table.take(plane, out=out)
        elif table[low]:
            out[...] = table[low]
    return found
