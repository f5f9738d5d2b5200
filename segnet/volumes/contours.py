"""Filling a structure's closed, planar contours on a scan's grid. Their points are in mm."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from segnet.errors import UserError
from segnet.volumes.geometry import Floats, Geometry, affine_map, apply_map, box_corners
from segnet.volumes.notices import notice, warn
from segnet.volumes.polygons import fill
from segnet.volumes.slices import nearest_planes, own_planes

Voxels = NDArray[np.bool_]

_ON_SLICE = 0.15  # Of the distance between slices.
_FLAT = 0.25  # Of the same: how far the points of one contour may differ in height.
_FLAT_MM = 0.5  # For contours in planes of their own.
_SAME_PLANE_MM = 0.05
_MOST_PIXELS = 2**26  # Of the raster that oblique contours are filled on.
_THICKEST_MM = 12  # Planes that are further apart are of separate pieces.
_MOST_THICKNESSES = 5.1  # The thickest slices of one series, in its thinnest.


@dataclass(frozen=True)
class Drawing:
    name: str  # For messages.
    contours: Sequence[Floats]  # Each (points, 3).
    xor: bool = False
    on_other_series: bool = False  # If this is known. Its slices may be some of the scan's.


@dataclass(frozen=True)
class _Stack:
    normal: Floats
    heights_mm: Floats  # Along the normal, rising.
    planes: list[list[Floats]]  # The contours at each height.
    axis: int | None  # The scan's that they lie across, if any.


def filled(drawing: Drawing, scan: Geometry, others: Callable[[], Iterable[Drawing]]) -> Voxels:
    """The voxels whose centres lie in it. Each contour is as thick as the slice it was drawn on.

    The `others` of its file tell that thickness where it has too few contours to.
    """
    inside = np.zeros(scan.shape, bool)
    if not drawing.contours:
        return inside
    if (stack := _stacked(drawing, scan)) is None:
        raise UserError(
            f"the contours of {drawing.name} do not lie in parallel planes",
            remedy="export the structure again, drawn on the slices of one series.",
        )
    if (slices := _slices_under(stack, scan)) is not None and not drawing.on_other_series:
        if len(slices) > 2 and np.diff(slices).min() > 1:
            warn("contours skip slices, which count as background; interpolate them", drawing.name)
        pairs = list(zip(slices.tolist(), stack.planes, strict=True))
        if scan.slices_mm and stack.axis == 2:
            return _on_own_slices(pairs, scan, drawing.xor)
        _fill_slices(inside, pairs, stack, scan, drawing.xor)
        return inside
    notice("Contours that were drawn on other slices are placed by their positions", drawing.name)
    slabs = _slabs(stack.heights_mm, _usual_gap_mm(stack, scan, others))
    if stack.axis is None:
        _fill_oblique(inside, stack, slabs, scan, drawing.xor)
    else:
        steps = np.arange(scan.size[stack.axis]) * (stack.normal @ scan.affine[:3, stack.axis])
        chosen = _slab_at(slabs, stack.normal @ scan.origin_mm + steps)
        pairs = [(index, stack.planes[n]) for index, n in enumerate(chosen.tolist()) if n >= 0]
        _fill_slices(inside, pairs, stack, scan, drawing.xor)
    return inside


def share_inside(drawing: Drawing, scan: Geometry) -> float:
    """Of its points."""
    indices = apply_map(scan.to_indices, np.concatenate(drawing.contours))
    return float(((indices >= -1) & (indices <= scan.size)).all(axis=1).mean())


def _stacked(drawing: Drawing, scan: Geometry) -> _Stack | None:
    points = np.concatenate(drawing.contours)
    counts = np.array([len(own) for own in drawing.contours])
    starts = np.cumsum(counts) - counts

    def is_flat(heights: Floats, tolerance: float) -> bool:
        spans = np.maximum.reduceat(heights, starts) - np.minimum.reduceat(heights, starts)
        return bool(spans.max() <= tolerance)

    across = scan.to_indices[:3, :3]
    axis = next((n for n in (2, 1, 0) if is_flat(points @ across[n], _FLAT)), None)
    normal = _normal(drawing.contours) if axis is None else across[axis]
    if not normal.any():
        return None
    normal = normal / np.linalg.norm(normal)
    if axis is None and not is_flat(points @ normal, _FLAT_MM):
        return None
    heights = np.add.reduceat(points @ normal, starts) / counts
    order = np.argsort(heights, kind="stable")
    same = min(_SAME_PLANE_MM, min(scan.spacing_mm) / 4)
    if axis is not None:  # A slight slant parts the pieces of one plane.
        same = max(same, float(np.ptp(drawing.contours[int(counts.argmax())] @ normal)))
    groups = np.split(order, np.flatnonzero(np.diff(heights[order]) > same) + 1)
    planes = [[drawing.contours[n] for n in group] for group in groups]
    return _Stack(normal, np.array([heights[group].mean() for group in groups]), planes, axis)


def _normal(contours: Sequence[Floats]) -> Floats:
    """As long as their summed area, whichever way each runs."""
    areas = np.array([np.cross(own[:-1] - own[0], own[1:] - own[0]).sum(0) for own in contours])
    largest = areas[np.linalg.norm(areas, axis=1).argmax()]
    return np.asarray(np.sign(areas @ largest) @ areas)


def _slices_under(stack: _Stack, scan: Geometry) -> NDArray[np.intp] | None:
    """The scan's slice for each plane, if they were drawn on these."""
    if stack.axis is None:
        return None
    step = stack.normal @ scan.affine[:3, stack.axis]
    places = (stack.heights_mm - stack.normal @ scan.origin_mm) / step
    if scan.slices_mm and stack.axis == 2:  # From planes to the own slices, which may be uneven.
        own = apply_map(scan.to_indices, scan.slices_mm)[:, 2]
        within = np.clip(places, own[0], own[-1])
        gaps = np.where(places < own[0], own[1] - own[0], own[-1] - own[-2])
        places = np.interp(within, own, range(len(own))) + (places - within) / gaps
    slices: NDArray[np.intp] = np.rint(places).astype(np.intp)
    if np.abs(places - slices).max() > _ON_SLICE or (np.diff(slices) == 0).any():
        return None
    return slices


