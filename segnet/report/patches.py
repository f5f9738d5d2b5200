"""Slices of the training patches, as the network sees them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from segnet.report.slices import Slice, grey_levels, slice_of
from segnet.transforms.loader import PatchLoader

_SAMPLES = 8


@dataclass(frozen=True)
class Sample:
    pixels: tuple[int, int]
    size_mm: tuple[float, float]
    slice: Slice


def patch_samples(loader: PatchLoader, ignored: int) -> list[Sample]:
    """Of the first steps' patches, the slice across the shortest side that has most foreground."""
    samples: list[Sample] = []
    for step in range(math.ceil(_SAMPLES / loader.plan.batch_size)):
        batch = loader.draw(step)
        images, targets = batch.image.float().cpu().numpy(), batch.target.cpu().numpy().copy()
        foreground = targets > 0
        if batch.weight is not None:
            targets[(batch.weight == 0).cpu().numpy()] = ignored
        cases = loader.cases_of(step)
        for case, image, target, own in zip(cases, images, targets, foreground, strict=True):
            spacing: Sequence[float] = case.image.geometry.spacing_mm[::-1]
            axis = (
                0
                if 2 * min(target.shape) > target.shape[0]
                else int(min(range(3), key=target.shape.__getitem__))
            )
            rows, columns = (other for other in range(3) if other != axis)
            place = (
                int(own.sum(axis=(rows, columns)).argmax())
                if own.any()
                else target.shape[axis] // 2
            )
            colour = len(image) == 3 and case.image.geometry.planar
            levels = np.asarray(grey_levels(image, colour).take(place, axis))
            samples.append(
                Sample(
                    pixels=(target.shape[columns], target.shape[rows]),
                    size_mm=(
                        target.shape[columns] * spacing[columns],
                        target.shape[rows] * spacing[rows],
                    ),
                    slice=slice_of(case.name, levels, {"drawn": target.take(place, axis)}, ignored),
                )
            )
    return samples[:_SAMPLES]
