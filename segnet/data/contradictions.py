"""A few cases that contradict the rest: in spacing, in their kind of values, or in their labels.

Each rule asks for a clear majority and a wide gap, since anatomy and scanners vary a lot.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from segnet.config.schema import Data
from segnet.data.class_stats import ClassStats
from segnet.data.dataset import CheckedCase, Dataset
from segnet.errors import UserError
from segnet.text import format_shape, join_some
from segnet.volumes.geometry import Floats

Finding = tuple[str, UserError]  # With its case's name.

# Hounsfield units, of percentiles 0.5 and 99.5. Any CT with fat, air or noise has negative values.
_AIR, _FAT, _NO_NEGATIVES, _NO_TISSUE, _DENSEST = -800, -50, -20, -300, 8000
_OFFSET = (800, 1250)  # Scanners store Hounsfield units plus 1000 or 1024.
_OTHER_UNIT = 100  # Bq/ml are some thousand times SUV, and no uptake varies so much.
_LEAST_AGREEING = 3
_GAP = 6  # In median deviations: how far a swapped case lies from the usual.
_LEAST_RATIO = 2  # Of two classes' sizes, for it to tell them apart.


def contradictions(dataset: Dataset, data: Data) -> list[Finding]:
    found = [] if data.spacing_mm == "file" else list(_far_spacings(dataset.cases))
    first = 0
    for file, (name, count) in enumerate(dataset.channels.items()):
        said = data.modality.get(name) if isinstance(data.modality, dict) else data.modality
        if count == 1 and said not in ("mr", "colour"):  # These need no common unit.
            found += _unlike_channels(dataset, name, file, first, said)
        first += count
    return [*found, *_swapped_labels(dataset), *_shared_labels(dataset.cases)]


def _far_spacings(cases: Sequence[CheckedCase]) -> Iterator[Finding]:
    """Thick slices are no mistake. A wrong spacing also puts the field of view as far off."""
    grids = [case.stats.geometry for case in cases]
    spacings, extents = np.array([(g.spacing_mm, g.extent_mm) for g in grids]).swapaxes(0, 1)
    usual, usual_extent = np.quantile([spacings, extents], 0.5, axis=1, method="lower")
    has_depth = np.array([grid.size for grid in grids]) > 1
    has_depth &= has_depth.mean(axis=0) >= 0.5
    alone = np.where(has_depth, np.log(spacings / usual), 0)
    both = np.minimum(np.abs(alone), np.sign(alone) * np.log(extents / usual_extent))
    # The factors by which the second-worst and the worst axis may be off.
    far = (np.sort(both)[:, 1:] >= np.log([4, 6])) | (
        np.sort(abs(alone))[:, 1:] >= np.log([10, 20])
    )
    for number in np.flatnonzero(far.any(axis=1)):
        own, others = format_shape(spacings[number]), format_shape(usual)
        yield _finding(
            cases[number],
            f"has voxels of {own} mm, where the others have about {others}",
            "correct the spacing or its unit in the header.",
        )


def _unlike_channels(
    dataset: Dataset, name: str, file: int, channel: int, said: str | None
) -> Iterator[Finding]:
    """`said` is the user's data.modality."""
    cases = dataset.cases
    tags = [case.stats.modalities[file] for case in cases]
    kinds: Counter[str | None] = Counter(
        tag for tag in tags if tag in ("CT", "MR", "PT", "NM", "US")
    )
    tagged, count = kinds.most_common(1)[0] if kinds else (None, 0)
    kind = said or (tagged and tagged.lower())
    lows, highs = spans = np.array([case.stats.intensities[channel] for case in cases]).T
    low, high = np.quantile(spans, 0.5, axis=1, method="lower")
    if kind in (None, "ct"):
        wrong, unit = _not_hounsfield(dataset, channel, kind == "ct"), "Hounsfield units"
    else:
        has_unit = bool(said or tagged == "PT") and high > 0
        wrong = has_unit & ((highs > high * _OTHER_UNIT) | (highs < high / _OTHER_UNIT))
        unit = "the others' unit"
    remedy = "or set data.modality: mr to scale each scan on its own."
    for number, case in enumerate(cases):
        if tags[number] in kinds and kinds[tags[number]] < count:
            what = f"'{name}' is {tags[number]} by its DICOM tag, where the others are {tagged}"
            yield _finding(case, what, f"pick the right series with data.series, {remedy}")
        elif wrong[number]:
            yield _finding(
                case,
                f"'{name}' is not in {unit}: it spans {lows[number]:.4g} to {highs[number]:.4g}, "
                f"the others about {low:.4g} to {high:.4g}",
                f"export these scans in {unit}, {remedy}",
            )


def _not_hounsfield(dataset: Dataset, channel: int, is_ct: bool) -> NDArray[np.bool_]:
    """None is, unless the channel is known to be CT, or most of its scans look like it."""
    lows, highs = np.array([case.stats.intensities[channel] for case in dataset.cases]).T
    has_air = np.mean((lows <= _AIR) & (highs <= _DENSEST)) >= 0.5 and _one_scale(lows)
    wrong = np.zeros(len(lows), bool)
    if has_air:
        wrong |= (lows > _NO_NEGATIVES) | (highs < _NO_TISSUE) | (highs > _DENSEST)
    if is_ct or has_air or (np.mean(lows <= _FAT) >= 0.5 and _one_scale(highs)):
        wrong |= _with_offset(dataset, channel, highs)
    return wrong


def _one_scale(values: Floats) -> bool:
    """Half of the scans agree closely, as MR's arbitrary units do not."""
    middle = np.quantile(values, 0.5, method="lower")
    near_air = (values <= _AIR) & (values >= -1100)  # Some scanners pad with -2048 or -3024.
    alike = np.abs(values - middle) <= 0.1 * abs(middle)
    return bool(np.mean(alike | near_air | np.isin(values, (-2048, -3024))) >= 0.5)


