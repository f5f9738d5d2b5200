"""Label maps whose classes are swapped, or which are mirrored against their scans."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from segnet.data.class_stats import ClassStats
from segnet.data.dataset import CheckedCase, Dataset
from segnet.data.edges import MIRRORINGS
from segnet.errors import UserError
from segnet.volumes.geometry import Floats

Finding = tuple[str, UserError]  # With its case's name.

_LEAST_AGREEING = 3
_GAP = 6  # In median deviations: how far a swapped case lies from the usual.
_LEAST_RATIO = 2  # Of two classes' sizes, for it to tell them apart.
# By how much a mirrored label map fits the scan's edges better: in most cases, or in one alone.
# Sound prostate labels, whose edges are weak, reach 1.25 in one case of seven, and at most 1.9.
_FITS_BETTER, _FITS_FAR_BETTER = 1.25, 3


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


def swapped_labels(dataset: Dataset) -> Iterator[Finding]:
    """Swapping two classes reverses how they differ: in place, in size and in brightness."""
    cases, names = dataset.cases, dataset.scheme.foreground_names
    drawn = [case.structures(dataset.scheme) for case in cases]
    measures = {name: _Measures.of(cases, [own.get(name) for own in drawn]) for name in names}
    # A class that was drawn in only some cases would move the measure from case to case.
    patchy = {name for case in cases for name in case.not_drawn}
    places = np.array([own.place_mm for own in measures.values()])
    places[[name in patchy for name in names]] = np.nan
    # How far each lies from the other classes, which holds however a scan is turned.
    apart = {
        name: np.nansum(np.linalg.norm(places - own.place_mm, axis=2), axis=0)[:, None]
        for name, own in measures.items()
    }
    voxel_mm = float(np.median([min(case.stats.geometry.spacing_mm) for case in cases]))
    is_whole = np.array([[not case.is_sparse] for case in cases])  # A stroke's size says nothing.
    remedy = "correct the label maps' values, or the left and right in their headers."
    for (one, a), (other, b) in itertools.combinations(measures.items(), 2):
        differences = [
            (a.place_mm - b.place_mm, 2 * voxel_mm),
            (apart[one] - apart[other], 2 * voxel_mm),
            ((a.log_voxels - b.log_voxels) * is_whole, np.log(_LEAST_RATIO)),
            (a.brightness - b.brightness, 0.1),
        ]
        for number in _reversed_cases(differences):
            what = f"the classes {one} and {other} are swapped, compared with the other cases"
            yield cases[number].name, UserError(what, remedy=remedy)
    if dataset.scheme.ignored is None:  # Or the background need not be drawn whole.
        values = dataset.scheme.values[dataset.scheme.background_name]
        rest = np.log([[1 + sum(case.stats.counts.get(v, 0) for v in values)] for case in cases])
        for name, own in measures.items():
            for number in _reversed_cases([(own.log_voxels - rest, np.log(_LEAST_RATIO))]):
                what = f"class {name} and the background are swapped, compared with the other cases"
                yield cases[number].name, UserError(what, remedy=remedy)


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


def mirrored_labels(cases: Sequence[CheckedCase]) -> Iterator[Finding]:
    """Where headers are not trusted, only the voxels can show that two files run opposite ways."""
    measured = [case for case in cases if any(case.stats.edge_strengths)]
    if not measured:
        return
    strengths = np.array([case.stats.edge_strengths for case in measured])
    better = strengths > _FITS_BETTER * strengths[:, :1]
    in_most = better.sum(axis=0) >= max(_LEAST_AGREEING, 0.6 * len(measured))
    wrong = (better & in_most) | (strengths > _FITS_FAR_BETTER * strengths[:, :1])
    for number in np.flatnonzero(wrong.any(axis=1)):
        axes = " and ".join(MIRRORINGS[strengths[number].argmax()])
        yield (
            measured[number].name,
            UserError(
                f"its label map fits the scan's edges better when mirrored along {axes}",
                remedy="data.trust_headers: false pairs voxels in their stored order. Export the "
                "label maps in their scans' order.",
            ),
        )
