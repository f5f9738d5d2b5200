"""The data in a few lines: sizes, spacings, classes, and the cases that stand out."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from segnet.data.dataset import Dataset
from segnet.stored.plan import channel_names
from segnet.text import format_shape, join_some, plural
from segnet.volumes.geometry import Floats

_LEAST_CASES = 4  # With fewer, nothing is usual.
_MOST_CHANNELS = 8
_FAR = 4.0  # In robust standard deviations of the logarithm.


@dataclass(frozen=True)
class Overview:
    lines: list[str]
    outliers: list[str]

    def __str__(self) -> str:
        heading = "Outliers, worth a look:" if self.outliers else "No case stands out."
        return "\n".join([*self.lines, heading, *(f"  {line}" for line in self.outliers)])


def overview(dataset: Dataset) -> Overview:
    names = [case.name for case in dataset.cases]
    rows, outliers = {"": "median (least to most)"}, []
    for measure in (*_grids(dataset), *_intensities(dataset), *_classes(dataset)):
        rows[measure.heading] = measure.spread
        if found := _outliers(dict(zip(names, measure.values, strict=True)), measure):
            outliers.append(f"{measure.name}: {found}")
    lines = list(_table(rows))
    if empty := [case.name for case in dataset.cases if not case.structures(dataset.scheme)]:
        lines.append(f"Nothing is drawn in: {join_some(empty, 20)}")
    if (value := dataset.scheme.ignored) is not None:
        ignored = sum(case.stats.counts.get(value, 0) for case in dataset.cases)
        voxels = sum(math.prod(case.stats.geometry.size) for case in dataset.cases)
        lines.append(f"Ignored: {ignored / voxels:.0%} of the voxels")
    return Overview(lines, outliers)


@dataclass(frozen=True)
class _Measure:
    heading: str  # Of its row in the table.
    spread: str
    name: str  # Among the outliers.
    values: Floats  # One for each case.
    unit: str
    factor: float  # The least by which an outlier differs from the median.


def _grids(dataset: Dataset) -> Iterator[_Measure]:
    """Sizes that were only assumed are given in no millimetres."""
    grids = [case.stats.geometry for case in dataset.cases]
    axes = 2 if all(grid.size[2] == 1 for grid in grids) else 3
    sizes = np.array([grid.size[:axes] for grid in grids], float)
    known = np.array([grid.spacing_known for grid in grids])
    spacings = np.where(known[:, None], [grid.spacing_mm[:axes] for grid in grids], np.nan)
    if not known.any():
        yield _Measure("Size, voxels", _spread(sizes), "size", sizes.max(axis=1), "voxels", 2)
        yield _Measure("Spacing", "not in the files", "spacing", spacings[:, 0], "", 2)
        return
    extents, sides = (sizes * spacings).max(axis=1), spacings.prod(axis=1) ** (1 / axes)
    spread = _spread(spacings[known])
    if not known.all():
        spread += f"; unknown in {plural(int((~known).sum()), 'case')}"
    yield _Measure("Size, voxels", _spread(sizes), "field of view", extents, "mm", 2)
    yield _Measure("Spacing, mm", spread, "spacing", sides, "mm", 2)


def _intensities(dataset: Dataset) -> Iterator[_Measure]:
    for number, name in enumerate(channel_names(dataset.channels)[:_MOST_CHANNELS]):
        low, high = np.array([case.stats.intensities[number] for case in dataset.cases]).T
        spread = _spread(high[:, None])
        yield _Measure(f"Bright voxels, {name}", spread, f"range of {name}", high - low, "", 10)


def _classes(dataset: Dataset) -> Iterator[_Measure]:
    grids = [case.stats.geometry for case in dataset.cases]
    if all(grid.size[2] == 1 for grid in grids):
        unit, scale = "pixels", [1.0] * len(grids)
    elif all(grid.spacing_known for grid in grids):
        unit, scale = "ml", [grid.voxel_mm3 / 1000 for grid in grids]
    else:
        unit, scale = "voxels", [1.0] * len(grids)
    drawn = [case.structures(dataset.scheme) for case in dataset.cases]
    is_sparse = np.array([case.is_sparse for case in dataset.cases])
    for name in dataset.scheme.foreground_names:
        volumes = np.array([own[name].voxels if name in own else np.nan for own in drawn]) * scale
        in_part = int((volumes[is_sparse] > 0).sum())
        volumes[is_sparse] = np.nan
        present = volumes[volumes > 0]
        spread = f"in {plural(present.size, 'case')}"
        if present.size:
            spread = f"{_spread(present[:, None])}, {spread}"
        if in_part:
            spread = f"{spread}; " if present.size else ""
            spread += f"drawn in part in {plural(in_part, 'case')}"
        yield _Measure(
            f"Class {name}, {unit}", spread, f"volume of class {name}", volumes, unit, 2.5
        )


def _spread(rows: ArrayLike) -> str:
    least, median, most = (
        format_shape(row) for row in np.percentile(np.array(rows), (0, 50, 100), axis=0)
    )
    return median if least == most else f"{median} ({least} to {most})"


def _table(rows: Mapping[str, str]) -> Iterator[str]:
    width = max(map(len, rows))
    return (f"  {name:{width}}  {text}" for name, text in rows.items())


def _outliers(values: Mapping[str, float], measure: _Measure) -> str:
    """Those that are both far out for these data, and a factor or more from the median."""
    logs = {name: np.log(value) for name, value in values.items() if value > 0}
    if len(logs) < _LEAST_CASES:
        return ""
    median = np.median(list(logs.values()))
    away = {name: abs(value - median) for name, value in logs.items()}
    limit = max(_FAR * 1.4826 * np.median(list(away.values())), np.log(measure.factor))
    far = sorted((name for name in away if away[name] > limit), key=lambda name: -away[name])
    shown = join_some((f"{name} ({values[name]:.3g})" for name in far), 5)
    return f"{shown}; usually {np.exp(median):.3g} {measure.unit}".strip() if far else ""
