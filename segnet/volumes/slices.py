"""Scans whose own slices are no even, upright grid: a gantry tilt, or several thicknesses.

A tilted scan keeps its voxels, on a grid whose third axis leans. One with uneven gaps is read on a
finer grid, where each of its own slices has a plane. `Geometry.slices_mm` marks both kinds.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from segnet.volumes.geometry import Floats, Geometry, apply_map, as_floats
from segnet.volumes.volume import Image, LabelMap, Volume

UNEVEN = 0.1  # Of a gap: how far a slice may lie from its place in an even stack.
_OFF_LINE = 0.5  # Pixels.
_MANY_PLANES = 512  # Beyond, half a slice is not worth twice the memory.


def stack_grid(first: Geometry, positions_mm: Floats) -> Geometry | None:
    """The grid of slices that are like the `first`, and have these positions along its normal.

    None unless they lie along one line.
    """
    offsets_mm = (positions_mm - positions_mm[0]) @ first.axes
    heights, sideways = offsets_mm[:, 2], offsets_mm[:, :2] / first.spacing_mm[:2]
    leans = np.abs(sideways).max() > _OFF_LINE
    off_line = np.abs(sideways - np.outer(heights / heights[-1], sideways[-1])).max() > _OFF_LINE
    if leans and (off_line or np.hypot(*offsets_mm[-1, :2]) > heights[-1]):  # Over 45 degrees.
        return None
    steps = len(heights) - 1
    is_even = np.abs(heights * steps / heights[-1] - range(len(heights))).max() <= UNEVEN
    steps = steps if is_even else _even_steps(heights)
    span = positions_mm[-1] - positions_mm[0] if leans else first.axes[:, 2] * heights[-1]
    length = float(np.linalg.norm(span))
    return replace(
        first,
        size=(*first.size[:2], steps + 1),
        spacing_mm=(*first.spacing_mm[:2], length / steps),
        origin_mm=as_floats(positions_mm[0]),
        direction=as_floats(np.column_stack([first.axes[:, :2], span / length])),
        slices_mm=tuple(map(as_floats, positions_mm)) if leans or not is_even else (),
    )


def _even_steps(heights_mm: Floats) -> int:
    """Into how many steps to part the range, so that each of these heights has its own plane.

    A slice reaches half-way to the next, so half the least gap gives each its true thickness.
    """
    shares = (heights_mm - heights_mm[0]) / np.ptp(heights_mm)
    finest = 1 / np.diff(shares).min()
    steps = round(2 * finest) if 2 * finest < _MANY_PLANES else math.ceil(finest - 1e-3)
    # Positions are rounded, which makes the least gap a little too small.
    choices = (steps, steps - 1) if steps - 1 >= finest else (steps,)
    return int(min(choices, key=lambda n: np.abs(n * shares - np.rint(n * shares)).max()))


def own_planes(grid: Geometry) -> NDArray[np.int64]:
    """The z of each of the scan's own slices."""
    return np.rint(_heights(grid)).astype(np.int64)


def nearest_planes(grid: Geometry) -> NDArray[np.int64]:
    """For each z, the plane of the own slice that is nearest."""
    heights, planes = _heights(grid), own_planes(grid)
    # Half-way between two slices, a hair's shift makes the choice regular.
    nearest = planes[np.searchsorted((heights[1:] + heights[:-1]) / 2 + 0.01, range(grid.size[2]))]
    nearest[planes] = planes
    return nearest


def spread(slices: NDArray[Any], grid: Geometry, as_labels: bool) -> NDArray[Any]:
    """From (..., own slices, y, x) to the grid's planes. Labels are repeated, never blended."""
    if slices.shape[-3] == grid.size[2]:
        return slices
    if as_labels:
        return slices[..., np.searchsorted(own_planes(grid), nearest_planes(grid)), :, :]
    array = np.empty((*slices.shape[:-3], *grid.shape), np.float32)
    places = np.interp(range(grid.size[2]), _heights(grid), range(slices.shape[-3]))
    for z, place in enumerate(places.round(3)):
        below, above = (slices[..., near(place), :, :] for near in (math.floor, math.ceil))
        array[..., z, :, :] = below + np.float32(place % 1) * (above - below)
    return array


def on_own_slices(labels: LabelMap) -> LabelMap:
    """Each plane repeats the nearest own slice, so that those alone tell the whole mask."""
    grid = labels.geometry
    if len(grid.slices_mm) in (0, grid.size[2]):
        return labels
    return replace(labels, array=labels.array[nearest_planes(grid)])


def upright(volume: Volume) -> Volume:
    """Undo a gantry tilt, so that the network sees anatomy in its true shape.

    Each slice moves by whole pixels. That blurs nothing, and `leaning` reverses it exactly.
    """
    grid, shifts = volume.geometry, _shifts(volume.geometry)
    if not shifts.any():
        return volume
    straight: Geometry = upright_grid(grid)
    width, height, _ = grid.size
    array = np.zeros((*volume.array.shape[:-3], *straight.shape), volume.array.dtype)
    if isinstance(volume, Image):
        array[...] = volume.array.min(axis=(1, 2, 3), keepdims=True)
    for z, (x, y) in enumerate(shifts - shifts.min(axis=0)):
        array[..., z, y : y + height, x : x + width] = volume.array[..., z, :, :]
    return replace(volume, array=array, geometry=straight)


def upright_grid(grid: Geometry) -> Geometry:
    if not (shifts := _shifts(grid)).any():
        return grid
    normal = np.cross(*grid.axes.T[:2])
    width, height = np.ptp(shifts, axis=0) + grid.size[:2]
    return replace(
        grid,
        size=(int(width), int(height), grid.size[2]),
        spacing_mm=(*grid.spacing_mm[:2], float(grid.affine[:3, 2] @ normal)),
        origin_mm=as_floats(apply_map(grid.affine, (*shifts.min(axis=0), 0))),
        direction=as_floats(np.column_stack([*grid.axes.T[:2], normal])),
    )


def leaning(array: NDArray[Any], grid: Geometry) -> NDArray[Any]:
    """From (z, y, x) on `upright_grid(grid)` back to the scan's own voxels."""
    if not (shifts := _shifts(grid)).any():
        return array
    width, height, _ = grid.size
    corners = enumerate(shifts - shifts.min(axis=0))
    return np.stack([array[z, y : y + height, x : x + width] for z, (x, y) in corners])


def _shifts(grid: Geometry) -> NDArray[np.int64]:
    """How far each plane lies to the side of the first, in pixels along x and y."""
    if not grid.slices_mm:
        return np.zeros((grid.size[2], 2), np.int64)
    step = grid.affine[:3, 2] @ grid.axes[:, :2] / grid.spacing_mm[:2]
    return np.asarray(np.rint(np.outer(range(grid.size[2]), step)), np.int64)


def _heights(grid: Geometry) -> Floats:
    """Of the own slices, as indices along z."""
    if not grid.slices_mm:
        return np.arange(grid.size[2], dtype=np.float64)
    return apply_map(grid.to_indices, grid.slices_mm)[:, 2]
