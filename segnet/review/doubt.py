"""Where a model is unsure: 0 if each class's probability is 0 or 1, and `MOST` at a half."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from segnet.runtime.files import write_bytes
from segnet.volumes.geometry import Geometry
from segnet.volumes.volume import box_of

MOST = 7  # Few levels make long runs.
Doubt = NDArray[np.uint8]


def in_levels(doubt: NDArray[np.integer[Any]]) -> Doubt:
    """From that of a prediction, which goes up to 255."""
    levels: Doubt = np.rint(np.linspace(0, MOST, 256)).astype(np.uint8)
    return np.stack([levels[plane] for plane in doubt])


def write_doubt(doubt: Doubt, mask: Path) -> None:
    box, packed = box_of(doubt) or (slice(0, 0),) * 3, io.BytesIO()
    start = [side.start for side in box]
    np.savez_compressed(packed, shape=doubt.shape, start=start, doubt=doubt[box])
    write_bytes(_beside(mask), packed.getvalue())


def read_doubt(mask: Path, grid: Geometry) -> Doubt | None:
    if not _beside(mask).exists():
        return None
    with np.load(_beside(mask)) as stored:
        if tuple(stored["shape"]) != grid.shape:
            return None
        doubt, part = np.zeros(grid.shape, np.uint8), stored["doubt"]
        doubt[*map(slice, stored["start"], stored["start"] + part.shape)] = part
    return doubt


def _beside(mask: Path) -> Path:
    return mask.with_name(f"{mask.name}.doubt.npz")