def _on_own_slices(
    planes: Iterable[tuple[int, Sequence[Floats]]], scan: Geometry, xor: bool
) -> Voxels:
    """For a scan that is tilted or uneven: each slice has its own position."""
    inside, places = np.zeros(scan.shape, bool), own_planes(scan)
    to_pixels = np.linalg.pinv(scan.affine[:3, :2]).T
    for number, contours in planes:
        if 0 <= number < len(places):
            polygons = [(own - scan.slices_mm[number]) @ to_pixels for own in contours]
            fill(inside[places[number]], polygons, xor)
    return inside[nearest_planes(scan)]


def _fill_slices(
    inside: Voxels,
    planes: Iterable[tuple[int, Sequence[Floats]]],
    stack: _Stack,
    scan: Geometry,
    xor: bool,
) -> None:
    """Contours move to their slice along their normal, which in a tilted scan is no axis."""
    axis = 2 if stack.axis is None else stack.axis
    to_indices, in_plane = scan.to_indices, [n for n in range(3) if n != axis]
    slant = to_indices[:3, :3] @ stack.normal
    slices = np.moveaxis(inside, 2 - axis, 0)
    for index, contours in planes:
        if 0 <= index < len(slices):
            placed = (apply_map(to_indices, own) for own in contours)
            moved = (own + np.outer(index - own[:, axis], slant / slant[axis]) for own in placed)
            fill(slices[index], [own[:, in_plane] for own in moved], xor)


def _usual_gap_mm(stack: _Stack, scan: Geometry, others: Callable[[], Iterable[Drawing]]) -> float:
    gaps = np.diff(stack.heights_mm).tolist()
    if len(gaps) < 2:
        for other in (_stacked(own, scan) for own in others() if own.contours):
            if other and abs(other.normal @ stack.normal) > 0.999:
                gaps += np.diff(other.heights_mm).tolist()
    if not (gaps := [gap for gap in gaps if gap <= _THICKEST_MM]):
        return float(np.abs(stack.normal @ scan.affine[:3, :3]).max())
    return float(np.quantile(gaps, 0.25, method="lower"))


