"""Work on probabilities that pass slab by slab: (classes, z, y, x), in the order of z."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from segnet.volumes.orientation import Turn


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


def put_winners(slab: Tensor, indices: NDArray[np.integer[Any]]) -> None:
    """The first class of the highest probability, for each voxel."""
    if slab.is_cpu:
        values = slab.numpy()
        best = values.max(axis=0)
        # Class by class, this is several times faster than either library's argmax.
        indices[...] = 0
        behind = np.ones(best.shape, bool)
        for one in values[:-1]:
            behind &= one != best
            indices += behind
    else:
        highest, winners = slab.max(dim=0)
        best, indices[...] = highest.cpu().numpy(), winners.short().cpu().numpy()
    if not np.isfinite(best).all():  # The argmax of NaN would pass for a class.
        raise FloatingPointError("the network gives scores that are not finite")
