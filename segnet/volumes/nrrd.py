"""NRRD files, and the named segments of 3D Slicer's .seg.nrrd."""

import gzip
import io
import itertools
import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from segnet.errors import UserError
from segnet.volumes import itk
from segnet.volumes.stored import (
    COPY_AGAIN,
    Stored,
    check_spare,
    data_file_names,
    decimal_comma,
    decompressing,
    found_data_file,
)

_DATA_FILE = r"data ?file: *(.+)"


@dataclass(frozen=True)
class Segment:
    name: str
    layer: int
    value: int | None  # None where each segment has a layer to itself, as before Slicer 4.11.


def read(path: Path) -> Stored:
    lines, end = _header(path)
    fields = _fields(lines, ": ")
    _check_commas(path, fields)
    if fields.get("encoding") in ("bz2", "bzip2"):
        raise UserError(
            f"{path} is compressed with bzip2, which ITK cannot read", remedy="save it with gzip."
        )
    files = data_files(path)
    found = sum(_data_bytes(path, file, end if file == path else 0, fields) for file in files)
    named = [path.parent / name for name in _data_names(lines)]
    if len(named) == 1 and named != files:  # ITK looks only for the name as it is written.
        with tempfile.TemporaryDirectory() as folder:
            copy, own = Path(folder, "copy.nhdr"), f"data file: {files[0].absolute()}"
            mended = (own if re.fullmatch(_DATA_FILE, line) else line for line in lines)
            copy.write_bytes(os.fsencode("\n".join([*mended, ""])))
            stored = itk.read(path, "NrrdImageIO", copy)
    else:
        stored = itk.read(path, "NrrdImageIO")
    skips = any(key.endswith("skip") and value != "0" for key, value in fields.items())
    if fields.get("encoding") in ("raw", "gz", "gzip") and not skips:
        check_spare(path, found, stored.array.nbytes, stored.geometry.size)
    return stored


def data_files(path: Path) -> list[Path]:
    return [found_data_file(path.parent, name) for name in _data_names(_header(path)[0])] or [path]


def read_segments(path: Path) -> list[Segment] | None:
    """None for an ordinary label map."""
    fields = _fields(_header(path)[0], ":=")
    if not any(re.match(r"Segment(\d+|ation)_", key) for key in fields):
        return None
    numbers = (found[1] for key in fields if (found := re.fullmatch(r"Segment(\d+)_Name", key)))
    segments = []
    for number in numbers:
        value = fields.get(f"Segment{number}_LabelValue")
        layer = fields.get(f"Segment{number}_Layer", "0" if value else number)
        if not layer.isdecimal() or not (value or "1").isdecimal():
            raise UserError(f"{path}: segment {number} has no proper layer", remedy=COPY_AGAIN)
        name = fields[f"Segment{number}_Name"].encode("utf-8", "replace").decode()
        segments.append(Segment(name, int(layer), int(value) if value else None))
    return segments


def _header(path: Path) -> tuple[list[str], int]:
    with path.open("rb") as stream:
        if stream.read(4) != b"NRRD":
            raise UserError(f"{path} has no NRRD header", remedy=COPY_AGAIN)
        stream.seek(0)
        lines = [os.fsdecode(line).strip() for line in itertools.takewhile(bytes.strip, stream)]
        return lines, stream.tell()


def _fields(lines: list[str], separator: str) -> dict[str, str]:
    parts = (line.partition(separator) for line in lines if not line.startswith("#"))
    return {key: value.strip() for key, found, value in parts if found}


def _data_names(lines: list[str]) -> list[str]:
    for number, line in enumerate(lines):
        if found := re.fullmatch(_DATA_FILE, line):
            return data_file_names(found[1], lines[number + 1 :], 1)
    return []


def _check_commas(path: Path, fields: dict[str, str]) -> None:
    """In a vector, a decimal comma shows as a number too many."""
    count = fields.get("space dimension", "4" if "time" in fields.get("space", "") else "3")
    for key in ("spacings", "thicknesses", "axis mins", "space directions", "space origin"):
        value = fields.get(key, "")
        allowed = int(count) - 1 if "(" in value and count.isdecimal() else 0
        if any(part.count(",") > allowed for part in value.split(")")):
            raise decimal_comma(path, f"{key}: {value}")


def _data_bytes(path: Path, file: Path, start: int, fields: dict[str, str]) -> int:
    if not os.path.isfile(file):  # noqa: PTH113  Unlike Path's, this takes any text.
        raise UserError(
            f"{path} keeps its voxels in {file.name}, which is missing",
            remedy="put that file beside the header, or correct the header's data file.",
        )
    if fields.get("encoding") not in ("gz", "gzip"):
        return file.stat().st_size - start
    skipped = fields.get("line skip") or fields.get("lineskip") or ""
    with file.open("rb") as stream, decompressing(file):
        stream.seek(start)
        for _ in itertools.islice(stream, int(skipped) if skipped.isdecimal() else 0):
            pass
        # ITK stops at the last voxel, and so often does not reach the checksum.
        return gzip.GzipFile(fileobj=stream).seek(0, io.SEEK_END)
