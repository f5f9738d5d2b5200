"""The tag by which EXIF and TIFF say how stored pixels are turned or mirrored to be shown."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from segnet.volumes.geometry import Geometry

UPRIGHT = 1
_REVERSED_AXES = {1: (), 2: (-1,), 3: (-2, -1), 4: (-2,), 5: (), 6: (-2,), 7: (-2, -1), 8: (-1,)}
_TRANSPOSED = (5, 6, 7, 8)


def as_turn(tag: object) -> int:
    """Cameras write 0 when they do not know, and viewers then turn nothing."""
    return int(tag) if isinstance(tag, int) and tag in _REVERSED_AXES else UPRIGHT


def as_shown(stored: NDArray[Any], turn: int) -> NDArray[Any]:
    """The last two axes are y and x."""
    flipped = np.flip(stored, _REVERSED_AXES[turn])
    return np.ascontiguousarray(flipped.swapaxes(-2, -1) if turn in _TRANSPOSED else flipped)


def as_stored(shown: NDArray[Any], turn: int) -> NDArray[Any]:
    flipped = shown.swapaxes(-2, -1) if turn in _TRANSPOSED else shown
    return np.ascontiguousarray(np.flip(flipped, _REVERSED_AXES[turn]))


def turned_grid(grid: Geometry, turn: int) -> Geometry:
    """From stored to shown, or back."""
    if turn not in _TRANSPOSED:
        return grid
    (width, height, depth), (x, y, z) = grid.size, grid.spacing_mm
    return replace(grid, size=(height, width, depth), spacing_mm=(y, x, z))
