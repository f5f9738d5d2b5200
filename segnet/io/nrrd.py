"""NRRD files. One that 3D Slicer saved may hold named segments, whatever it is called."""

import bz2
import gzip
import io
import itertools
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from segnet.errors import UserError
from segnet.io import itk
from segnet.io.codec import Codec, Mask, Source
from segnet.io.formats import format_of
from segnet.io.raw import (
    COPY_AGAIN,
    RawVolume,
    check_own_data_file,
    check_spare,
    data_file_names,
    data_file_of,
    decimal_comma,
    decompressing,
    found_data_file,
)
from segnet.io.segments import Segment
from segnet.io.slicer_styles import style_of
from segnet.io.units import millimetres
from segnet.stored.style import ClassStyle
from segnet.volumes.geometry import Floats, Geometry, as_floats
from segnet.volumes.notices import warn

_DATA_FILE = r"data ?file: *(.+)"
_GZIP, _BZIP2 = ("gz", "gzip"), ("bz2", "bzip2")


def read(source: Source) -> RawVolume:
    lines, end = _header(path := source.path)
    fields = _fields(lines, ": ")
    _check_commas(path, fields)
    files = _data_files(path)
    check_own_data_file(path, files)
    found = sum(_data_bytes(path, file, end if file == path else 0, fields) for file in files)
    named = [path.parent / name for name in _data_names(lines)]
    with tempfile.TemporaryDirectory() as folder:
        copy = None
        if fields.get("encoding") in _BZIP2:
            copy = _without_bzip2(path, lines, end, Path(folder))
        elif len(named) == 1 and named != files:  # ITK looks only for the name as it is written.
            copy = _header_for(files[0], lines, Path(folder))
        stored = itk.read(path, "NrrdImageIO", copy)
    skips = any(key.endswith("skip") and value != "0" for key, value in fields.items())
    if fields.get("encoding") in ("raw", *_GZIP, *_BZIP2) and not skips:
        check_spare(path, found, stored.array.nbytes, stored.geometry.size)
    return replace(stored, geometry=_in_mm(path, stored.geometry, fields))


def write(mask: Mask, path: Path, more: Mapping[str, str] = {}) -> None:
    """In the unit of an NRRD scan: ITK ignores units, and mask and scan must agree there too."""
    grid, unit = mask.labels.geometry, _unit_of(mask.scan)
    scale = 1 / ((unit and millimetres(unit)) or 1)
    grid = _scaled(grid, np.full(3, scale))
    count = 1 + max((own.layer for own in mask.segments), default=0)
    image = itk.from_layers((mask.layer(mask.segments, n) for n in range(count)), count, grid)
    for key, value in more.items():
        image.SetMetaData(key, value)
    detached = len(files_written(path)) > 1
    written = data_file_of(path).with_suffix(".nhdr") if detached else path.with_suffix(".nrrd")
    sitk.WriteImage(image, written, not detached)
    if scale != 1:
        units = " ".join([f'"{unit}"'] * image.GetDimension())
        line = f"\nspace units: {units}\nspace origin:".encode()
        written.write_bytes(written.read_bytes().replace(b"\nspace origin:", line, 1))
    if count > 1:  # As Slicer writes its layers; it would take a vector for an image's.
        written.write_bytes(written.read_bytes().replace(b"\nkinds: vector", b"\nkinds: list", 1))
    written.replace(path)


def files_read(path: Path) -> list[Path]:
    return [path, *_data_files(path)]


def files_written(path: Path) -> list[Path]:
    return [path, data_file_of(path)] if path.suffix.lower() == ".nhdr" else [path]


def read_names(path: Path) -> list[str] | None:
    segments = _segments(path)
    return None if segments is None else [segment.name for segment in segments]


def read_styles(path: Path) -> list[tuple[str, ClassStyle]]:
    return [(segment.name, segment.style) for segment in _segments(path) or []]


def read_segments(path: Path, scan: Geometry | None) -> tuple[RawVolume, list[Segment]]:
    return read(Source(path)), _segments(path) or []


def _units(fields: dict[str, str]) -> list[str]:
    """Of the space's axes; with no space, of those axes that have a spacing."""
    if "space directions" in fields:
        return re.findall(r'"([^"]*)"', fields.get("space units", ""))[:3]
    units = re.findall(r'"([^"]*)"', fields.get("units", ""))
    spaced = (word.lower() != "nan" for word in fields.get("spacings", "").split())
    return list(itertools.compress(units, spaced))[:3]


def _unit_of(scan: Source | None) -> str | None:
    if scan is None or (row := format_of(scan)) is None or row.module != __name__:
        return None
    return next(iter(_units(_fields(_header(scan.path)[0], ": "))), None)


