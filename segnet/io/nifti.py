"""NIfTI-1 and NIfTI-2, through nibabel: ITK reads a cut file as zeros, and turns NaN into 0.

Of a header's two placements, qform and sform, the one counts that ITK and 3D Slicer use.
"""

import gzip
import io
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Any

import nibabel
import numpy as np
from nibabel.spatialimages import HeaderDataError
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import NDArray

from segnet.errors import UserError
from segnet.io.raw import (
    COPY_AGAIN,
    RawVolume,
    channels_first,
    check_size,
    check_spare,
    cut_short,
    decompressing,
)
from segnet.runtime.files import atomic_write
from segnet.volumes.geometry import Floats, Geometry, as_floats, as_triple
from segnet.volumes.notices import warn
from segnet.volumes.volume import LabelMap

_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_MILLIMETRES = {1: 1000.0, 3: 0.001}  # By the code of the unit: metres and microns.
_NO_SKEW = 1e-4
_PLACEMENT = (
    "pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z",
    "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z",
)  # fmt: skip


def read(path: Path) -> RawVolume:
    with decompressing(path), _opened(path) as stream:
        header = _header(path, stream)
        dtype, sizes = header.get_data_dtype(), _sizes(header)
        start = max(int(header["vox_offset"]), header.single_vox_offset)
        needed = math.prod(sizes) * dtype.itemsize
        stream.seek(start)
        data = bytearray()
        # In blocks, so that a header cannot claim memory for voxels that are not there.
        while len(data) < needed and (block := stream.read(min(needed - len(data), 2**24))):
            data += block
        found = stream.seek(0, io.SEEK_END)  # The end of a gzip stream holds its checksum.
    if len(data) < needed:
        raise cut_short(path, found, start + needed)
    check_spare(path, found - start, needed, sizes)
    values, step = np.frombuffer(data, dtype), 0.0
    slope, intercept = float(header["scl_slope"]), float(header["scl_inter"])
    intercept = intercept if math.isfinite(intercept) else 0.0
    if dtype.names:  # Red, green and blue.
        values = structured_to_unstructured(values)
    elif slope and math.isfinite(slope) and (slope, intercept) != (1, 0):
        values = values.astype(np.promote_types(dtype, np.float32)) * slope + intercept
        step = abs(slope) if dtype.kind in "iu" else 0.0
    geometry = _geometry(path, header)
    return RawVolume(channels_first(values, geometry, len(dtype.names or "1")), geometry, step)


def write(labels: LabelMap, path: Path, like: Path | None) -> None:
    """With the placements of the NIfTI file `like`, mask and scan agree in every viewer."""
    geometry = labels.geometry
    array = (labels.array[0] if geometry.planar else labels.array).T
    image: Any = nibabel.Nifti1Image(array, None, dtype=array.dtype)
    if like:
        with _opened(like) as stream:
            original = _header(like, stream)
        for key in _PLACEMENT:
            image.header[key] = original[key]
    else:
        image.header.set_xyzt_units("mm")
        image.header.set_sform(_RAS_TO_LPS @ geometry.affine, "scanner")
        image.header.set_qform(_RAS_TO_LPS @ geometry.affine, int(geometry.skew < _NO_SKEW))
    data = image.to_bytes()
    path.write_bytes(gzip.compress(data, 6, mtime=0) if path.suffix == ".gz" else data)


def gzipped(array: NDArray[Any], geometry: Geometry) -> bytes:
    """A .nii.gz file of an array that is shaped (x, y, ...), with an sform alone."""
    image: Any = nibabel.Nifti1Image(array, _RAS_TO_LPS @ geometry.affine)
    image.header.set_xyzt_units("mm")
    return gzip.compress(image.to_bytes(), 3, mtime=0)


def write_stack(
    path: Path, slices: Iterable[NDArray[np.float32]], geometry: Geometry, more: Sequence[int]
) -> None:
    """As `gzipped`, for (y, x) slices that are too many to hold. `more` are the axes after z."""
    nothing = np.broadcast_to(np.float32(0), (*geometry.size, *more))
    image: Any = nibabel.Nifti1Image(nothing, _RAS_TO_LPS @ geometry.affine)
    image.header.set_xyzt_units("mm")
    image.header.set_slope_inter(1, 0)
    with atomic_write(path) as staged, gzip.GzipFile(staged, "wb", 1, mtime=0) as stream:
        image.header.write_to(stream)
        for plane in slices:
            stream.write(plane.data)


