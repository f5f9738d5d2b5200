"""Probabilities from overlapping windows, handed on slab by slab as soon as they are finished."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from segnet.inference.limits import USUAL_LIMITS, MemoryLimits
from segnet.inference.tiling import Place, Tiling
from segnet.model.wrapper import NetworkWrapper
from segnet.runtime.devices import Device
from segnet.stored.plan import AXES, Axis

_CUDA_BATCH_FACTOR = 8
_LARGE_VOXELS, _LARGE_LOGITS = 2**21, 2**24  # Such a window goes alone, to spare memory.
_NO_WEIGHT = 1e-30  # Far less than that of a window's corner.
_SHARE_OF_FREE_MEMORY = 0.25  # For the scan and its sums; the network needs the rest.


@dataclass(frozen=True)
class Member:
    """One network's part in the probabilities of a window."""

    model: NetworkWrapper
    mirror: Sequence[Axis] = ()  # Test-time augmentation flips along these.
    share: float = 1.0


def batch_size(
    voxels: int, classes: int, device: Device, limits: MemoryLimits = USUAL_LIMITS
) -> int:
    """On a CPU, two small windows take less time together than in turn."""
    if voxels > _LARGE_VOXELS or voxels * classes > _LARGE_LOGITS:
        return 1
    factor = _CUDA_BATCH_FACTOR if device.is_cuda else 1
    return max(factor * limits.batch_voxels // voxels, 2)


def probability_slabs(
    tiling: Tiling,
    members: Sequence[Member],
    uniform: Sequence[Sequence[Place]] = (),
    dimension: int = 0,
    backwards: bool = False,
    limits: MemoryLimits = USUAL_LIMITS,
) -> Iterator[Tensor]:
    """(classes, z, y, x) over the scan, cut into slabs along one of z, y and x.

    Sums are held for the depth of one window. The slabs lie where they were summed. The windows of
    each `uniform` group share one pass. What no window covers is background.
    """
    model = members[0].model
    where = _where_to_sum(tiling, model, dimension)
    on_device = replace(tiling, image=tiling.image.to(where))

    shared = window_probabilities(on_device, members, [group[0] for group in uniform], limits)
    known = {place: own for group, own in zip(uniform, shared, strict=True) for place in group}
    places = sorted(tiling.places, key=lambda place: place[dimension], reverse=backwards)
    unknown = [place for place in places if place not in known]
    fresh = window_probabilities(on_device, members, unknown, limits)
    sums = _Sums(on_device, members, dimension, limits.slab_values)
    side = tiling.sides[dimension]
    done = side.covered if backwards else 0
    for row, own in itertools.groupby(places, key=lambda place: place[dimension]):
        reached = side.starts[row] + (side.scored if backwards else 0)
        yield from sums.take(done, done := reached)
        for place in own:
            sums.add(place, known[place] if place in known else next(fresh))
    yield from sums.take(done, 0 if backwards else side.covered)


class _Sums:
    """The weighted sums of one row of windows. Along its dimension they wrap round."""

    def __init__(
        self, tiling: Tiling, members: Sequence[Member], dimension: int, slab_values: int
    ) -> None:
        # Classes that overlap do not add up to 1, so the weights then get a sum of their own.
        self._sums_weights = any(own.model.scheme.layers for own in members)
        classes = members[0].model.scheme.num_outputs + self._sums_weights
        self._sides, self._dimension, self._slab_values = tiling.sides, dimension, slab_values
        self._depth = tiling.sides[dimension].scored
        shape = [self._depth if n == dimension else s.covered for n, s in enumerate(self._sides)]
        self._ring = tiling.image.new_zeros(classes, *shape)
        z, y, x = (side.weights().to(self._ring.device) for side in self._sides)
        self._weight = (z[:, None, None] * y[:, None] * x)[None]

    def add(self, place: Place, probabilities: Tensor) -> None:
        if self._sums_weights:
            probabilities = torch.cat([probabilities, torch.ones_like(probabilities[:1])])
        starts = [side.starts[n] for side, n in zip(self._sides, place, strict=True)]
        column = self._across(starts, probabilities.shape[1:])
        along, first = 1 + self._dimension, starts[self._dimension]
        for start, count in self._pieces(first, first + self._depth, self._depth):
            own = (
                part.narrow(along, start - first, count) for part in (probabilities, self._weight)
            )
            column.narrow(along, start % self._depth, count).addcmul_(*own)

    def take(self, done: int, reached: int) -> Iterator[Tensor]:
        """The scan's part of the slices between these. Their places are then free for the next."""
        side, along = self._sides[self._dimension], 1 + self._dimension
        scan = self._across([s.margin for s in self._sides], [s.size for s in self._sides])
        most = max(self._slab_values * self._depth // scan.numel(), 1)
        pieces = self._pieces(min(done, reached), max(done, reached), most)
        for start, count in pieces[::-1] if reached < done else pieces:
            first, stop = max(start, side.margin), min(start + count, side.margin + side.size)
            if first < stop:
                slab = scan.narrow(along, first % self._depth, stop - first)
                slab[0] += _NO_WEIGHT
                if self._sums_weights:
                    yield slab[:-1] / (slab[-1] + _NO_WEIGHT)
                else:
                    yield slab / slab.sum(dim=0)
            self._ring.narrow(along, start % self._depth, count).zero_()

    def _across(self, starts: Sequence[int], counts: Sequence[int]) -> Tensor:
        box = [slice(start, start + count) for start, count in zip(starts, counts, strict=True)]
        box[self._dimension] = slice(None)
        return self._ring[:, *box]

    def _pieces(self, start: int, stop: int, most: int) -> list[tuple[int, int]]:
        """Starts and counts of runs of slices that do not wrap round."""
        pieces = []
        while start < stop:
            count = min(stop - start, most, self._depth - start % self._depth)
            pieces.append((start, count))
            start += count
        return pieces


def _where_to_sum(tiling: Tiling, model: NetworkWrapper, dimension: int) -> torch.device:
    """On a CUDA card if there is room, so that no window travels; else on the host."""
    device, image = model.device, tiling.image
    if not device.is_cuda:
        return image.device
    needed = (
        image.nbytes + model.scheme.num_outputs * tiling.held_voxels(dimension) * image.itemsize
    )
    cached = torch.cuda.memory_reserved(device.where) - torch.cuda.memory_allocated(device.where)
    free = torch.cuda.mem_get_info(device.where)[0] + cached
    return device.where if needed <= _SHARE_OF_FREE_MEMORY * free else image.device


def window_probabilities(
    tiling: Tiling, members: Sequence[Member], places: Sequence[Place], limits: MemoryLimits
) -> Iterator[Tensor]:
    """The probabilities of each window, in turn."""
    model = members[0].model
    voxels = math.prod(side.window for side in tiling.sides)
    batch = batch_size(voxels, model.scheme.num_outputs, model.device, limits)
    for first in range(0, len(places), batch):
        own = [tiling.window(place) for place in places[first : first + batch]]
        # A card tunes itself anew for each size of batch.
        full = batch if model.device.is_cuda and len(places) > batch else 1
        windows = torch.stack(own + own[:1] * (full - len(own))).to(model.device.where)
        yield from _mean_probabilities(windows, members)[: len(own)].to(tiling.image.device)


def _mean_probabilities(windows: Tensor, members: Sequence[Member]) -> Tensor:
    if len(members) == 1 and not members[0].mirror:
        return members[0].model.scheme.encoding.activate(members[0].model(windows))
    total, shares = windows.new_zeros(()), sum(member.share for member in members)
    for member in members:
        activate = member.model.scheme.encoding.activate
        axes = [-1 - AXES.index(axis) for axis in member.mirror]
        flips = [f for n in range(len(axes) + 1) for f in itertools.combinations(axes, n)]
        for flip in flips:
            view = activate(member.model(windows.flip(flip))).flip(flip)
            total = view.mul_(member.share / shares / len(flips)).add_(total)
    return total
