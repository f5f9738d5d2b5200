"""Bringing a label map or a channel onto its scan's grid, by what the headers say."""

from dataclasses import replace

import numpy as np

from segnet.errors import UserError
from segnet.text import format_shape
from segnet.volumes.geometry import (
    Floats,
    Geometry,
    Triple,
    affine_map,
    apply_map,
    as_floats,
    as_triple,
    box_corners,
)
from segnet.volumes.notices import notice
from segnet.volumes.orientation import oriented_like
from segnet.volumes.resampling import cut, sample
from segnet.volumes.slices import on_own_slices, spread
from segnet.volumes.volume import Image, LabelMap, Volume, drawn_part

_SLAB_VOXELS = 2**22
_SLIGHT_SKEW = 0.02
_LEAST_OVERLAP = 0.5  # Of the smaller of two channels' fields of view.
_LEAST_INSIDE = 0.95  # Of what is drawn.
_EXPORT = "export each label map on its image's grid"


def paired_by_voxel(labels: LabelMap, scan: Geometry, name: object) -> LabelMap:
    if labels.geometry.size == _own_size(scan):
        return replace(labels, array=spread(labels.array, scan, as_labels=True), geometry=scan)
    if labels.geometry.size != scan.size:
        raise _other_size(labels.geometry, scan, name)
    return replace(labels, geometry=scan)


def aligned_labels(labels: LabelMap, scan: Geometry, name: object, boxed: bool = False) -> LabelMap:
    """`boxed` labels, such as 3D Slicer's, are meant to cover only what is drawn."""
    turned = oriented_like(labels, scan)
    if _coincide(turned.geometry, scan):
        if not _coincide(labels.geometry, scan):
            notice("Label maps in another axis order are aligned by their headers", name)
        return replace(turned, geometry=scan)
    if _is_slice_for_slice(turned.geometry, scan):
        notice("Label maps with a slice for each tilted or uneven slice are paired so", name)
        return paired_by_voxel(turned, scan, name)
    if not boxed and {scan.size, _own_size(scan)} & {labels.geometry.size, turned.geometry.size}:
        raise _elsewhere(labels.geometry, scan, name)
    if not boxed and _cut_off(turned.geometry, scan):
        raise _other_size(turned.geometry, scan, name)
    if _share_inside(_drawn_places(turned), scan) < _LEAST_INSIDE or not (
        boxed or _overlap(turned.geometry, scan)
    ):
        raise _elsewhere(labels.geometry, scan, name)
    if boxed and shares_lattice(turned.geometry, scan):
        return on_own_slices(pasted(turned, scan))
    notice("Label maps on another grid are aligned by their headers", name)
    return _regridded(drawn_part(turned), scan)


def pasted(box: LabelMap, scan: Geometry) -> LabelMap:
    """A box of the scan's voxels, in its axis order, on the whole grid."""
    x, y, z = as_triple(np.rint(apply_map(scan.to_indices, box.geometry.origin_mm)))
    width, height, depth = box.geometry.size
    array = np.zeros(scan.shape, box.array.dtype)
    array[z : z + depth, y : y + height, x : x + width] = box.array
    return replace(box, array=array, geometry=scan)


def grown_to_hold(grid: Geometry, other: Geometry) -> Geometry:
    """More voxels of the same lattice, so that it covers the other's too."""
    corners = np.rint(apply_map(grid.to_indices @ other.affine, box_corners(other.size)))
    first = np.minimum(corners.min(axis=0), 0)
    size = as_triple(np.maximum(corners.max(axis=0) + 1, grid.size) - first)
    return replace(grid, size=size, origin_mm=as_floats(apply_map(grid.affine, first)))


def aligned_channel(image: Image, scan: Geometry, name: object) -> Image:
    """Where the channel does not reach, it has its lowest value."""
    own = image.geometry
    # With no true spacing, only the size and the order of the axes tell where a channel lies.
    measured = own.spacing_known and scan.spacing_known
    parallel = not measured and np.allclose(own.axes, scan.axes, atol=1e-3)
    if own.size == scan.size and (own.planar or parallel or own.matches(scan)):
        return Image(image.array, scan)
    turned = oriented_like(image, scan)
    if not measured and not _coincide(turned.geometry, scan):
        raise UserError(
            f"{name} has another grid than the first channel, and a header gives no spacing to "
            "align them by",
            details=[f"first channel: {scan}", f"this one:      {own}"],
            remedy="save the channels of each case with the same size.",
        )
    if not _coincide(turned.geometry, scan) and _overlap(own, scan) < _LEAST_OVERLAP:
        raise UserError(
            f"{name} shows another place than the first channel",
            details=[f"first channel: {scan}", f"this one:      {own}"],
            remedy="register the channels of each case to one another.",
        )
    notice("Channels on another grid are aligned to the first by their headers", name)
    if _coincide(turned.geometry, scan):
        return Image(turned.array, scan)
    lowest = image.array.min(axis=(1, 2, 3), keepdims=True)
    # A rim keeps the outermost half voxel from being blended with what lies outside.
    padded = np.pad(image.array - lowest, [(0, 0), (1, 1), (1, 1), (1, 1)], mode="edge")
    x, y, z = (side + 2 for side in own.size)
    rimmed = replace(own, size=(x, y, z), origin_mm=tuple(apply_map(own.affine, (-1, -1, -1))))
    return Image(_regridded(Image(padded, rimmed), scan).array + lowest, scan)