def _slabs(heights_mm: Floats, usual_mm: float) -> Floats:
    """Where each plane's slab starts and ends. A wide gap parts two pieces.

    A series may have slices of several thicknesses, so a gap that repeats is not a wide one.
    """
    gaps = np.diff(heights_mm)
    joined, widest = gaps < 1.5 * usual_mm, min(_MOST_THICKNESSES * usual_mm, _THICKEST_MM)
    for n in range(len(gaps) - 1):
        if np.isclose(gaps[n], gaps[n + 1], rtol=0.05) and gaps[n] < widest:
            near = slice(max(n - 1, 0), n + 3)  # With the gaps where the thickness changes.
            joined[near] |= gaps[near] < 1.05 * gaps[n]
    own = np.concatenate([[0], np.where(joined, gaps, 0), [0]])
    below, above = own[:-1], own[1:]
    # At the end of a piece, it is as thick outwards as inwards.
    below, above = np.where(below, below, above), np.where(above, above, below)
    reach = np.where(below, [-below, above], [[-usual_mm], [usual_mm]]) / 2
    return np.asarray(heights_mm + reach)


def _slab_at(slabs: Floats, heights_mm: Floats) -> NDArray[np.intp]:
    """-1 outside all. Where a voxel lies between two, a hair's shift makes the choice regular."""
    heights_mm = heights_mm + 1e-3
    numbers = np.searchsorted(slabs[0], heights_mm, side="right") - 1
    return np.where(heights_mm < slabs[1][numbers] + 1e-9, numbers, -1)


def _fill_oblique(inside: Voxels, stack: _Stack, slabs: Floats, scan: Geometry, xor: bool) -> None:
    """The contours are filled on a fine raster in their own planes, which the voxels sample."""
    first = np.cross(stack.normal, np.eye(3)[np.abs(stack.normal).argmin()])
    first /= np.linalg.norm(first)
    frame = np.array([first, np.cross(stack.normal, first), stack.normal])
    points = np.concatenate([own for plane in stack.planes for own in plane]) @ frame.T
    seen = apply_map(scan.affine, box_corners(scan.size)) @ frame.T
    low = np.maximum([*points.min(axis=0)[:2], slabs.min()], seen.min(axis=0))
    high = np.minimum([*points.max(axis=0)[:2], slabs.max()], seen.max(axis=0))
    if (high < low).any():
        return
    coarsest = np.sqrt((high - low)[:2].prod() * len(stack.planes) / _MOST_PIXELS)
    pixel = max(min(scan.spacing_mm) / 8, float(coarsest))
    width, height = np.ceil((high - low)[:2] / pixel).astype(int) + 1
    raster = np.zeros((len(stack.planes), height, width), bool)
    for plane, contours in zip(raster, stack.planes, strict=True):
        fill(plane, [((own @ frame.T - low) / pixel)[:, :2] for own in contours], xor)

    to_frame = affine_map(frame, np.zeros(3)) @ scan.affine
    box = apply_map(
        np.linalg.inv(to_frame).astype(np.float64), low + box_corners((2, 2, 2)) * (high - low)
    )
    start = np.floor(box.min(axis=0)).clip(0, scan.size).astype(int)
    stop = (np.ceil(box.max(axis=0)) + 1).clip(0, scan.size).astype(int)
    y, x = np.mgrid[start[1] : stop[1], start[0] : stop[0]]
    lowest = apply_map(to_frame, np.stack([x, y, np.zeros_like(x)], axis=-1))
    for z in range(start[2], stop[2]):
        places = lowest + z * to_frame[:3, 2]
        number = _slab_at(slabs, places[..., 2])
        u, v = (np.rint((places[..., n] - low[n]) / pixel).astype(np.intp) for n in (0, 1))
        met = (number >= 0) & (u >= 0) & (u < width) & (v >= 0) & (v < height)
        inside[z, start[1] : stop[1], start[0] : stop[0]][met] = raster[number[met], v[met], u[met]]
