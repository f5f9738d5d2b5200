"""The dataset's fingerprint: what the planner knows of the training data. Triples are x, y, z."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from segnet.data.case_stats import CaseStats
from segnet.data.class_stats import ClassStats
from segnet.data.dataset import Dataset
from segnet.planning.laterality import mirrored_pairs, one_sided
from segnet.planning.shapes import Shapes
from segnet.stored.plan import Modality, TrainingRanges
from segnet.volumes.geometry import Floats, Geometry, as_floats

_ByClass = Sequence[Sequence[tuple[ClassStats, Geometry]]]


@dataclass(frozen=True)
class Intensities:
    """Of one channel."""

    scan: tuple[float, float]  # Percentiles 0.5 and 99.5, in the median scan.
    drawn: tuple[float, float]  # The range that holds those of every class, in most scans.
    by_class: tuple[tuple[float, float], ...] = ()  # Those of each class, in its median scan.
    zeros: float = 0.0  # The share of voxels that are exactly 0, in the median scan.
    darkest: float = 0.0  # The lowest median of any class, in any scan.
    usual_high: float = 0.0  # Percentile 99.5 of the brightest class, in its median scan.
    label_spread: float = 0.0  # The deviation of a class's log median among the scans; the least.
    high_ratio: float = 1.0  # Between the scans with the highest and the lowest percentile 99.5.
    bright_class: bool = False  # In some scan, a class lies in the brightest voxels.
    guess: Modality = "mr"  # What the values of most scans look like.
    dicom_modality: str | None = None  # The tag of all DICOM scans, if they agree.


@dataclass(frozen=True)
class Fingerprint:
    channels: dict[str, int]
    classes: dict[str, tuple[int, ...]]
    cases: int  # With labels.
    spacing_mm: tuple[float, ...]  # Median.
    extent_mm: tuple[float, ...]  # Median.
    foreground_mm: tuple[float, ...]  # The box round all that is drawn, in a large case.
    thinnest_mm: tuple[float, ...]  # The mean length of a path through the thinnest class.
    intensities: tuple[Intensities, ...]
    left_right_axis: int
    one_sided: bool  # Some class keeps to the patient's left or right.
    single_pieces: tuple[str, ...]  # The classes that are one connected piece in every case.
    solid: tuple[str, ...] = ()  # Those that have no cavity in any case.
    sparse: int = 0  # Those of the `cases` that have scribbles or single slices.
    finest_mm: float = math.inf  # Along every axis, a tenth of some class's paths are this short.
    thickest_mm: float = math.inf  # The mean path through the thickest class, where it is longest.
    volumes_mm3: dict[str, float] = field(default_factory=dict)  # The lower quartile, by class.
    thickness_known: bool = True  # If not, `thinnest_mm` leaves out classes with only strokes.
    mirrored: tuple[tuple[str, str], ...] = ()  # Classes that are each other's mirror images.
    rarest_share: float = 1.0  # Of the cases: those that hold the rarest class.
    size_spread: float = 0.0  # The deviation of a typical class's log length, among the cases.
    usual_foreground_mm: tuple[float, ...] = ()  # That box in the median case.
    largest_mm: tuple[float, ...] = ()  # The longest extent along each axis.
    largest_voxels: tuple[float, ...] = ()
    ranges: TrainingRanges | None = None
    unlabelled: int = 0  # Scans that are learnt from without labels.
    layers: tuple[tuple[str, ...], ...] = ()  # Of the label scheme, where classes overlap.


def fingerprint_of(dataset: Dataset, training: Sequence[str]) -> Fingerprint:
    """`training` names all that is learnt from, with labels or without."""
    scans, names = dataset.named(training), dataset.scheme.foreground_names
    cases = [case for case in scans if case.case.label_files]
    stats = [case.stats for case in scans]
    grids = [own.geometry for own in stats]
    drawn = [(case.structures(dataset.scheme), case.stats.geometry) for case in cases]
    by_name = {name: [(own[name], grid) for own, grid in drawn if name in own] for name in names}
    by_class = [group for group in by_name.values() if group]
    shapes = Shapes(cases, dataset.scheme)
    sideways = np.mean([np.abs(grid.axes[0]) for grid in grids], axis=0)
    is_one_sided, mirrored = one_sided(names, drawn), tuple(mirrored_pairs(names, drawn))
    return Fingerprint(
        channels=dataset.channels,
        classes=dict(dataset.scheme.values),
        layers=dataset.scheme.layers,
        cases=len(cases),
        sparse=sum(case.is_sparse for case in cases),
        unlabelled=len(scans) - len(cases),
        spacing_mm=_median([grid.acquired_mm for grid in grids]),
        extent_mm=_median([grid.extent_mm for grid in grids]),
        largest_mm=as_floats(np.max([grid.extent_mm for grid in grids], axis=0)),
        largest_voxels=as_floats(np.max([grid.size for grid in grids], axis=0)),
        foreground_mm=shapes.foreground_mm(90),
        usual_foreground_mm=shapes.foreground_mm(50),
        thinnest_mm=shapes.thinnest_mm,
        finest_mm=shapes.finest_mm,
        thickest_mm=shapes.thickest_mm,
        volumes_mm3=shapes.volumes_mm3,
        thickness_known=shapes.thickness_known,
        intensities=tuple(_intensities(stats, by_class, dataset.channels)),
        left_right_axis=int(np.argmax(sideways)),
        one_sided=is_one_sided,
        mirrored=mirrored,
        single_pieces=shapes.single_pieces,
        solid=shapes.solid,
        rarest_share=min(map(len, by_class)) / len(cases),
        size_spread=shapes.size_spread,
        ranges=_ranges(stats, dataset.channels, is_one_sided or bool(mirrored)),
    )


def _intensities(
    stats: Sequence[CaseStats], by_class: _ByClass, channels: Mapping[str, int]
) -> Iterator[Intensities]:
    files = [file for file, count in enumerate(channels.values()) for _ in range(count)]
    for number, file in enumerate(files):
        scans = np.array([own.intensities[number] for own in stats])
        low, high = np.median(scans, axis=0)
        # Class by class, so that no large one outvotes a small one.
        drawn = [np.array([own.intensities[number] for own, _ in group]) for group in by_class]
        medians = [[own.medians[number] for own, _ in group] for group in by_class]
        highs, tags = scans[scans[:, 1] > 0, 1], _tags(stats, file)
        yield Intensities(
            scan=(float(low), float(high)),
            drawn=(
                min(float(np.percentile(own[:, 0], 10)) for own in drawn),
                max(float(np.percentile(own[:, 1], 90)) for own in drawn),
            ),
            by_class=tuple((float(a), float(b)) for a, b in (np.median(d, axis=0) for d in drawn)),
            zeros=float(np.median([own.zeros[number] for own in stats])),
            darkest=min(map(min, medians)),
            label_spread=min(float(np.std(np.log(np.maximum(own, 1e-6)))) for own in medians),
            usual_high=max(float(np.median(own[:, 1])) for own in drawn),
            high_ratio=float(highs.max() / highs.min()) if len(highs) else 1.0,
            bright_class=any(own.bright[number] for group in by_class for own, _ in group),
            guess=Counter(own.guesses[number] for own in stats).most_common(1)[0][0],
            dicom_modality=tags[0] if len(tags) == 1 else None,
        )


def _tags(stats: Sequence[CaseStats], file: int) -> tuple[str, ...]:
    return tuple(sorted({tag for own in stats if (tag := own.modalities[file])}))


def _ranges(
    stats: Sequence[CaseStats], channels: Mapping[str, int], is_sided: bool
) -> TrainingRanges:
    def ranges(rows: object) -> list[tuple[float, float]]:
        columns = np.array(rows).T  # Rounded, so that no figure is one patient's own.
        return [(float(f"{own.min():.2g}"), float(f"{own.max():.2g}")) for own in columns]

    intensities = np.array([own.intensities for own in stats])
    return TrainingRanges(
        spacing_mm=tuple(ranges([own.geometry.acquired_mm for own in stats])),
        extent_mm=tuple(ranges([own.geometry.extent_mm for own in stats])),
        lows=tuple(ranges(intensities[..., 0])),
        highs=tuple(ranges(intensities[..., 1])),
        modalities=(),  # The planner decides them.
        dicom_modalities={name: _tags(stats, file) for file, name in enumerate(channels)},
        spacing_known=any(own.geometry.spacing_known for own in stats),
        needs_orientation=is_sided and all(own.geometry.orientation_known for own in stats),
    )


def _median(triples: Sequence[Sequence[float] | Floats]) -> tuple[float, ...]:
    return as_floats(np.median(np.array(triples), axis=0))
