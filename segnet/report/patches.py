"""Slices of the training patches, as the network sees them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from segnet.labels.encoding import Indices
from segnet.labels.scheme import LabelScheme
from segnet.report.slices import Slice, grey_levels, outlined
from segnet.transforms.loader import PatchLoader
from segnet.transforms.preprocess import PreprocessedCase
from segnet.transforms.spatial import NO_AUGMENTATION

_SAMPLES = 8


@dataclass(frozen=True)
class Sample:
    pixels: tuple[int, int]
    size_mm: tuple[float, float]
    slice: Slice
    is_model_labelled: bool = False


def patch_samples(loader: PatchLoader, scheme: LabelScheme) -> list[Sample]:
    """Of the first steps' patches, the slice across the shortest side that has most foreground."""
    samples: list[Sample] = []
    for step in range(math.ceil(_SAMPLES / loader.plan.batch_size)):
        batch = loader.draw(step)
        images, targets = batch.image.float().cpu().numpy(), batch.target.cpu().numpy().copy()
        foreground = targets > 0
        if batch.weight is not None:
            targets[(batch.weight == 0).cpu().numpy()] = scheme.encoding.ignored_target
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
                    slice=outlined(case.name, levels, _masks(target.take(place, axis), scheme)),
                )
            )
    return samples[:_SAMPLES]


def model_labelled_samples(
    loader: PatchLoader, cases: Iterable[PreprocessedCase], scheme: LabelScheme
) -> list[Sample]:
    """Plain patches of the first few scans that the teacher labels."""
    if not (first := list(islice(cases, _SAMPLES))):
        return []
    plain = replace(loader, cases=first, augmentation=NO_AUGMENTATION)
    return [replace(own, is_model_labelled=True) for own in patch_samples(plain, scheme)]


def _masks(targets: Indices, scheme: LabelScheme) -> Iterator[tuple[str, int, NDArray[np.bool_]]]:
    for index in range(1, len(scheme)):
        if (inside := scheme.encoding.holds(targets, index)).any():
            yield "drawn", index, inside
    if (ignored := targets == scheme.encoding.ignored_target).any():
        yield "ignored", len(scheme), ignored