def _with_offset(dataset: Dataset, channel: int, highs: Floats) -> NDArray[np.bool_]:
    """All that is drawn, and the brightest voxels too, lie about 1000 above the usual."""
    least, most = np.full(len(highs), np.nan), np.full(len(highs), np.nan)
    drawn = [case.structures(dataset.scheme) for case in dataset.cases]
    for name in dataset.scheme.foreground_names:
        values = np.array([d[name].intensities[channel][0] if name in d else np.nan for d in drawn])
        if not np.isnan(values).all():
            shifts = values - np.nanquantile(values, 0.5, method="lower")
            least, most = np.fmin(least, shifts), np.fmax(most, shifts)
    brighter = highs - np.quantile(highs, 0.5, method="lower") > _OFFSET[0] / 2
    return np.asarray((least > _OFFSET[0]) & (most < _OFFSET[1]) & brighter)


@dataclass(frozen=True)
class _Measures:
    """Of one class, with a row for each case; NaN where the case lacks it."""

    place_mm: Floats
    log_voxels: Floats
    brightness: Floats  # For each channel, as a share of the scan's range.

    @classmethod
    def of(cls, cases: Sequence[CheckedCase], found: Sequence[ClassStats | None]) -> "_Measures":
        rows = np.full((len(cases), 4 + len(cases[0].stats.intensities)), np.nan)
        for row, case, own in zip(rows, cases, found, strict=True):
            if own:
                row[:3] = case.stats.geometry.affine[:3, :3] @ np.add(own.first, own.last) / 2
                row[3] = np.log(own.voxels)
                ranges = np.maximum(np.ptp(case.stats.intensities, axis=1), 1e-9)
                row[4:] = np.mean(own.intensities, axis=1) / ranges
        return cls(rows[:, :3], rows[:, 3:4], rows[:, 4:])


def _swapped_labels(dataset: Dataset) -> Iterator[Finding]:
    """Swapping two classes reverses how they differ: in place, in size and in brightness."""
    cases, names = dataset.cases, dataset.scheme.foreground_names
    drawn = [case.structures(dataset.scheme) for case in cases]
    measures = {name: _Measures.of(cases, [own.get(name) for own in drawn]) for name in names}
    places = np.array([own.place_mm for own in measures.values()])
    # How far each lies from the other classes, which holds however a scan is turned.
    apart = {
        name: np.nansum(np.linalg.norm(places - own.place_mm, axis=2), axis=0)[:, None]
        for name, own in measures.items()
    }
    voxel_mm = float(np.median([min(case.stats.geometry.spacing_mm) for case in cases]))
    remedy = "correct the label maps' values, or the left and right in their headers."
    for (one, a), (other, b) in itertools.combinations(measures.items(), 2):
        differences = [
            (a.place_mm - b.place_mm, 2 * voxel_mm),
            (apart[one] - apart[other], 2 * voxel_mm),
            (a.log_voxels - b.log_voxels, np.log(_LEAST_RATIO)),
            (a.brightness - b.brightness, 0.1),
        ]
        for number in _reversed_cases(differences):
            what = f"the classes {one} and {other} are swapped, compared with the other cases"
            yield _finding(cases[number], what, remedy)
    if dataset.scheme.ignored is None:  # Or the background need not be drawn whole.
        values = dataset.scheme.values[dataset.scheme.background_name]
        rest = np.log([[1 + sum(case.stats.counts.get(v, 0) for v in values)] for case in cases])
        for name, own in measures.items():
            for number in _reversed_cases([(own.log_voxels - rest, np.log(_LEAST_RATIO))]):
                what = f"class {name} and the background are swapped, compared with the other cases"
                yield _finding(cases[number], what, remedy)


def _reversed_cases(differences: Sequence[tuple[Floats, float]]) -> list[int]:
    """Those in which some difference is the reverse of the usual one, and none is as usual.

    Each difference has a row for each case, and comes with the least size at which it counts.
    """
    present = np.flatnonzero(~np.isnan(differences[0][0][:, 0]))
    if len(present) <= _LEAST_AGREEING:
        return []
    reverse, as_usual = np.zeros((2, len(present)), bool)
    for all_rows, least in differences:
        rows = all_rows[present]
        usual = np.median(rows, axis=0)
        if (size := np.linalg.norm(usual)) < least:
            continue
        off, off_if_swapped = np.linalg.norm([rows - usual, rows + usual], axis=2)
        agrees, opposes = off < size / 2, off_if_swapped < size / 2
        if agrees.sum() >= max(_LEAST_AGREEING, 0.6 * len(rows)):
            as_usual |= rows @ usual > size**2 / 2
            if np.mean(agrees | opposes) >= 0.9:
                reverse |= opposes & (off > _GAP * np.median(off))
    return [int(number) for number in present[reverse & ~as_usual]]


def _shared_labels(cases: Sequence[CheckedCase]) -> Iterator[Finding]:
    """It is meant for one patient's registered scans, and is otherwise a row that was copied."""
    sharing: dict[object, list[CheckedCase]] = {}
    for case in cases:
        sharing.setdefault(tuple(case.case.label_files), []).append(case)
    for first, *rest in sharing.values():
        for case in rest:
            if not case.case.patient or case.case.patient != first.case.patient:
                yield _finding(
                    case,
                    f"has the label map of {first.name}  {join_some(case.case.label_files, 1)}",
                    "correct the path, or give both rows one patient in a column 'patient'.",
                )


def _finding(case: CheckedCase, what: str, remedy: str) -> Finding:
    return case.name, UserError(what, remedy=remedy)
