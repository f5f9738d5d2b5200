"""NIfTI-1 and NIfTI-2, through nibabel: ITK reads a cut file as zeros, and turns NaN into 0."""

import gzip
import io
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Any

import imagecodecs
import nibabel
import numpy as np
from nibabel.spatialimages import HeaderDataError
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import NDArray

from segnet.errors import UserError
from segnet.io.codec import Codec, Mask, Source
from segnet.io.formats import extension, format_of, header_of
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

_GZIP = b"\x1f\x8b"
_WITH_FORMS = (__name__, "segnet.io.nifti_pairs")
_ANALYZE_UNITS = {b"mm": 2, b"um": 3}  # NIfTI's codes for them.


def read(source: Source) -> RawVolume:
    return read_voxels(source.path, read_header(source.path), source.path)


def read_voxels(path: Path, header: Any, file: Path) -> RawVolume:
    """The voxels are in `file`, which is the header's own unless the two are a pair."""
    dtype, sizes = header.get_data_dtype(), sizes_of(header)
    start = max(int(header["vox_offset"]), header.single_vox_offset if file == path else 0)
    needed = math.prod(sizes) * dtype.itemsize
    # Bare voxels may begin like gzip by chance.
    is_bare = file != path and file.stat().st_size == start + needed and file.suffix != ".gz"
    if is_bare or (data := _inflated_at_once(file, start, needed)) is None:
        with decompressing(file), file.open("rb") if is_bare else opened(file) as stream:
            stream.seek(start)
            data = memoryview(read_up_to(stream, needed))
            found = stream.seek(0, io.SEEK_END)  # The end of a gzip stream holds its checksum.
        if len(data) < needed:
            raise cut_short(file, found, start + needed)
        check_spare(file, found - start, needed, sizes)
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


def _inflated_at_once(file: Path, start: int, count: int) -> memoryview | None:
    """libdeflate is three times as fast as zlib on scans, and twenty times on label maps.

    None for all but one sound gzip stream of just this length: zlib reads those, or says why not.
    """
    with file.open("rb") as stream:
        if stream.read(2) != _GZIP or start % 8:  # The voxels would not be aligned in memory.
            return None
        stream.seek(0)
        packed = stream.read()
    if int.from_bytes(packed[-4:], "little") != start + count:
        return None
    try:
        data = imagecodecs.gzip_decode(packed, out=np.empty(start + count, np.uint8).data)
    except imagecodecs.DeflateError:
        return None
    return memoryview(data)[start:] if len(data) == start + count else None


def read_up_to(stream: IO[bytes] | gzip.GzipFile, count: int) -> bytearray:
    """In blocks, so that a header cannot claim memory for voxels that are not there."""
    data = bytearray()
    while len(data) < count and (block := stream.read(min(count - len(data), 2**24))):
        data += block
    return data


def placed_mask(mask: Mask) -> Any:
    geometry = mask.labels.geometry
    array = (mask.labels.array[0] if geometry.planar else mask.labels.array).T
    return _placed(array, geometry, mask.scan)


def write(mask: Mask, path: Path) -> None:
    data = placed_mask(mask).to_bytes()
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
    if scan and (row := format_of(scan)) and row.module in _WITH_FORMS:
        copy_geometry(read_header(header_of(scan.path)), image.header)
    else:
        set_geometry(geometry, image.header)
    if not geometry.spacing_known:
        image.header["descrip"] = ASSUMED_SPACING
    return image


def opened(path: Path) -> IO[bytes] | gzip.GzipFile:
    """By its first bytes, since people rename files that they meant to zip or unzip."""
    with path.open("rb") as stream:
        zipped = stream.read(2) == _GZIP
    return gzip.open(path) if zipped else path.open("rb")


def is_analyze(block: bytes) -> bool:
    """Its header is as long as that of NIfTI-1, and lacks the magic word."""
    kinds: Any = (nibabel.Nifti1Header, nibabel.Nifti2Header)
    is_nifti = any(kind.may_contain_header(block) for kind in kinds)
    return not is_nifti and bool(nibabel.AnalyzeHeader.may_contain_header(block))


def _from_analyze(block: bytes) -> Any:
    """NIfTI kept the places of Analyze's sizes and of SPM's scale, and reused the other fields."""
    block = block[: nibabel.AnalyzeHeader.sizeof_hdr]
    header = nibabel.Nifti1Header(block, check=False)
    header["qform_code"] = header["sform_code"] = 0
    unit = nibabel.AnalyzeHeader(block, check=False)["vox_units"].item().lower()
    header["xyzt_units"] = _ANALYZE_UNITS.get(unit[:2], 0)
    while 3 < header["dim"][0] < 8 and header["dim"][header["dim"][0]] == 0:  # An unused axis.
        header["dim"][0] -= 1
    return header


def read_header(path: Path) -> Any:
    with decompressing(path), opened(path) as stream:
        block = stream.read(nibabel.Nifti2Header.sizeof_hdr)
    kinds: Any = (nibabel.Nifti1Header, nibabel.Nifti2Header)
    if kind := next((kind for kind in kinds if kind.may_contain_header(block)), None):
        header = kind(block[: kind.sizeof_hdr], check=False)
    elif is_analyze(block) and extension(path).startswith(".hdr"):
        header = _from_analyze(block)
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
