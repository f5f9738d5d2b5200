"""Batches of training patches. What step n draws depends only on the seed and on n."""

import math
from collections import deque
from collections.abc import Generator, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, reduce
from itertools import count

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from segnet.runtime.devices import Device
from segnet.stored.plan import AugmentationPlan, PatchPlan
from segnet.transforms.fields import Field, draw_bias, shares_of_scan
from segnet.transforms.intensity import (
    IntensityAugmentation,
    draw_intensity,
    draw_intensity_augmentation,
)
from segnet.transforms.mixing import Box, balanced, draw_box, swap_box
from segnet.transforms.preprocess import PreprocessedCase
from segnet.transforms.sampling import place_patch
from segnet.transforms.spatial import draw_affine
from segnet.transforms.synthesis import (
    Swelling,
    Texture,
    Transplant,
    draw_swelling,
    draw_texture,
    draw_transplant,
)
from segnet.transforms.warps import draw_warps
from segnet.volumes.geometry import Triple
from segnet.volumes.resampling import Cut, cut, sample

_MOST_REPEATS = 10  # More would teach one case by heart.
_SPARE_STEPS = 2  # Fetched ahead, beyond one for each thread.
_VOXELS_PER_THREAD, _MOST_THREADS = 2**19, 4  # More threads on less only fight for the GIL.


@dataclass(frozen=True)
class Batch:
    image: Tensor  # (patches, channels, z, y, x)
    target: Tensor  # (patches, z, y, x), as the label scheme encodes it
    weight: Tensor | None = None  # Like the target: a weight map, and 0 where a voxel is ignored.
    drawn: Tensor | None = None  # (patches, classes), bool. None if all is drawn in every case.


@dataclass(frozen=True)
class _Fetched:
    image: Cut
    labels: Cut
    intensity: Tensor
    ignored: int | None
    weights: Cut | None
    warps: Sequence[Field]
    bias: Field | None
    intensity_augmentation: IntensityAugmentation | None
    drawn: Tensor | None
    swelling: Swelling | None
    texture: Texture | None
    transplant: Transplant | None = None  # Into the background of the patch before.
    is_pseudo: bool = False
    swapped: Box | None = None  # It changes places with that of the patch before.


