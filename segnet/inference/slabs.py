"""Work on probabilities that pass slab by slab: (classes, z, y, x), in the order of z."""

import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from segnet.labels.scheme import LabelScheme
from segnet.volumes.geometry import Geometry, Triple
from segnet.volumes.orientation import Turn
from segnet.volumes.resampling import resized_slabs, resized_where, slices_per_slab
from segnet.volumes.slices import leaning, upright_grid

Box = tuple[slice, slice, slice]  # z, y, x

_CLEAR_LEAD = 3.0  # Of the background's logit over every other: twenty times as likely.


def turned(slab: Tensor, turn: Turn) -> Tensor:
    moved = slab.movedim(turn.dimensions, [-3, -2, -1])
    return (moved.flip(turn.flipped) if turn.flipped else moved).contiguous()


def cropped(slabs: Iterable[Tensor], start: Sequence[int], size: Sequence[int]) -> Iterator[Tensor]:
    """`start` and `size` are x, y, z."""
    x, y, z = (slice(first, first + count) for first, count in zip(start, size, strict=True))
    passed = 0
    for slab in slabs:
        kept = slab[:, max(z.start - passed, 0) : max(z.stop - passed, 0), y, x]
        passed += slab.shape[1]
        if kept.numel():
            yield kept


def averaged(streams: Sequence[Iterator[Tensor]], shares: Sequence[float]) -> Iterator[Tensor]:
    """The streams cover one grid, and may be cut at different slices."""
    if len(streams) == 1:
        yield from streams[0]
        return
    heads = [next(stream) for stream in streams]
    while count := min(head.shape[1] for head in heads):
        mean = heads[0][:, :count] * (shares[0] / sum(shares))
        for head, share in zip(heads[1:], shares[1:], strict=True):
            mean.add_(head[:, :count].to(mean.device), alpha=share / sum(shares))
        yield mean
        rests = (head[:, count:] for head in heads)
        heads = [r if r.numel() else next(s, r) for r, s in zip(rests, streams, strict=True)]


class Probabilities:
    """Of a whole scan, on the disk if they are large. They come by slab, and go by class."""

    def __init__(self, classes: int, grid: Geometry, folder: Path, spooled_bytes: int) -> None:
        self.classes, self._grid = classes, grid
        self._counts: list[int] = []
        # The system's own temporary folder is often small, or is memory itself.
        self._file = tempfile.SpooledTemporaryFile(spooled_bytes, dir=str(folder))  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def add(self, slab: Tensor) -> None:
        self._file.write(slab.cpu().clamp(0, 1).contiguous().numpy().data)
        self._counts.append(slab.shape[1])

    def slices(self, like: Geometry) -> Iterator[NDArray[np.float32]]:
        """Every (y, x) slice of each class in turn, in the axis order of that grid."""
        volume = np.empty(self._grid.shape, np.float32)
        turn = Turn.between(self._grid.axes, upright_grid(like).axes)
        for index in range(self.classes):
            first = 0
            for count in self._counts:
                self._file.seek((first * self.classes + index * count) * volume[0].nbytes)
                self._file.readinto(volume[first : first + count].data)
                first += count
            yield from (plane.copy() for plane in leaning(turn.of_array(volume), like))


def resized_probabilities(
    slabs: Iterable[Tensor], old: Triple, new: Triple, scheme: LabelScheme
) -> Iterator[Tensor]:
    """Resized as logarithms, which tell where between two voxels an outline runs.

    Probabilities leap from 0 to 1 there, and would draw the coarse voxels' steps.
    """
    if old == new:
        return iter(slabs)
    logs = resized_slabs(map(scheme.encoding.logits, slabs), old, new, cubic=True)
    return (scheme.encoding.activate(slab, dim=0) for slab in logs)


def placed(slabs: Iterable[Tensor]) -> Iterator[tuple[Box, Tensor]]:
    done = 0
    for slab in slabs:
        yield (slice(done, done := done + slab.shape[1]), slice(None), slice(None)), slab


def contested_parts(
    slabs: Iterable[Tensor], old: Triple, new: Triple, scheme: LabelScheme
) -> Iterator[tuple[Box, Tensor]]:
    """`resized_probabilities`, but only in boxes outside which the background wins by far.

    There the spline could make nothing but a ripple of its own.
    """
    logs = resized_slabs(map(scheme.encoding.logits, slabs), old, (*old[:2], new[2]), cubic=True)
    for (z, _, _), slab in placed(logs):
        is_clear = slab[0] - slab[1:].amax(dim=0) >= _CLEAR_LEAD  # NaN is not, and so is seen.
        count = slices_per_slab(len(slab) * new[0] * new[1])
        for first in range(0, slab.shape[1], count):
            own = slice(first, min(first + count, slab.shape[1]))
            if (contested := ~is_clear[own].all(dim=0)).any():
                (y, x), part = resized_where(slab[:, own], (new[1], new[0]), contested)
                rows = slice(z.start + own.start, z.start + own.stop)
                yield (rows, y, x), scheme.encoding.activate(part, dim=0)
