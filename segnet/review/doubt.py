"""Where a model is unsure: 0 if each class's probability is 0 or 1, and `MOST` at a half."""

import io
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from segnet.inference.slabs import Probabilities
from segnet.runtime.files import write_bytes
from segnet.volumes.geometry import Geometry
from segnet.volumes.volume import box_of

MOST = 7  # Few levels make long runs.
Doubt = NDArray[np.uint8]


def doubt_of(probabilities: Probabilities, grid: Geometry) -> Doubt:
    doubt = np.zeros(grid.shape, np.uint8)
    for number, plane in enumerate(probabilities.slices(grid)):
        own = doubt[number % len(doubt)]
        np.maximum(own, (np.minimum(plane, 1 - plane) * 2 * MOST + 0.5).astype(np.uint8), out=own)
    return doubt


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
