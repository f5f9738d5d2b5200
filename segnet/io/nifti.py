"""NIfTI-1 and NIfTI-2, through nibabel: ITK reads a cut file as zeros, and turns NaN into 0."""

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
from segnet.io.codec import Codec, Mask, Source
from segnet.io.formats import format_of
from segnet.io.nifti_geometry import copy_geometry, read_geometry, set_geometry, sizes_of
from segnet.io.raw import (
    ASSUMED_SPACING,
    COPY_AGAIN,
    RawVolume,
    channels_first,
    check_size,
    check_spare,
    cut_short,
    decompressing,
)
from segnet.runtime.files import atomic_write
from segnet.volumes.geometry import Geometry


def read(source: Source) -> RawVolume:
    path = source.path
    with decompressing(path), _opened(path) as stream:
        header = _header(path, stream)
        dtype, sizes = header.get_data_dtype(), sizes_of(header)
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
    geometry, contradiction = read_geometry(path, header)
    array = channels_first(values, geometry, len(dtype.names or "1"))
    return RawVolume(array, geometry, step, contradiction)


def write(mask: Mask, path: Path) -> None:
    geometry = mask.labels.geometry
    array = (mask.labels.array[0] if geometry.planar else mask.labels.array).T
    data = _placed(array, geometry, mask.scan).to_bytes()
    path.write_bytes(gzip.compress(data, 6, mtime=0) if path.suffix.lower() == ".gz" else data)


def gzipped(array: NDArray[Any], geometry: Geometry) -> bytes:
    """A .nii.gz file of an array that is shaped (x, y, ...), with an sform alone."""
    return gzip.compress(_with_sform_alone(array, geometry).to_bytes(), 3, mtime=0)


def write_stack(
    path: Path,
    slices: Iterable[NDArray[np.float32]],
    geometry: Geometry,
    more: Sequence[int],
    scan: Path | None = None,
) -> None:
    """As `gzipped`, for (y, x) slices that are too many to hold. `more` are the axes after z.

    With a `scan`, it is placed as that scan's mask is.
    """
    nothing = np.broadcast_to(np.float32(0), (*geometry.size, *more))
    image = (
        _placed(nothing, geometry, Source(scan)) if scan else _with_sform_alone(nothing, geometry)
    )
    header = image.header
    header.set_slope_inter(1, 0)
    with atomic_write(path) as staged, gzip.GzipFile(staged, "wb", 1, mtime=0) as stream:
        header.write_to(stream)
        for plane in slices:
            stream.write(plane.data)


def _with_sform_alone(array: NDArray[Any], geometry: Geometry) -> Any:
    image = _placed(array, geometry, None)
    image.header["sform_code"], image.header["qform_code"] = 2, 0
    return image


def _placed(array: NDArray[Any], geometry: Geometry, scan: Source | None) -> Any:
    """With a NIfTI scan's own qform and sform, it overlays that scan in every viewer."""
    image: Any = nibabel.Nifti1Image(array, None, dtype=array.dtype)
    if scan and (row := format_of(scan)) and row.module == __name__:
        with _opened(scan.path) as stream:
            copy_geometry(_header(scan.path, stream), image.header)
    else:
        set_geometry(geometry, image.header)
    if not geometry.spacing_known:
        image.header["descrip"] = ASSUMED_SPACING
    return image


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
    check_size(path, sizes_of(header))
    try:
        usable = header.get_data_dtype().kind in "iufV" and header.get_data_dtype().itemsize
    except (KeyError, HeaderDataError):
        usable = False
    if not usable or not 0 <= header["vox_offset"] < 2**40:
        raise UserError(
            f"{path} holds complex numbers, or its header is damaged", remedy=COPY_AGAIN
        )
    return header


CODEC = Codec(read, write)
