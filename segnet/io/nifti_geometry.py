"""Where a NIfTI header puts its voxels. Of qform and sform, the one counts that ITK uses."""

from pathlib import Path
from typing import Any

import numpy as np

from segnet.errors import UserError
from segnet.io.raw import ASSUMED_SPACING, COPY_AGAIN, Contradiction
from segnet.text import format_shape
from segnet.volumes.geometry import Floats, Geometry, as_floats, as_triple
from segnet.volumes.notices import warn
from segnet.volumes.orientation import Turn
from segnet.volumes.slices import upright_grid

_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_MILLIMETRES = {1: 1000.0, 3: 0.001}  # By the code of the unit: metres and microns.
_NO_SKEW = 1e-4
_SCANNER, _ALIGNED = 1, 2  # Codes of a form. Higher ones stand for templates.
_TILTED = b"segnet_tilted_slices"  # As a mask's description: its skewed sform is the true one.
_ROUNDING = 0.01
_REGISTRATION_SCALE = 0.35  # How far an affine registration may stretch one head onto another.
_QUATERNION = ("quatern_b", "quatern_c", "quatern_d")
_PLACEMENT = (
    "pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z",
    *_QUATERNION, "qoffset_x", "qoffset_y", "qoffset_z",
)  # fmt: skip


def sizes_of(header: Any) -> list[int]:
    return [int(size) for size in header["dim"][1 : 1 + header["dim"][0]]]


def read_geometry(path: Path, header: Any) -> tuple[Geometry, Contradiction | None]:
    sizes = sizes_of(header)
    sform = _RAS_TO_LPS @ header.get_sform() if header["sform_code"] > 0 else None
    if sform is not None and header["descrip"] == _TILTED and _is_skewed(sform):
        grid = as_floats(_lengths(sform)), as_floats(sform[:3, 3]), as_floats(_directions(sform))
        return Geometry(as_triple((*sizes, 1)[:3]), *grid), None
    spacing, known = _spacing(path, header, sform)
    qform = _qform(path, header, spacing) if header["qform_code"] > 0 else None
    affine = _chosen(path, header, qform, sform, spacing)
    contradiction = None if sform is None else _contradiction(header, qform, sform, spacing)
    direction, origin = _directions(affine), affine[:3, 3]
    if len(sizes) == 2:  # As in ITK, a 2D file lies in the x-y plane.
        upright = abs(np.linalg.det(direction[:2, :2])) < 0.1
        flat, origin = np.eye(4), origin * (1, 1, 0)
        flat[:2, :2] = np.eye(2) if upright else direction[:2, :2]
        direction = _directions(flat)
    unit = _MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1.0)
    spacing[: len(sizes)] *= unit
    grid = as_floats(spacing), as_floats(origin * unit), as_floats(direction)
    size, has_form = as_triple((*sizes, 1)[:3]), sform is not None or qform is not None
    return Geometry(size, *grid, len(sizes) == 2, known, orientation_known=has_form), contradiction


def copy_geometry(original: Any, header: Any) -> None:
    for key in _PLACEMENT:
        header[key] = original[key]


def set_geometry(geometry: Geometry, header: Any) -> None:
    header.set_xyzt_units("mm")
    header.set_sform(_RAS_TO_LPS @ geometry.affine, _SCANNER)
    header.set_qform(_RAS_TO_LPS @ geometry.affine, _SCANNER if geometry.skew < _NO_SKEW else 0)
    if geometry.slices_mm and geometry.skew >= _NO_SKEW and geometry.spacing_known:
        # ITK refuses a skewed sform alone. This qform lacks the tilt, as ITK's series does.
        upright = upright_grid(geometry).affine
        upright[:3, 3] = geometry.origin_mm
        header.set_qform(_RAS_TO_LPS @ upright, _SCANNER)
        header["descrip"] = _TILTED


def _spacing(path: Path, header: Any, sform: Floats | None) -> tuple[Floats, bool]:
    """In the header's unit, and whether the header really gives it."""
    spacing = np.abs(header["pixdim"][1:4]).astype(np.float64)
    spacing[header["dim"][0] :] = 1
    if sform is not None:
        spacing = np.where(spacing == 0, _lengths(sform), spacing)
    # A header that was never filled in has no form, no unit, and spacings of 1.
    blank = sform is None and header["qform_code"] <= 0 and not header["xyzt_units"] & 7
    if not spacing.all() or (blank and (spacing == 1).all()):
        warn("the header gives no spacing, so sizes are in voxels", path)
        return np.where(spacing == 0, 1, spacing), False
    return spacing, header["descrip"] != ASSUMED_SPACING.encode()


