"""Probabilities from overlapping windows, handed on slab by slab as soon as they are finished."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from segnet.config.values import AXES, Axis
from segnet.devices import Device
from segnet.inference.skipping import NONE_ALIKE, Alike, shared_answers
from segnet.inference.tiling import Place, Tiling
from segnet.model.networks import Scorer
from segnet.volumes.resampling import slices_per_slab

_BATCH_VOXELS, _BATCH_VOXELS_ON_CUDA = 2**17, 2**20
_LARGE_VOXELS, _LARGE_SCORES = 2**21, 2**24  # Such a window goes alone, to spare memory.
_SHARE_OF_FREE_MEMORY = 0.25  # For the scan and its sums; the network needs the rest.


@dataclass(frozen=True)
class Voter:
    """One network's part in the probabilities of a window."""

    scorer: Scorer
    mirror: Sequence[Axis] = ()
    share: float = 1.0


def batch_size(voxels: int, classes: int, device: Device) -> int:
    """On a CPU, torch convolves one small window several times slower than two."""
    if voxels > _LARGE_VOXELS or voxels * classes > _LARGE_SCORES:
        return 1
    return max((_BATCH_VOXELS_ON_CUDA if device.is_cuda else _BATCH_VOXELS) // voxels, 2)


def probability_slabs(
    tiling: Tiling,
    voters: Sequence[Voter],
    alike: Alike = NONE_ALIKE,
    dimension: int = 0,
    backwards: bool = False,
) -> Iterator[Tensor]:
    """(classes, z, y, x) over the scan, cut into slabs along one of z, y and x.

    Sums are held for the depth of one window. The slabs lie where they were summed.
    """
    scorer = voters[0].scorer
    where = _where_to_sum(tiling, scorer, dimension)
    on_device = Tiling(tiling.image.to(where), tiling.sides)

    def ask(places: Sequence[Place]) -> Iterator[Tensor]:
        return _answers(on_device, voters, places)

    known = shared_answers(tiling, alike, lambda places: list(ask(places)))
    places = sorted(
        itertools.product(*map(range, tiling.counts)), key=lambda p: p[dimension], reverse=backwards
    )
    fresh = ask([place for place in places if place not in known])
    sums = _Sums(on_device, scorer.classes, dimension)
    side = tiling.sides[dimension]
    edges = [0, *side.starts[1:], side.covered]
    if backwards:
        edges = [0, *(start + side.scored for start in side.starts)]
    for row, own in itertools.groupby(places, key=lambda place: place[dimension]):
        for place in own:
            sums.add(place, known[place] if place in known else next(fresh))
        yield from sums.take(edges[row], edges[row + 1], backwards)


class _Sums:
    """The weighted sums of one row of windows. Along its dimension they wrap round."""

    def __init__(self, tiling: Tiling, classes: int, dimension: int) -> None:
        self._sides, self._dimension = tiling.sides, dimension
        self._depth = tiling.sides[dimension].scored
        shape = [self._depth if n == dimension else s.covered for n, s in enumerate(self._sides)]
        self._ring = tiling.image.new_zeros(classes, *shape)
        self._weights = [side.weights().to(self._ring.device) for side in self._sides]

    def add(self, place: Place, probabilities: Tensor) -> None:
        z, y, x = (weights[n] for weights, n in zip(self._weights, place, strict=True))
        weight = (z[:, None, None] * y[:, None] * x)[None]
        starts = [side.starts[n] for side, n in zip(self._sides, place, strict=True)]
        column = self._across(starts, probabilities.shape[1:])
        along, first = 1 + self._dimension, starts[self._dimension]
        for start, count in self._pieces(first, first + self._depth, self._depth):
            own = (part.narrow(along, start - first, count) for part in (probabilities, weight))
            column.narrow(along, start % self._depth, count).addcmul_(*own)

    def take(self, first: int, stop: int, backwards: bool) -> Iterator[Tensor]:
        """The scan's part of these finished slices. Their places are then free for the next."""
        side, along = self._sides[self._dimension], 1 + self._dimension
        scan = self._across([s.margin for s in self._sides], [s.size for s in self._sides])
        most = slices_per_slab(scan.numel() // self._depth)
        pieces = self._pieces(max(first, side.margin), min(stop, side.margin + side.size), most)
        for start, count in pieces[::-1] if backwards else pieces:
            slab = scan.narrow(along, start % self._depth, count)
            yield slab.clone(memory_format=torch.contiguous_format)
        for start, count in self._pieces(first, stop, self._depth):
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


def _where_to_sum(tiling: Tiling, scorer: Scorer, dimension: int) -> torch.device:
    """On a CUDA card if there is room, so that no window travels; else on the host."""
    device, image = scorer.device, tiling.image
    if not device.is_cuda:
        return image.device
    needed = image.nbytes + scorer.classes * tiling.held_voxels(dimension) * image.itemsize
    cached = torch.cuda.memory_reserved(device.where) - torch.cuda.memory_allocated(device.where)
    free = torch.cuda.mem_get_info(device.where)[0] + cached
    return device.where if needed <= _SHARE_OF_FREE_MEMORY * free else image.device


def _answers(tiling: Tiling, voters: Sequence[Voter], places: Sequence[Place]) -> Iterator[Tensor]:
    """The probabilities of each window, in turn."""
    scorer = voters[0].scorer
    voxels = math.prod(side.window for side in tiling.sides)
    batch = batch_size(voxels, scorer.classes, scorer.device)
    for first in range(0, len(places), batch):
        own = [tiling.window(place) for place in places[first : first + batch]]
        # A CPU is slow on one window, and a card tunes itself anew for each size of batch.
        full = batch if scorer.device.is_cuda and len(places) > batch else min(batch, 2)
        windows = torch.stack(own + own[:1] * (full - len(own))).to(scorer.device.where)
        yield from _voted(windows, voters)[: len(own)].to(tiling.image.device)


def _voted(windows: Tensor, voters: Sequence[Voter]) -> Tensor:
    if len(voters) == 1 and not voters[0].mirror:
        return voters[0].scorer(windows).softmax(dim=1)
    total, shares = windows.new_zeros(()), sum(voter.share for voter in voters)
    for voter in voters:
        axes = [-1 - AXES.index(axis) for axis in voter.mirror]
        flips = [f for n in range(len(axes) + 1) for f in itertools.combinations(axes, n)]
        for flip in flips:
            view = voter.scorer(windows.flip(flip)).softmax(dim=1).flip(flip)
            total = view.mul_(voter.share / shares / len(flips)).add_(total)
    return total
