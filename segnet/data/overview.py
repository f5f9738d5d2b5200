"""The data in a few lines: sizes, spacings, classes, and the cases that stand out."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from segnet.data.dataset import Dataset
from segnet.text import format_shape, join_some, plural

_LEAST_CASES = 4  # With fewer, nothing is usual.
_FAR = 4.0  # In robust standard deviations of the logarithm.


@dataclass(frozen=True)
class Overview:
    lines: list[str]
    outliers: list[str]

    def __str__(self) -> str:
        heading = "Outliers, worth a look:" if self.outliers else "No case stands out."
        return "\n".join([*self.lines, heading, *(f"  {line}" for line in self.outliers)])


def overview(dataset: Dataset) -> Overview:
    cases, names = dataset.cases, [case.name for case in dataset.cases]
    grids = [case.stats.geometry for case in cases]
    planar = all(grid.size[2] == 1 for grid in grids)
    sizes, spacings, extents = (
        np.array([getattr(grid, part) for grid in grids])[:, : 2 if planar else 3]
        for part in ("size", "spacing_mm", "extent_mm")
    )
    rows = {"Size, voxels": _spread(sizes), "Spacing, mm": _spread(spacings)}
    odd = {"spacing": (np.prod(spacings, axis=1) ** (1 / spacings.shape[1]), "mm", 2.0)}
    odd["field of view"] = (extents.max(axis=1), "mm", 2.0)
    channels = [name for name, count in dataset.channels.items() for _ in range(count)]
    for number, name in enumerate(channels[:8]):
        low, high = np.array([case.stats.intensities[number] for case in cases]).T
        if channels.count(name) > 1:
            name += f" {number + 1}"
        rows[f"Bright voxels, {name}"] = _spread(high[:, None])
        odd[f"range of {name}"] = (high - low, "", 10.0)
    unit, scale = (
        ("pixels", [1] * len(grids)) if planar else ("ml", [g.voxel_mm3 / 1e3 for g in grids])
    )
    drawn = [case.structures(dataset.scheme) for case in cases]
    for name in dataset.scheme.foreground_names:
        volumes = np.array([own[name].voxels if name in own else np.nan for own in drawn]) * scale
        present = volumes[volumes > 0]
        spread = f"{_spread(present[:, None])}, " if present.size else ""
        rows[f"Class {name}, {unit}"] = f"{spread}in {plural(present.size, 'case')}"
        odd[f"volume of class {name}"] = (volumes, unit, 2.5)
    lines = list(_table({"": "median (least to most)"} | rows))
    if empty := [name for name, own in zip(names, drawn, strict=True) if not own]:
        lines.append(f"Nothing is drawn in: {join_some(empty, 20)}")
    if dataset.scheme.ignored is not None:
        ignored = sum(case.stats.counts.get(dataset.scheme.ignored, 0) for case in cases)
        lines.append(f"Ignored: {ignored / sizes.prod(axis=1).sum():.0%} of the voxels")
    outliers = [
        f"{what}: {found}"
        for what, (values, unit, factor) in odd.items()
        if (found := _outliers(dict(zip(names, values, strict=True)), unit, factor))
    ]
    return Overview(lines, outliers)


def _spread(rows: ArrayLike) -> str:
    least, median, most = (
        format_shape(row) for row in np.percentile(np.array(rows), (0, 50, 100), axis=0)
    )
    return median if least == most else f"{median} ({least} to {most})"


def _table(rows: Mapping[str, str]) -> Iterator[str]:
    width = max(map(len, rows))
    return (f"  {name:{width}}  {text}" for name, text in rows.items())


def _outliers(values: Mapping[str, float], unit: str, factor: float) -> str:
    """Those that are both far out for these data, and a factor or more from the median."""
    logs = {name: np.log(value) for name, value in values.items() if value > 0}
    if len(logs) < _LEAST_CASES:
        return ""
    median = np.median(list(logs.values()))
    away = {name: abs(value - median) for name, value in logs.items()}
    limit = max(_FAR * 1.4826 * np.median(list(away.values())), np.log(factor))
    far = sorted((name for name in away if away[name] > limit), key=lambda name: -away[name])
    shown = join_some((f"{name} ({values[name]:.3g})" for name in far), 5)
    return f"{shown}; usually {np.exp(median):.3g} {unit}".strip() if far else ""
