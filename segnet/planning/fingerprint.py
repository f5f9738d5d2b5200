"""The dataset's fingerprint: what the planner knows of the training data. Triples are x, y, z."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from segnet.data.case_stats import CaseStats
from segnet.data.class_stats import ClassStats
from segnet.data.dataset import Dataset
from segnet.planning.laterality import mirrored_pairs, one_sided
from segnet.stored.plan import TrainingRanges
from segnet.volumes.geometry import Floats, Geometry, as_floats

_WHOLE = 0.98  # The share of a class in its largest piece, above which the rest is crumbs.
_ByClass = Sequence[Sequence[tuple[ClassStats, Geometry]]]


@dataclass(frozen=True)
class Intensities:
    """Of one channel."""

    scan: tuple[float, float]  # Percentiles 0.5 and 99.5, in the median scan.
    drawn: tuple[float, float]  # The range that holds those of every class, in most scans.
    zeros: float = 0.0  # The share of voxels that are exactly 0, in the median scan.


@dataclass(frozen=True)
class Fingerprint:
    channels: dict[str, int]
    classes: dict[str, tuple[int, ...]]
    cases: int
    spacing_mm: tuple[float, ...]  # Median.
    extent_mm: tuple[float, ...]  # Median.
    foreground_mm: tuple[float, ...]  # The box round all that is drawn, in a large case.
    thinnest_mm: tuple[float, ...]  # The mean length of a path through the thinnest class.
    intensities: tuple[Intensities, ...]
    left_right_axis: int
    one_sided: bool  # Some class keeps to the patient's left or right.
    single_pieces: tuple[str, ...]  # The classes that are one connected piece in every case.
    solid: tuple[str, ...] = ()  # Those that have no cavity in any case.
    mirrored: tuple[tuple[str, str], ...] = ()  # Classes that are each other's mirror images.
    rarest_share: float = 1.0  # Of the cases: those that hold the rarest class.
    size_spread: float = 0.0  # The deviation of a typical class's log length, among the cases.
    largest_mm: tuple[float, ...] = ()  # The longest extent along each axis.
    largest_voxels: tuple[float, ...] = ()
    ranges: TrainingRanges | None = None


def fingerprint_of(dataset: Dataset, training: Sequence[str]) -> Fingerprint:
    cases, names = dataset.named(training), dataset.scheme.foreground_names
    stats = [case.stats for case in cases]
    grids = [own.geometry for own in stats]
    drawn = [(case.structures(dataset.scheme), case.stats.geometry) for case in cases]
    by_name = {name: [(own[name], grid) for own, grid in drawn if name in own] for name in names}
    by_class = [group for group in by_name.values() if group]

    def always(holds: Callable[[ClassStats], bool]) -> tuple[str, ...]:
        return tuple(name for name in names if all(holds(one) for one, _ in by_name[name]))

    boxes = [_box_mm(own.values(), grid) for own, grid in drawn if own]
    paths = [_median([_path_mm(*one) for one in group]) for group in by_class]
    sideways = np.mean([np.abs(grid.axes[0]) for grid in grids], axis=0)
    return Fingerprint(
        channels=dataset.channels,
        classes=dict(dataset.scheme.values),
        cases=len(cases),
        spacing_mm=_median([grid.spacing_mm for grid in grids]),
        extent_mm=_median([grid.extent_mm for grid in grids]),
        largest_mm=as_floats(np.max([grid.extent_mm for grid in grids], axis=0)),
        largest_voxels=as_floats(np.max([grid.size for grid in grids], axis=0)),
        foreground_mm=as_floats(np.percentile(boxes, 90, axis=0)),
        thinnest_mm=as_floats(np.min(paths, axis=0)),
        intensities=_intensities(stats, by_class),
        left_right_axis=int(np.argmax(sideways)),
        one_sided=one_sided(names, drawn),
        mirrored=tuple(mirrored_pairs(names, drawn)),
        single_pieces=always(lambda one: one.largest_piece >= _WHOLE * one.voxels),
        solid=always(lambda one: not one.encloses),
        rarest_share=min(map(len, by_class)) / len(cases),
        size_spread=float(np.median([np.std([_log_length(*s) for s in g]) for g in by_class])),
        ranges=_ranges(stats),
    )


def _intensities(stats: Sequence[CaseStats], by_class: _ByClass) -> tuple[Intensities, ...]:
    scans = np.median([own.intensities for own in stats], axis=0)
    zeros = np.median([own.zeros for own in stats], axis=0)
    # Shaped (classes, 2, channels, 2). Class by class, so that no large one outvotes a small one.
    usual = np.array(
        [np.percentile([s.intensities for s, _ in group], (10, 90), axis=0) for group in by_class]
    )
    lows, highs = usual[:, 0, :, 0].min(axis=0), usual[:, 1, :, 1].max(axis=0)
    return tuple(
        Intensities((float(scan[0]), float(scan[1])), (float(low), float(high)), float(share))
        for scan, low, high, share in zip(scans, lows, highs, zeros, strict=True)
    )


def _ranges(stats: Sequence[CaseStats]) -> TrainingRanges:
    def ranges(rows: object) -> list[tuple[float, float]]:
        columns = np.array(rows).T  # Rounded, so that no figure is one patient's own.
        return [(float(f"{own.min():.2g}"), float(f"{own.max():.2g}")) for own in columns]

    intensities = np.array([own.intensities for own in stats])
    return TrainingRanges(
        spacing_mm=tuple(ranges([own.geometry.spacing_mm for own in stats])),
        extent_mm=tuple(ranges([own.geometry.extent_mm for own in stats])),
        lows=tuple(ranges(intensities[..., 0])),
        highs=tuple(ranges(intensities[..., 1])),
    )


def _box_mm(structures: Collection[ClassStats], grid: Geometry) -> Floats:
    corners = [corner for found in structures for corner in (found.first, found.last)]
    box: Floats = (np.ptp(corners, axis=0) + 1) * grid.spacing_mm
    return box


def _log_length(found: ClassStats, grid: Geometry) -> float:
    """Of the side of a cube, or in a single slice of a square, that is as large."""
    steps = [mm for mm, side in zip(grid.spacing_mm, grid.size, strict=True) if side > 1]
    return float(np.log(found.voxels * np.prod(steps))) / max(len(steps), 1)


def _path_mm(found: ClassStats, grid: Geometry) -> Floats:
    path: Floats = found.voxels / np.array(found.runs) * grid.spacing_mm
    return path


def _median(triples: Sequence[Sequence[float] | Floats]) -> tuple[float, ...]:
    return as_floats(np.median(np.array(triples), axis=0))