@dataclass(frozen=True)
class PatchLoader:
    cases: Sequence[PreprocessedCase]
    plan: PatchPlan
    augmentation: AugmentationPlan
    seed: int
    device: Device
    pseudo_labelled: Sequence[PreprocessedCase] = ()
    pseudo_share: float = 0  # Of the patches. They are spread evenly among the others.

    def draw(self, step: int) -> Batch:
        return self.resample(self.fetch(step))

    def stream(self, first_step: int) -> Generator[Batch, None, None]:
        """The batches from a step on. Threads cut them and send them to the device ahead."""
        if self.device.where.type == "mps":  # It can abort or hang if two threads use it.
            yield from map(self.draw, count(first_step))
        threads = self._threads()
        first = range(first_step, first_step + threads + _SPARE_STEPS)
        with ThreadPoolExecutor(threads, "segnet-patches") as pool:
            ahead = deque(pool.submit(self.fetch, step) for step in first)
            for step in count(first.stop):
                fetched = ahead.popleft().result()
                ahead.append(pool.submit(self.fetch, step))
                yield self.resample(fetched)

    def cases_of(self, step: int) -> list[PreprocessedCase]:
        """Cases come in shuffled epochs, so that none is seen more often by chance."""
        chosen = []
        for patch in range(step * self.plan.batch_size, (step + 1) * self.plan.batch_size):
            before = math.floor(patch * self.pseudo_share)
            if math.floor((patch + 1) * self.pseudo_share) > before:
                chosen.append(self.pseudo_labelled[self._shuffled(before, self.pseudo_labelled)])
            else:
                place = self._shuffled(patch - before, self._epoch_indices)
                chosen.append(self.cases[self._epoch_indices[place]])
        return chosen

    def _shuffled(self, number: int, among: Sized) -> int:
        epoch, place = divmod(number, len(among))
        return int(_permutation(len(among), self.seed, epoch)[place])

    @cached_property
    def _epoch_indices(self) -> NDArray[np.int_]:
        """The cases of one epoch. Those that hold a rare class come several times."""
        holds = np.array([[len(points) > 0 for points in case.points[1:]] for case in self.cases])
        wanted = holds * self.plan.least_share * len(holds) / np.maximum(holds.sum(axis=0), 1)
        repeats = np.rint(wanted.max(axis=1, initial=0)).clip(1, _MOST_REPEATS).astype(int)
        return np.repeat(np.arange(len(holds)), repeats)

    @cached_property
    def _all_drawn(self) -> bool:
        """For all cases at once, so that every batch has the same form."""
        return not any(case.not_drawn for case in self.cases)

    def _threads(self) -> int:
        """One thread cannot cut large patches as fast as a card takes them."""
        wanted = self.plan.batch_size * math.prod(self.plan.voxels) // _VOXELS_PER_THREAD
        return max(1, min(wanted, _MOST_THREADS, self.device.threads)) if self.device.is_cuda else 1

    def fetch(self, step: int) -> list[_Fetched]:
        random = np.random.default_rng([self.seed, 1, step])
        how, voxels = self.augmentation, self.plan.voxels
        fetched: list[_Fetched] = []
        for case in self.cases_of(step):
            try:
                patch = self._fetch_patch(case, random)
            except Exception as error:
                error.add_note(f"This happened while loading a patch of {case.name}.")
                raise
            # What is not drawn is told for a whole patch, so such patches cannot mix.
            mixes = bool(fetched) and self._all_drawn
            if case in self.pseudo_labelled:
                box = draw_box(voxels, how, random) if mixes else None
                patch = replace(patch, is_pseudo=True, swapped=box)
            elif mixes:
                patch = replace(patch, transplant=draw_transplant(how, voxels, random, self.device))
            fetched.append(patch)
        return fetched

    def _fetch_patch(self, case: PreprocessedCase, random: np.random.Generator) -> _Fetched:
        how, grid, channels = self.augmentation, case.image.geometry, len(case.image.array)
        flat = [axis for axis, side in enumerate(grid.size) if side == 1]
        where = place_patch(case, self.plan, draw_affine(how, random, flat), random)
        intensity = draw_intensity(how, channels, random)
        warps = list(draw_warps(case, how, where, self.plan.voxels, random, self.device))
        bias = None
        if how.bias_field:
            shares = shares_of_scan(grid, where, self.plan.voxels)
            bias = draw_bias(how.bias_field, channels, shares, random, self.device)
        swelling = draw_swelling(how, case, where, self.plan.voxels, random, self.device)
        bound = sum(warp.bound for warp in (*warps, swelling) if warp)
        around = (where, self.plan.voxels, self.device, bound)
        drawn = np.array([index not in case.not_drawn for index in range(len(case.points))])
        return _Fetched(
            cut(case.image, *around),
            # Padding that counted as background would outweigh the strokes.
            cut(case.labels, *around, outside=(case.ignored or 0) if case.sparse else 0),
            self.device.send(intensity),
            case.ignored,
            cut(case.weights, *around) if case.weights else None,
            warps,
            bias,
            draw_intensity_augmentation(how, self.plan.voxels, random, self.device)
            if how.strength
            else None,
            None if self._all_drawn else self.device.send(drawn),
            swelling,
            draw_texture(how, random, self.device),
        )

    def resample(self, fetched: Sequence[_Fetched]) -> Batch:
        images: list[Tensor] = []
        targets: list[Tensor] = []
        weights = []
        for patch in fetched:
            where = (self.plan.voxels, _shifts(patch, self.plan.voxels))
            image = _intensities(patch, sample(patch.image, *where))
            target = sample(patch.labels, *where)
            if patch.transplant:
                image = patch.transplant.of(image, target, images[-1], targets[-1])
            images.append(image)
            targets.append(target)
            weights.append(sample(patch.weights, *where)[0] if patch.weights else None)
        image, target = torch.stack(images), torch.stack(targets).long()
        weight = _stacked(weights)
        if (ignored := fetched[0].ignored) is not None:
            counts = target != ignored
            target, weight = target * counts, counts.float() if weight is None else weight * counts
            weight = balanced(weight, [patch.is_pseudo for patch in fetched])
        for number, patch in enumerate(fetched):
            if patch.swapped:
                swap_box([image, target, weight], number, patch.swapped)
        return Batch(image, target, weight, _stacked([patch.drawn for patch in fetched]))


def _shifts(patch: _Fetched, voxels: Triple) -> Tensor | None:
    """Of all its warps together, in millimetres."""
    shifts = reduce(torch.add, (warp.values() for warp in patch.warps)) if patch.warps else None
    if not patch.swelling:
        return shifts
    more = patch.swelling.shifts(sample(patch.labels, voxels, shifts))
    return more if shifts is None else shifts + more


def _intensities(patch: _Fetched, image: Tensor) -> Tensor:
    if patch.texture:
        image = patch.texture.of(image)
    if patch.bias:
        image *= patch.bias.values().exp()
    if patch.intensity_augmentation:
        image = patch.intensity_augmentation.of(image)
    return image * patch.intensity[0] + patch.intensity[1]


def _stacked(parts: Sequence[Tensor | None]) -> Tensor | None:
    """An unlabelled scan has no weight map, where the others may."""
    if not (given := [part for part in parts if part is not None]):
        return None
    return torch.stack([torch.ones_like(given[0]) if part is None else part for part in parts])


@lru_cache(maxsize=4)
def _permutation(count: int, seed: int, epoch: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, 0, epoch]).permutation(count)
