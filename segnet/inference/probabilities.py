"""The probabilities of a whole scan, which wait on the disk if they are large."""

import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from segnet.volumes.geometry import Geometry
from segnet.volumes.orientation import Turn

_IN_MEMORY_BYTES = 2**26


class Probabilities:
    """They come slab by slab, and go class by class."""

    def __init__(self, classes: int, grid: Geometry, folder: Path) -> None:
        self.classes, self._grid = classes, grid
        self._counts: list[int] = []
        # The system's own temporary folder is often small, or is memory itself.
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=str(folder))  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def add(self, slab: Tensor) -> None:
        self._file.write(slab.cpu().clamp(0, 1).contiguous().numpy().data)
        self._counts.append(slab.shape[1])

    def slices(self, like: Geometry) -> Iterator[NDArray[np.float32]]:
        """Every (y, x) slice of each class in turn, in the axis order of that grid."""
        volume = np.empty(self._grid.shape, np.float32)
        turn = Turn.between(self._grid.axes, like.axes)
        for index in range(self.classes):
            first = 0
            for count in self._counts:
                self._file.seek((first * self.classes + index * count) * volume[0].nbytes)
                self._file.readinto(volume[first : first + count].data)
                first += count
            yield from (plane.copy() for plane in turn.of_array(volume))
