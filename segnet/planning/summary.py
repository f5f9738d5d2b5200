"""What the planner knows about the training data. Triples are x, y, z."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from segnet.cases.facts import Structure
from segnet.cases.survey import Survey
from segnet.volumes.geometry import Floats, Geometry, as_floats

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
    largest_mm: tuple[float, ...] = ()  # The longest extent along each axis.
    largest_voxels: tuple[float, ...] = ()


def summarise(survey: Survey, training: Sequence[str]) -> DataSummary:
    cases = survey.named(training)
    grids = [case.facts.geometry for case in cases]
    drawn = [case.structures(survey.classes) for case in cases]
    by_class = [
        [(own[name], grid) for own, grid in zip(drawn, grids, strict=True) if name in own]
        for name in survey.classes.foreground_names
    ]
    volumes = [np.median([s.voxels * g.voxel_mm3 for s, g in group]) for group in by_class if group]
    sides = [np.mean([_side(s, grid) for s, grid in group]) for group in by_class if group]
    boxes = [_box_mm(own.values(), grid) for own, grid in zip(drawn, grids, strict=True) if own]
    sideways = np.mean([np.abs(grid.axes[0]) for grid in grids], axis=0)
    return DataSummary(
        channels=survey.channels,
        classes=dict(survey.classes.values),
        spacing_mm=_median([grid.spacing_mm for grid in grids]),
        extent_mm=_median([grid.extent_mm for grid in grids]),
        largest_mm=as_floats(np.max([grid.extent_mm for grid in grids], axis=0)),
        largest_voxels=as_floats(np.max([grid.size for grid in grids], axis=0)),
        foreground_mm=as_floats(np.percentile(boxes, 90, axis=0)),
        smallest_class_mm=float(np.cbrt(min(volumes))),
        left_right_axis=int(np.argmax(sideways)),
        one_sided=any(abs(side) >= 0.8 for side in sides),
        single_pieces=all(s.largest_piece >= _WHOLE * s.voxels for g in by_class for s, _ in g),
    )


def _box_mm(structures: Collection[Structure], grid: Geometry) -> Floats:
    corners = [corner for found in structures for corner in (found.first, found.last)]
    box: Floats = (np.ptp(corners, axis=0) + 1) * grid.spacing_mm
    return box


def _side(found: Structure, grid: Geometry) -> int:
    """-1 or 1 if it lies mostly right or left of the scan's middle, else 0."""
    from_middle = np.array([found.first, found.last]) - (np.array(grid.size) - 1) / 2
    right, left = np.sort(from_middle @ grid.affine[0, :3])
    margin = 0.2 * (left - right)
    return int(right > -margin) - int(left < margin)


def _median(triples: Sequence[Sequence[float] | Floats]) -> tuple[float, ...]:
    return as_floats(np.median(np.array(triples), axis=0))
