"""Where the frames of a DICOM SEG object lie, and the grid that holds them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray

from segnet.errors import UserError
from segnet.io.dicom_tags import tags_at
from segnet.io.raw import check_size
from segnet.volumes.geometry import Floats, Geometry, apply_map, as_floats, as_triple
from segnet.volumes.slices import own_planes

CONVERT = "open it with its scan in 3D Slicer, and save it as .seg.nrrd."
_OFF_SLICE = 0.25  # Of the distance between slices.
_SAME_PLACE_MM = 0.01


def placed(
    path: Path, tags: pydicom.Dataset, levels: Sequence[Any], scan: Geometry | None
) -> tuple[Geometry, NDArray[np.int64]]:
    """The grid that holds all frames, and the x, y, z index of each frame's first pixel."""
    wanted = ("ImageOrientationPatient", "PixelSpacing", "ImagePositionPatient")
    found = [tags_at(level, *wanted) for level in levels]
    if not any(position for *_, position in found):
        return _of_a_picture(path, tags, levels, scan)
    if not all(tag for own in found for tag in own):
        raise UserError(f"{path} does not say where in the patient its frames lie", remedy=CONVERT)
    planes = np.array([[*axes, *pixel] for axes, pixel, _ in found], np.float64)
    if not np.allclose(planes, planes[0], atol=1e-3):
        raise UserError(f"{path} has frames that differ in spacing or direction", remedy=CONVERT)
    x, y, (between_rows, between_columns) = np.split(planes[0], [3, 6])
    axes = np.array([x, y, np.cross(x, y)])
    places = np.array([position for *_, position in found], np.float64)
    steps_mm = np.column_stack([x * between_columns, y * between_rows])
    if scan and (on_slices := _on_irregular_slices(tags, places, steps_mm, scan)) is not None:
        return scan, on_slices
    if np.ptp([float(tags_at(level, "SliceThickness")[0] or 0) for level in levels]) > 0.01:
        raise UserError(
            f"{path} has frames of several thicknesses, which can only be read on their own series",
            remedy="give that series as its scan; in evaluate, with --images.",
        )
    origin = places[np.argmin(places @ axes[2])]
    offsets_mm = (places - origin) @ axes.T
    step = _step_mm(path, offsets_mm[:, 2], _said_steps(levels[0], axes[2], scan))
    spacing = np.array([between_columns, between_rows, step or 1])
    if (lean := _lean(offsets_mm, spacing)).any():
        offsets_mm[:, :2] -= np.outer(offsets_mm[:, 2], lean)
        stretch = np.hypot(np.hypot(*lean), 1)
        axes[2] = (axes[2] + lean @ axes[:2]) / stretch
        offsets_mm[:, 2] *= stretch
        spacing[2] *= stretch
    corners = np.rint(offsets_mm / spacing).astype(np.int64)
    # Frames may be cut to their segments. A series' slices may also be out by half a pixel.
    if corners.any(axis=0)[:2].any() and np.abs(offsets_mm / spacing - corners).max() > _OFF_SLICE:
        raise UserError(f"{path} has frames that lie on no one grid", remedy=CONVERT)
    first = corners.min(axis=0)
    size = as_triple(corners.max(axis=0) - first + (tags.Columns, tags.Rows, 1))
    check_size(path, size)
    grid = as_floats(spacing), as_floats(origin + (first * spacing) @ axes), as_floats(axes.T)
    return Geometry(size, *grid, spacing_known=bool(step)), corners - first


