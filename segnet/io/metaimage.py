"""The voxels of a .mhd or .mha file, whose damage ITK reads as data or blames on a missing file."""

import math
import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from segnet.errors import UserError
from segnet.io import itk
from segnet.io.codec import Codec, Mask, Source
from segnet.io.metaimage_header import Header, read_header
from segnet.io.raw import (
    COPY_AGAIN,
    RawVolume,
    channels_first,
    check_own_data_file,
    check_spare,
    cut_short,
    data_file_names,
    data_file_of,
    decompressing,
    found_data_file,
)
from segnet.text import plural
from segnet.volumes.notices import warn


def read(source: Source) -> RawVolume:
    header = read_header(path := source.path)
    geometry, sizes, files = header.geometry(), header.sizes, _data_files(header)
    # Each file holds a row, a slice or a volume.
    if len(files) not in {math.prod(sizes[axis:]) for axis in range(1, len(sizes) + 1)}:
        raise UserError(
            f"{path} lists {plural(len(files), 'data file')} for {sizes[-1]} slices",
            remedy="correct the header's ElementDataFile.",
        )
    check_own_data_file(path, files)
    count = math.prod(sizes) * header.components // len(files)
    parts = [_values(header, _checked_place(header, file), count) for file in files]
    values = np.concatenate(parts) if len(parts) > 1 else parts[0]
    (slope,), (offset,) = (
        header.numbers([f"ElementToIntensityFunction{name}"], 1, [default])
        for name, default in (("Slope", 1), ("Offset", 0))
    )
    if slope and (slope, offset) != (1, 0):
        values = values.astype(np.float32) * float(slope) + float(offset)
    array = channels_first(values, geometry, header.components)
    return RawVolume(array, geometry, contradiction=header.contradiction())


def write(mask: Mask, path: Path) -> None:
    # ITK would take a % in any folder's name for a pattern, so it writes a .mha, which is parted.
    whole = path.with_suffix(".mha")
    sitk.WriteImage(itk.from_label_map(mask.labels), whole, not _is_detached(path))
    if not _is_detached(path):
        whole.replace(path)
        return
    header, _, voxels = whole.read_bytes().partition(b"ElementDataFile = LOCAL\n")
    whole.unlink()
    data_file_of(path).write_bytes(voxels)
    path.write_bytes(header + f"ElementDataFile = {data_file_of(path).name}\n".encode())


def files_read(path: Path) -> list[Path]:
    return [path, *_data_files(read_header(path))]


def files_written(path: Path) -> list[Path]:
    return [path, data_file_of(path)] if _is_detached(path) else [path]


def _is_detached(path: Path) -> bool:
    return path.suffix.lower() == ".mhd"


def _data_files(header: Header) -> list[Path]:
    if header.local:
        return [header.path]
    value, folder = header.fields["ElementDataFile"], header.path.parent
    if os.path.isfile(folder / value):  # noqa: PTH113  Even if its name looks like a pattern.
        return [folder / value]
    lines = [line for line in header.following if " = " not in line]
    return [
        found_data_file(folder, name) for name in data_file_names(value, lines, header.sizes[-1])
    ]


def _checked_place(header: Header, file: Path) -> Path:
    path = header.path
    own = path.with_suffix(file.suffix)
    if not os.path.isfile(file):  # noqa: PTH113
        renamed = f"; was it renamed to {own.name}?" if own != path and own.is_file() else ""
        raise UserError(
            f"{path} keeps its voxels in {file.name}, which is missing{renamed}",
            remedy="put that file beside the header, or correct the header's ElementDataFile.",
        )
    if not Path(os.path.normpath(file.absolute())).is_relative_to(
        os.path.normpath(path.absolute().parent)
    ):
        warn("the header takes its voxels from outside its folder", f"{path} ({file})")
    return file


def _values(header: Header, file: Path, count: int) -> NDArray[Any]:
    dtype, skipped = header.dtype, header.integer("HeaderSize", 0)
    start = skipped if skipped > 0 else header.end if header.local else 0
    needed, found = count * dtype.itemsize, file.stat().st_size - start
    if not header.flag("BinaryData", default=True):
        return _from_text(file, start, count, dtype)
    if header.flag("CompressedData") or file.suffix.lower() == ".gz":
        data = _inflated(file, start, needed)
        _check_length(header, file, len(data), needed)
        return np.frombuffer(data, dtype, count)
    if skipped == -1 and found > needed:  # The voxels are the file's last bytes.
        start, found = start + found - needed, needed
    _check_length(header, file, found, needed)
    return np.fromfile(file, dtype, count, offset=start)


def _check_length(header: Header, file: Path, found: int, needed: int) -> None:
    if found < needed:
        raise cut_short(file, found, needed)
    check_spare(file, found, needed, header.sizes)
    if found > needed:
        warn(
            "bytes after the last voxel are not read; if they come first, set HeaderSize = -1",
            f"{file} ({plural(found - needed, 'byte')})",
        )


def _inflated(file: Path, start: int, needed: int) -> bytes:
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # Either a zlib or a gzip stream.
    with decompressing(file):
        data = inflater.decompress(memoryview(file.read_bytes())[start:], 2 * needed)
        if needed <= len(data) < 2 * needed and not inflater.eof:
            raise EOFError("its checksum is missing")
    return data


def _from_text(file: Path, start: int, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    words = file.read_bytes()[start:].split()
    if len(words) != count:
        raise UserError(f"{file} holds {len(words):,} numbers, not {count:,}", remedy=COPY_AGAIN)
    try:
        return np.array(words, np.float64).astype(dtype)
    except ValueError as error:
        raise UserError(f"{file} holds text that is no number", remedy=COPY_AGAIN) from error


CODEC = Codec(read, write, files_read, files_written)
