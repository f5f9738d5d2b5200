"""NRRD files, and the named segments of 3D Slicer's .seg.nrrd."""

import gzip
import io
import itertools
import os
import re
from dataclasses import dataclass
from pathlib import Path

from segnet.errors import UserError
from segnet.volumes import itk
from segnet.volumes.stored import COPY_AGAIN, Stored, data_file_names, decimal_comma, decompressing


@dataclass(frozen=True)
class Segment:
    name: str
    layer: int
    value: int | None  # None where each segment has a layer to itself, as before Slicer 4.11.


def read(path: Path) -> Stored:
    lines, end = _header(path)
    fields = _fields(lines, ": ")
    for key in ("spacings", "thicknesses", "axis mins"):
        if "," in fields.get(key, ""):
            raise decimal_comma(path, f"{key}: {fields[key]}")
    if fields.get("encoding") in ("bz2", "bzip2"):
        raise UserError(
            f"{path} is compressed with bzip2, which ITK cannot read", remedy="save it with gzip."
        )
    for file in data_files(path):
        if not file.is_file():
            raise UserError(
                f"{path} keeps its voxels in {file.name}, which is missing",
                remedy="put that file beside the header, or correct the header's data file.",
            )
        if fields.get("encoding") in ("gz", "gzip"):
            skipped = fields.get("line skip") or fields.get("lineskip") or ""
            _check_gzip(
                file, end if file == path else 0, int(skipped) if skipped.isdecimal() else 0
            )
    return itk.read(path, "NrrdImageIO")


def data_files(path: Path) -> list[Path]:
    lines, _ = _header(path)
    for number, line in enumerate(lines):
        if found := re.fullmatch(r"data ?file: *(.+)", line):
            return [path.parent / n for n in data_file_names(found[1], lines[number + 1 :], 1)]
    return [path]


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


def _check_gzip(file: Path, start: int, skipped_lines: int) -> None:
    """ITK stops at the last voxel, and so often does not reach the checksum."""
    with file.open("rb") as stream, decompressing(file):
        stream.seek(start)
        for _ in itertools.islice(stream, skipped_lines):
            pass
        gzip.GzipFile(fileobj=stream).seek(0, io.SEEK_END)