def _of_a_picture(
    path: Path, tags: pydicom.Dataset, levels: Sequence[Any], scan: Geometry | None
) -> tuple[Geometry, NDArray[np.int64]]:
    """An X-ray has no place, so its SEG lies on its pixels."""
    size = int(tags.Columns), int(tags.Rows), 1
    sources = (tags_at(level, "SourceImageSequence")[0] or [{}] for level in levels)
    pictures = {
        (own[0].get("ReferencedSOPInstanceUID"), str(own[0].get("ReferencedFrameNumber")))
        for own in sources
    }
    if len(pictures) > 1 or (scan and scan.size[2] > 1):
        raise UserError(f"{path} does not say where in the patient its frames lie", remedy=CONVERT)
    if scan and scan.size != size:
        raise UserError(f"{path} has another size than its scan", remedy=CONVERT)
    check_size(path, size)
    pixel = tags_at(levels[0], "PixelSpacing")[0]
    spacing = as_floats([*(pixel or (1, 1))[::-1], 1])
    own = Geometry(size, spacing, planar=True, spacing_known=bool(pixel))
    return scan or own, np.zeros((len(levels), 3), np.int64)


def _on_irregular_slices(
    tags: pydicom.Dataset, places: Floats, steps_mm: Floats, scan: Geometry
) -> NDArray[np.int64] | None:
    """Each frame's first pixel in a tilted or uneven scan, if all are parts of its own slices."""
    is_irregular = scan.slices_mm or scan.skew > 1e-3
    if not is_irregular or not np.allclose(steps_mm, scan.affine[:3, :2], atol=1e-3):
        return None
    indices = apply_map(scan.to_indices, places)
    corners = np.rint(indices).astype(np.int64)
    inside = (corners >= 0) & (np.add(corners, (tags.Columns, tags.Rows, 1)) <= scan.size)
    return corners if inside.all() and np.isin(corners[:, 2], own_planes(scan)).all() else None


def _lean(offsets_mm: Floats, spacing_mm: Floats) -> Floats:
    """Along x and y, for each millimetre of height. 0 unless the frames are a tilted stack."""
    pixels, top = offsets_mm[:, :2] / spacing_mm[:2], offsets_mm[offsets_mm[:, 2].argmax()]
    if top[2] <= _SAME_PLACE_MM or np.abs(pixels - np.rint(pixels)).max() <= _OFF_SLICE:
        return np.zeros(2)
    lean: Floats = top[:2] / top[2]
    off_line = pixels - np.outer(offsets_mm[:, 2], lean) / spacing_mm[:2]
    is_tilted = np.abs(pixels).max() > 0.5 and np.abs(off_line).max() <= _OFF_SLICE
    return lean if is_tilted else np.zeros(2)


def _said_steps(level: Any, normal: Floats, scan: Geometry | None) -> tuple[list[float], float]:
    """Distances between slices, the most trusted first; and the thickness, which is the least."""
    between, thickness = tags_at(level, "SpacingBetweenSlices", "SliceThickness")
    own = [abs(float(between))] if between else []
    scans = (
        [scan.spacing_mm[n] for n in range(3) if abs(normal @ scan.axes[:, n]) > 0.999]
        if scan
        else []
    )
    # Such frames are the scan's own slices, whatever wrong tag was copied from these.
    sources = tags_at(level, "SourceImageSequence")[0] or ()
    preserved = any(item.get("SpatialLocationsPreserved") == "YES" for item in sources)
    return scans + own if preserved else own + scans, float(thickness or 0)


def _step_mm(path: Path, heights_mm: Floats, said: tuple[list[float], float]) -> float:
    """The first distance between slices of which all gaps between frames are multiples.

    0 if nothing tells.
    """
    steps, thickness = said
    gaps = np.diff(np.sort(heights_mm))
    if not (gaps := gaps[gaps > _SAME_PLACE_MM]).size:
        return [*steps, thickness][0]
    for step in (*steps, gaps.min(), thickness or 1):
        slices = np.rint(gaps / step)
        if slices.min() >= 1 and np.abs(gaps / step - slices).max() <= _OFF_SLICE:
            exact = float(gaps.sum() / slices.sum())  # Tags are rounded, and the error adds up.
            if np.abs(np.cumsum(gaps / exact - slices)).max() <= _OFF_SLICE:
                return exact
    raise UserError(f"{path} has frames at uneven distances", remedy=CONVERT)