def _regridded(volume: Volume, grid: Geometry) -> Volume:
    width, height, depth = grid.size
    array = np.empty((*volume.array.shape[:-3], *grid.shape), volume.array.dtype)
    # Where a voxel's centre lies between two labels, a hair's shift makes the choice regular.
    hair = 0.001 if isinstance(volume, LabelMap) else 0.0
    slices = max(_SLAB_VOXELS // (width * height), 1)
    for z in range(0, depth, slices):
        slab = (width, height, min(slices, depth - z))
        where = grid.affine @ affine_map(np.eye(3), np.add((0, 0, z), hair))
        array[..., z : z + slices, :, :] = sample(cut(volume, where, slab), slab).numpy()
    return replace(volume, array=array, geometry=grid)


def _coincide(own: Geometry, scan: Geometry) -> bool:
    if own.planar != scan.planar:  # A 2D file cannot say where its slice lies.
        return own.size == scan.size
    # Editors square the axes of a slightly skewed scan, and save its labels so.
    skew = min(abs(own.skew - scan.skew), _SLIGHT_SKEW)
    play = skew * float(np.linalg.norm(scan.extent_mm)) / min(scan.spacing_mm)
    return scan.matches(own) or scan.matches(own, 0.25 + play)


def _own_size(scan: Geometry) -> Triple:
    return *scan.size[:2], len(scan.slices_mm) or scan.size[2]


def _is_slice_for_slice(own: Geometry, scan: Geometry) -> bool:
    """ITK gives a tilted or uneven series an upright grid, at the mean distance of its slices.

    What was drawn on that has the series' voxels. Only one end of it lies where its header says.
    """
    if not scan.slices_mm or own.size != _own_size(scan):
        return False
    ends = np.array(scan.slices_mm)[[0, -1]]
    mean_mm = np.linalg.norm(ends[1] - ends[0]) / (own.size[2] - 1)
    apart = apply_map(own.to_indices, ends) - [(0, 0, 0), (0, 0, own.size[2] - 1)]
    return bool(
        np.allclose(own.affine[:3, :2], scan.affine[:3, :2], atol=1e-3)
        and np.isclose(own.spacing_mm[2], mean_mm, rtol=1e-3)
        and np.abs(apart).max(axis=1).min() < 0.25
    )


def shares_lattice(own: Geometry, scan: Geometry) -> bool:
    """Whether its voxels are voxels of the scan, in any axis order."""
    to_scan = scan.to_indices @ own.affine
    whole, corners = np.rint(to_scan), box_corners(own.size)
    places = apply_map(whole, corners)
    return bool(
        (np.abs(whole[:3, :3]).sum(axis=0) == 1).all()
        and np.abs(apply_map(to_scan, corners) - places).max() < 0.25
        and ((places >= 0) & (places < scan.size)).all()
    )


def _cut_off(own: Geometry, scan: Geometry) -> bool:
    """Slices are lost, or the header was copied from the scan and is not true of these voxels.

    A box round a structure is smaller along several axes, and starts at its own corner.
    """
    to_scan = scan.to_indices @ own.affine
    if np.allclose(to_scan, np.eye(4), atol=0.01):
        return True
    edges = apply_map(to_scan, box_corners(own.size) + np.sign(box_corners((2, 2, 2)) - 0.5) / 2)
    size = np.array(scan.size)
    covered = np.minimum(edges.max(axis=0), size - 0.5) - np.maximum(edges.min(axis=0), -0.5)
    voxel = np.maximum(np.divide(own.spacing_mm, scan.spacing_mm), 1)
    return bool((covered > 0).all() and (size - covered > 0.99 * voxel).sum() == 1)


def _drawn_places(labels: LabelMap) -> Floats:
    drawn = np.flatnonzero(labels.array)
    some = np.unravel_index(drawn[:: max(len(drawn) // 9973, 1)], labels.array.shape)
    return apply_map(labels.geometry.affine, np.stack(some[::-1], axis=1))


def _overlap(one: Geometry, other: Geometry) -> float:
    """The share of the smaller field of view that lies in the larger."""
    lattice = np.indices((12, 12, 12)).reshape(3, -1).T
    return max(
        _share_inside(apply_map(inner.resized((12, 12, 12)).affine, lattice), outer)
        for inner, outer in ((one, other), (other, one))
    )


def _share_inside(places_mm: Floats, grid: Geometry) -> float:
    indices = apply_map(grid.to_indices, places_mm)
    inside = ((indices >= -1) & (indices <= grid.size)).all(axis=1)
    return float(inside.mean()) if inside.size else 1.0


def _other_size(own: Geometry, scan: Geometry, name: object) -> UserError:
    sizes = f"{own.size[2]} slices, the image {scan.size[2]}"
    if own.size[:2] != scan.size[:2] or own.size[2] == scan.size[2]:
        sizes = f"{format_shape(own.size)} voxels, the image {format_shape(scan.size)}"
    return UserError(f"the label map has {sizes}  {name}", remedy=f"{_EXPORT}.")


def _elsewhere(own: Geometry, scan: Geometry, name: object) -> UserError:
    return UserError(
        f"the label map's header puts it elsewhere than the image  {name}",
        details=[f"image:     {scan}", f"label map: {own}"],
        remedy=f"{_EXPORT}; if only its header is wrong, set data.trust_headers: false to pair "
        "the two voxel by voxel. Their voxels may be in another order, so then look at the "
        "pictures of check --report.",
    )