def _in_mm(path: Path, grid: Geometry, fields: dict[str, str]) -> Geometry:
    count = 2 if grid.planar else 3
    spacings = [word for word in fields.get("spacings", "").split() if word.lower() != "nan"]
    if max(fields.get("space directions", "").count("("), len(spacings)) < count:
        warn("the header gives no spacing, so sizes are in voxels", path)
        return replace(grid, spacing_known=False)
    factors = [millimetres(unit or "mm") for unit in _units(fields)]
    if None in factors:
        warn("the header's unit is no known length, so sizes are in voxels", path)
        return replace(grid, spacing_known=False)
    return _scaled(grid, np.array([*factors, 1, 1, 1][:3], np.float64))


def _scaled(grid: Geometry, factors: Floats) -> Geometry:
    """With a factor for each axis of the space."""
    if grid.planar:
        factors = np.array([*factors[:2], 1])
    if (factors == 1).all():
        return grid
    steps = factors[:, None] * grid.affine[:3, :3]
    spacing = np.linalg.norm(steps, axis=0)
    return replace(
        grid,
        spacing_mm=as_floats(spacing),
        origin_mm=as_floats(factors * grid.origin_mm),
        direction=as_floats(steps / spacing),
    )


def _data_files(path: Path) -> list[Path]:
    return [found_data_file(path.parent, name) for name in _data_names(_header(path)[0])] or [path]


def _segments(path: Path) -> list[Segment] | None:
    """None for an ordinary label map."""
    fields = _fields(_header(path)[0], ":=")
    if not any(re.match(r"Segment(\d+|ation)_", key) for key in fields):
        return None
    numbers = (found[1] for key in fields if (found := re.fullmatch(r"Segment(\d+)_Name", key)))
    segments = []
    for number in sorted(numbers, key=int):
        value = fields.get(f"Segment{number}_LabelValue")
        layer = fields.get(f"Segment{number}_Layer", "0" if value else number)
        if not layer.isdecimal() or not (value or "1").isdecimal():
            raise UserError(f"{path}: segment {number} has no proper layer", remedy=COPY_AGAIN)
        name = fields[f"Segment{number}_Name"].encode("utf-8", "replace").decode()
        style = style_of(*(fields.get(f"Segment{number}_{key}", "") for key in ("Color", "Tags")))
        segments.append(Segment(name, int(layer), int(value) if value else None, style))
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
    if fields.get("encoding") not in (*_GZIP, *_BZIP2):
        return file.stat().st_size - start
    with _unpacked(file, start, fields) as stream:
        # ITK stops at the last voxel, and so often does not reach the checksum.
        return stream.seek(0, io.SEEK_END)


@contextmanager
def _unpacked(file: Path, start: int, fields: dict[str, str]) -> Iterator[io.BufferedIOBase]:
    skipped = fields.get("line skip") or fields.get("lineskip") or ""
    with file.open("rb") as stream, decompressing(file):
        stream.seek(start)
        for _ in itertools.islice(stream, int(skipped) if skipped.isdecimal() else 0):
            pass
        yield bz2.BZ2File(stream) if fields["encoding"] in _BZIP2 else gzip.GzipFile(fileobj=stream)


def _without_bzip2(path: Path, lines: list[str], end: int, folder: Path) -> Path:
    """A header in the folder, with the voxels unpacked beside it. ITK is built without bzip2."""
    fields, voxels = _fields(lines, ": "), folder / "copy.raw"
    skipped = fields.get("byte skip") or fields.get("byteskip") or ""
    with voxels.open("wb") as plain:
        for file in _data_files(path):
            with _unpacked(file, end if file == path else 0, fields) as stream:
                stream.read(int(skipped) if skipped.isdecimal() else 0)
                shutil.copyfileobj(stream, plain)
    packing = r"encoding:|line ?skip:|byte ?skip: *\d"
    kept = [line for line in lines if not re.match(packing, line)]
    return _header_for(voxels, [kept[0], "encoding: raw", *kept[1:]], folder)


def _header_for(voxels: Path, lines: list[str], folder: Path) -> Path:
    if any(re.fullmatch(r"data ?file: *LIST.*", line) for line in lines):  # The names follow it.
        lines = list(itertools.takewhile(lambda line: not re.fullmatch(_DATA_FILE, line), lines))
    kept = [line for line in lines if not re.fullmatch(_DATA_FILE, line)]
    copy = folder / "copy.nhdr"
    copy.write_bytes(os.fsencode("\n".join([*kept, f"data file: {voxels.absolute()}", ""])))
    return copy


CODEC = Codec(
    read,
    write,
    files_read,
    files_written,
    read_names=read_names,
    read_segments=read_segments,
    read_styles=read_styles,
)
