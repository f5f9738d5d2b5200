"""Sorting and checking the slices of one volume, and finding their grid, which ITK does not."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from segnet.errors import UserError
from segnet.io.dicom_headers import Slice
from segnet.io.raw import check_size
from segnet.text import format_shape
from segnet.volumes.geometry import Floats, Geometry, as_floats
from segnet.volumes.slices import UNEVEN, stack_grid

SAME_PLACE_MM = 1e-3
_WIDEST_RATIO = 12  # Of two gaps in one stack. Slices of 0.625 and 5 mm differ by 8.


def heights_mm(slices: Sequence[Slice]) -> Floats:
    """Along the normal of the first."""
    heights: Floats = _positions(slices) @ np.cross(slices[0].axes[:3], slices[0].axes[3:])
    return heights


def are_alike(slices: Sequence[Slice], model: Slice) -> NDArray[np.bool_]:
    """Which have the size, spacing and direction of the `model`, and a position if it has one."""
    shapes = np.array(
        [(*s.size, *s.spacing_mm[:2], *s.axes, s.position_mm is None) for s in (model, *slices)]
    )
    return np.asarray((np.abs(shapes[1:] - shapes[0]) <= 1e-3).all(axis=1))


def stack(path: Path, slices: Sequence[Slice]) -> tuple[list[Slice], Geometry]:
    """The slices from bottom to top, and their grid."""
    first = slices[0]
    check_size(path, (*first.size, len(slices)))
    placed = all(one.position_mm is not None for one in slices)
    if not placed and any(one.instance is not first.instance for one in slices):
        raise UserError(
            f"{path} has slices with no ImagePositionPatient, so their order is unknown",
            remedy="export the series again with its geometry, or as one NIfTI file. If each file "
            "is a scan of its own, name the files.",
        )
    if not (alike := are_alike(slices, first)).all():
        other = slices[int(alike.argmin())]
        raise _no_volume(path, "differ in size, spacing or direction", first, other)
    slices = [slices[n] for n in np.argsort(heights_mm(slices), kind="stable")]
    axes = np.column_stack([*first.axes.reshape(2, 3), np.cross(*first.axes.reshape(2, 3))])
    thick = placed if len(slices) > 1 else first.has_thickness
    planar = len(slices) == 1 and not (thick or first.has_axes or placed)  # Such as an X-ray.
    known = all(one.has_spacing for one in slices) and (thick or planar)
    where = as_floats(first.spacing_mm), as_floats(_positions(slices[:1])), as_floats(axes)
    grid = Geometry((*first.size, len(slices)), *where, planar, known)
    if len(slices) == 1:
        return slices, grid
    if not placed:
        return slices, replace(grid, spacing_mm=(*grid.spacing_mm[:2], 1.0))
    _check_gaps(path, slices)
    if (whole := stack_grid(grid, _positions(slices))) is None:
        raise UserError(
            f"{path} is no single volume: its slices do not lie along one line, as they would "
            "with a gantry tilt",
            remedy="keep only one volume's files in the folder, or split it with dcm2niix.",
        )
    check_size(path, whole.size)
    return slices, whole


def _check_gaps(path: Path, slices: Sequence[Slice]) -> None:
    heights = heights_mm(slices)
    gaps = np.diff(heights)
    if gaps.min() < max(SAME_PLACE_MM, np.median(gaps) / _WIDEST_RATIO):
        at = int(gaps.argmin())
        finding = "lie at one place, but are no echoes or phases of a whole volume"
        raise _no_volume(path, finding, *slices[at : at + 2])
    even = np.linspace(heights[0], heights[-1], len(heights))
    if np.abs(heights - even).max() <= UNEVEN * gaps.mean():
        return
    thickness = np.array([one.spacing_mm[2] for one in slices]).round(2)
    due = _due_by_thickness(gaps, thickness) if np.ptp(thickness) else _due_by_runs(gaps, slices)
    if (misfit := np.abs(gaps / due - 1)).max() > 2 * UNEVEN:
        at = int(misfit.argmax())
        raise UserError(
            f"{path} has a missing slice, or uneven spacing: {slices[at].file.name} and "
            f"{slices[at + 1].file.name} are {gaps[at]:.4g} mm apart, and others {due[at]:.4g} mm",
            remedy="export the whole series again.",
        )


def _due_by_thickness(gaps: Floats, thickness: Floats) -> Floats:
    """What each gap should be. Slices of one thickness lie evenly; blocks may overlap a little."""
    usual = thickness.copy()
    for own in np.unique(thickness):
        # One or two gaps may be those of missing slices.
        if len(inside := gaps[(thickness[:-1] == own) & (thickness[1:] == own)]):
            usual[thickness == own] = _usual(inside if len(inside) > 2 else np.append(inside, own))
    joins = np.minimum(gaps, np.maximum(usual[:-1], usual[1:]))
    return np.where(thickness[:-1] == thickness[1:], usual[1:], joins)


def _due_by_runs(gaps: Floats, slices: Sequence[Slice]) -> Floats:
    """As above, where the thickness tells nothing.

    A run of wider gaps is meant if lost slices could not leave it, or its slices are numbered
    without a break. A lone gap is meant only between two unlike runs.
    """
    changes = np.cumsum([0, *(np.abs(np.diff(gaps)) > UNEVEN * gaps[1:])])
    runs = [list(own) for _, own in groupby(range(len(gaps)), changes.__getitem__)]
    finest = min((gaps[run].mean() for run in runs if len(run) > 1), default=_usual(gaps))
    unbroken = np.abs(np.diff(np.array([one.number for one in slices], np.float64))) == 1
    due = np.full(len(gaps), finest)
    for run in (run for run in runs if len(run) > 1):
        ratio = gaps[run].mean() / finest
        if abs(ratio - round(ratio)) > UNEVEN or unbroken[run].all():
            due[run] = gaps[run].mean()
    for (at,) in (run for run in runs if len(run) == 1 and 0 < run[0] < len(gaps) - 1):
        sides = due[[at - 1, at + 1]]
        due[at] = min(gaps[at], sides.max()) if np.ptp(sides) > UNEVEN * sides.min() else sides[0]
    return due


def _usual(gaps: Floats) -> float:
    return float(np.sort(gaps)[(len(gaps) - 1) // 2])


def _positions(slices: Sequence[Slice]) -> Floats:
    return np.array([np.zeros(3) if one.position_mm is None else one.position_mm for one in slices])


def _no_volume(path: Path, finding: str, one: Slice, other: Slice) -> UserError:
    return UserError(
        f"{path} is no single volume: the slices in {one.file.name} ({format_shape(one.size)}) "
        f"and {other.file.name} ({format_shape(other.size)}) {finding}",
        remedy="keep only one volume's files in the folder, or split it with dcm2niix.",
    )