def _opened(path: Path) -> IO[bytes] | gzip.GzipFile:
    """By its first bytes, since people rename files that they meant to zip or unzip."""
    with path.open("rb") as stream:
        zipped = stream.read(2) == b"\x1f\x8b"
    return gzip.open(path) if zipped else path.open("rb")


def _header(path: Path, stream: IO[bytes] | gzip.GzipFile) -> Any:
    block = stream.read(nibabel.Nifti2Header.sizeof_hdr)
    kinds: Any = (nibabel.Nifti1Header, nibabel.Nifti2Header)
    for kind in kinds:
        if kind.may_contain_header(block):
            header = kind(block[: kind.sizeof_hdr], check=False)
            break
    else:
        raise UserError(f"{path} has no whole NIfTI header", remedy=COPY_AGAIN)
    check_size(path, _sizes(header))
    try:
        usable = header.get_data_dtype().kind in "iufV" and header.get_data_dtype().itemsize
    except (KeyError, HeaderDataError):
        usable = False
    if not usable or not 0 <= header["vox_offset"] < 2**40:
        raise UserError(
            f"{path} holds complex numbers, or its header is damaged", remedy=COPY_AGAIN
        )
    return header


def _sizes(header: Any) -> list[int]:
    return [int(size) for size in header["dim"][1 : 1 + header["dim"][0]]]


def _geometry(path: Path, header: Any) -> Geometry:
    sizes = _sizes(header)
    spacing = np.abs(header["pixdim"][1:4]).astype(np.float64)
    spacing[len(sizes) :] = 1
    if not spacing.all():
        warn("the header gives a spacing of 0, so 1 mm is assumed", path)
        spacing[spacing == 0] = 1
    affine = _placement(path, header, spacing)
    direction, origin = _directions(affine), affine[:3, 3]
    if len(sizes) == 2:  # As in ITK, a 2D file lies in the x-y plane.
        upright = abs(np.linalg.det(direction[:2, :2])) < 0.1
        flat, origin = np.eye(4), origin * (1, 1, 0)
        flat[:2, :2] = np.eye(2) if upright else direction[:2, :2]
        direction = _directions(flat)
    unit = _MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1.0)
    spacing[: len(sizes)] *= unit
    grid = as_floats(spacing), as_floats(origin * unit), as_floats(direction)
    return Geometry(as_triple((*sizes, 1)[:3]), *grid, planar=len(sizes) == 2)


def _placement(path: Path, header: Any, spacing: Floats) -> Floats:
    """The 4 x 4 map from indices to LPS."""
    if header["sform_code"] <= 0:
        if header["qform_code"] > 0:
            return _qform(path, header, spacing)
        warn("the header does not say how the scan lies, so LPS is assumed", path)
        return np.eye(4)
    sform: Floats = _RAS_TO_LPS @ header.get_sform()
    axes = _directions(sform)
    skewed = not np.abs(axes.T @ axes - np.eye(3)).max() < _NO_SKEW
    if header["qform_code"] > 0:
        qform = _qform(path, header, spacing)
        agree = np.allclose(sform, qform, rtol=1e-4, atol=0.01 * spacing.min())
        if not agree and not skewed:
            used = "sform" if header["sform_code"] == 1 else "qform"
            warn(f"qform and sform disagree, and so will viewers; the {used} is used", path)
        elif skewed:
            warn("the sform is skewed, so the qform is used", path)
        if skewed or not (agree or header["sform_code"] == 1):
            return qform
    elif skewed:
        warn("the header's axes are skewed; the mask will have the same", path)
    count = min(header["dim"][0], 3)
    if not np.allclose(np.linalg.norm(sform[:3, :count], axis=0), spacing[:count], rtol=0.01):
        warn("pixdim and sform give different spacings; pixdim is used", path)
    return sform


def _qform(path: Path, header: Any, spacing: Floats) -> Floats:
    mended = header.copy()
    mended["pixdim"][:4] = [-1 if header["pixdim"][0] < 0 else 1, *spacing]
    try:
        qform: Floats = _RAS_TO_LPS @ mended.get_qform()
    except ValueError as error:
        raise UserError(f"{path}: its qform is no rotation", remedy=COPY_AGAIN) from error
    return qform


def _directions(affine: Floats) -> Floats:
    lengths = np.linalg.norm(affine[:3, :3], axis=0)
    directions: Floats = affine[:3, :3] / np.where(lengths > 0, lengths, 1)
    return directions
