"""What the planner knows about the training data. Triples are x, y, z."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from segnet.cases.classes import Classes
from segnet.cases.survey import Survey, SurveyedCase
from segnet.volumes.geometry import Floats, apply_map, as_floats

_WHOLE = 0.98  # The share of a class in its largest piece, above which the rest is crumbs.


@dataclass(frozen=True)
class DataSummary:
    channels: dict[str, int]
    classes: dict[str, tuple[int, ...]]
    spacing_mm: tuple[float, ...]  # Median.
    extent_mm: tuple[float, ...]  # Median.
    foreground_mm: tuple[float, ...]  # The box round all that is drawn, in a large case.
    smallest_class_mm: float  # The side of a cube that holds the smallest class's median volume.
    left_right_axis: int
    one_sided: bool  # Some class keeps to the patient's left or right.
    single_pieces: bool  # Each class is one connected piece in every case.


@dataclass(frozen=True)
class _Structure:
    """One class in one case."""

    index: int
    volume_mm3: float
    side: int  # -1 or 1 if it lies mostly right or left of the scan's middle, else 0.
    whole: bool


def summarise(survey: Survey, training: Sequence[str]) -> DataSummary:
    cases = [case for case in survey.cases if case.name in training]
    structures = [found for case in cases for found in _structures(case, survey.classes)]
    by_class = [[s for s in structures if s.index == n] for n in {s.index for s in structures}]
    volumes = [np.median([s.volume_mm3 for s in group]) for group in by_class]
    boxes = [case.labels.geometry.extent_mm for case in cases]
    sideways = np.mean([np.abs(case.geometry.axes[0]) for case in cases], axis=0)
    return DataSummary(
        channels=survey.channels,
        classes=dict(survey.classes.values),
        spacing_mm=_median([case.geometry.spacing_mm for case in cases]),
        extent_mm=_median([case.geometry.extent_mm for case in cases]),
        foreground_mm=as_floats(np.percentile(boxes, 90, axis=0)),
        smallest_class_mm=float(np.cbrt(min(volumes, default=0))),
        left_right_axis=int(np.argmax(sideways)),
        one_sided=any(abs(np.mean([s.side for s in group])) >= 0.8 for group in by_class),
        single_pieces=all(s.whole for s in structures),
    )


def _structures(case: SurveyedCase, classes: Classes) -> list[_Structure]:
    indices = classes.to_indices(case.labels)
    middle = apply_map(case.geometry.affine, (np.array(case.geometry.size) - 1) / 2)
    found = []
    for index, box in enumerate(ndimage.find_objects(indices.array), start=1):
        if box is None:
            continue
        pieces = np.bincount(ndimage.label(indices.array[box] == index)[0].ravel())[1:]
        ends = [[axis.start for axis in box[::-1]], [axis.stop - 1 for axis in box[::-1]]]
        right, left = np.sort(apply_map(indices.geometry.affine, ends)[:, 0] - middle[0])
        margin = 0.2 * (left - right)
        found.append(
            _Structure(
                index,
                float(pieces.sum() * np.prod(case.geometry.spacing_mm)),
                int(right > -margin) - int(left < margin),
                bool(pieces.max() >= _WHOLE * pieces.sum()),
            )
        )
    return found


def _median(triples: Sequence[Sequence[float] | Floats]) -> tuple[float, ...]:
    return as_floats(np.median(np.array(triples), axis=0))
