"""A few cases that contradict the rest: in spacing, in their kind of values, or in their labels.

Each rule asks for a clear majority and a wide gap, since anatomy and scanners vary a lot.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from segnet.config.schema import Data
from segnet.data.dataset import CheckedCase, Dataset
from segnet.data.swaps import Finding, mirrored_labels, swapped_labels
from segnet.errors import UserError
from segnet.text import format_shape, join_some
from segnet.volumes.geometry import Floats

# Hounsfield units, of percentiles 0.5 and 99.5. Any CT with fat, air or noise has negative values.
_AIR, _NO_NEGATIVES, _NO_TISSUE, _DENSEST = -800, -20, -300, 8000
_OFFSET = (800, 1250)  # Scanners store Hounsfield units plus 1000 or 1024.
_OTHER_UNIT = 100  # Bq/ml are some thousand times SUV, and no uptake varies so much.


def contradictions(dataset: Dataset, data: Data) -> list[Finding]:
    found = [] if data.spacing_mm == "file" else list(_far_spacings(dataset.pool))
    first = 0
    for file, (name, count) in enumerate(dataset.channels.items()):
        said = data.modality.get(name) if isinstance(data.modality, dict) else data.modality
        if count == 1 and said not in ("mr", "colour"):  # These need no common unit.
            found += _unlike_channels(dataset, name, file, first, said)
        first += count
    found += [*swapped_labels(dataset), *mirrored_labels(dataset.cases)]
    return [*found, *_no_scans(dataset.pool), *_shared_labels(dataset.cases)]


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
    # Among measured spacings, one that was only assumed is wrong unless it happens to fit.
    assumed = np.array([not grid.spacing_known for grid in grids])
    assumed &= (assumed.mean() < 0.5) & (abs(alone).max(axis=1) > np.log(1.5))
    for number in np.flatnonzero(far.any(axis=1) | assumed).tolist():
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
    cases = dataset.pool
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
    """None is, unless the channel is known to be CT, or half of its scans look like it."""
    lows, highs = np.array([case.stats.intensities[channel] for case in dataset.pool]).T
    guesses = np.array([case.stats.guesses[channel] for case in dataset.pool])
    if not is_ct and np.mean(guesses == "ct") < 0.5:
        return np.zeros(len(lows), bool)
    has_air = np.mean(lows <= _AIR) >= 0.5
    beyond = (lows > _NO_NEGATIVES) | (highs < _NO_TISSUE) | (highs > _DENSEST)
    return np.asarray(
        (has_air & beyond & (guesses != "ct")) | _with_offset(dataset, channel, highs)
    )


def _with_offset(dataset: Dataset, channel: int, highs: Floats) -> NDArray[np.bool_]:
    """All that is drawn, and the brightest voxels too, lie about 1000 from the usual."""
    least, most = np.full(len(highs), np.nan), np.full(len(highs), np.nan)
    drawn = [case.structures(dataset.scheme) for case in dataset.pool]
    for name in dataset.scheme.foreground_names:
        values = np.array([d[name].intensities[channel][0] if name in d else np.nan for d in drawn])
        if not np.isnan(values).all():
            shifts = np.abs(values - np.nanquantile(values, 0.5, method="lower"))
            least, most = np.fmin(least, shifts), np.fmax(most, shifts)
    moved = np.abs(highs - np.quantile(highs, 0.5, method="lower")) > _OFFSET[0] / 2
    return np.asarray((least > _OFFSET[0]) & (most < _OFFSET[1]) & moved)


def _no_scans(cases: Sequence[CheckedCase]) -> Iterator[Finding]:
    are_few = sum(case.stats.looks_like_labels for case in cases) < len(cases) / 2
    for case in cases:
        if case.stats.repeats_labels:
            what = "one of its channels is its label map, which would give the answer away"
            yield _finding(case, what, "take that channel out of data.images or of the list.")
        elif case.stats.looks_like_labels and are_few:
            what = f"its scan is blank, or a mask  {join_some(case.case.images.values(), 1)}"
            yield _finding(case, what, "put the scan in its place.")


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