def _chosen(
    path: Path, header: Any, qform: Floats | None, sform: Floats | None, spacing: Floats
) -> Floats:
    """The 4 x 4 map from indices to LPS."""
    if sform is None:
        if qform is None:
            warn("the header does not say how the scan lies, so LPS is assumed", path)
        return np.eye(4) if qform is None else qform
    if qform is None:
        if _is_skewed(sform):
            warn("the header's axes are skewed; the mask will have the same", path)
        return sform
    if _is_skewed(sform):
        warn("the sform is skewed, so the qform is used", path)
        return qform
    if np.allclose(sform, qform, rtol=1e-4, atol=0.01 * spacing.min()):
        return sform
    used = "sform" if header["sform_code"] == _SCANNER else "qform"
    warn(f"qform and sform place the scan differently; the {used} is used", path)
    return sform if used == "sform" else qform


def _contradiction(
    header: Any, qform: Floats | None, sform: Floats, spacing: Floats
) -> Contradiction | None:
    """The forms may differ as a registration makes them, but not by a mirror or a quarter turn."""
    if not np.isfinite(sform).all() or not _lengths(sform).all():
        return None  # It says nothing, and the geometry's own check refuses it if it is used.
    long = np.array((*sizes_of(header), 1)[:3]) > 1
    if qform is not None and np.isfinite(qform).all():
        turn = Turn.between(_directions(qform), _directions(sform))
        if (long & (np.not_equal(turn.order, range(3)) | turn.reverse)).any():
            return Contradiction(
                "its qform and its sform are mirrored or turned against each other, so left and "
                "right are in doubt",
                "keep the form that is true, as with fslorient -copysform2qform or "
                "-copyqform2sform.",
            )
    if qform is not None and header["sform_code"] == _SCANNER and _is_skewed(sform):
        # The qform is used, and cannot lean. So it must at least give a voxel's true volume.
        if np.isclose(abs(np.linalg.det(sform)), spacing.prod(), rtol=_ROUNDING, atol=0):
            return None
        return Contradiction(
            "its sform is skewed, and gives a voxel another volume than its qform",
            "if the sform is true, as after a gantry tilt, set its qform_code to 0.",
        )
    registered = qform is not None and (header["sform_code"] > _ALIGNED or _is_skewed(sform))
    count = min(header["dim"][0], 3)
    tolerance = _REGISTRATION_SCALE if registered else _ROUNDING
    if np.allclose(_lengths(sform)[:count], spacing[:count], rtol=tolerance, atol=0):
        return None
    return Contradiction(
        f"its pixdim gives a spacing of {format_shape(as_floats(spacing))}, and its sform one of "
        f"{format_shape(as_floats(_lengths(sform)))}",
        "correct the one that is wrong; in nibabel, image.set_qform(image.get_sform()) keeps the "
        "sform's.",
    )


def _qform(path: Path, header: Any, spacing: Floats) -> Floats:
    mended = header.copy()
    mended["pixdim"][:4] = [-1 if header["pixdim"][0] < 0 else 1, *spacing]
    # A half turn that was rounded to a few digits comes out a little longer than 1.
    if 1 < (length := np.linalg.norm([float(header[key]) for key in _QUATERNION])) < 1 + _ROUNDING:
        for key in _QUATERNION:
            mended[key] = header[key] / length
    try:
        qform: Floats = _RAS_TO_LPS @ mended.get_qform()
    except ValueError as error:
        raise UserError(f"{path}: its qform is no rotation", remedy=COPY_AGAIN) from error
    return qform


def _is_skewed(affine: Floats) -> bool:
    axes = _directions(affine)
    return not np.abs(axes.T @ axes - np.eye(3)).max() < _NO_SKEW


def _lengths(affine: Floats) -> Floats:
    lengths: Floats = np.linalg.norm(affine[:3, :3], axis=0)
    return lengths


def _directions(affine: Floats) -> Floats:
    lengths = _lengths(affine)
    directions: Floats = affine[:3, :3] / np.where(lengths > 0, lengths, 1)
    return directions
