"""Telling DICOM files from others, by their names and first bytes."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from segnet.errors import UserError
from segnet.volumes.formats import is_scan

_SUFFIXES = (".dcm", ".dicom", ".ima")
# By SOP class, which stands near a file's start.
_STRUCTURE_SET, _SEGMENTATION = b"1.2.840.10008.5.1.4.1.1.481.3", b"1.2.840.10008.5.1.4.1.1.66.4"


def is_dicom(file: Path) -> bool:
    if is_scan(file) or file.name.upper() == "DICOMDIR" or not file.is_file():
        return False
    return file.suffix.lower() in _SUFFIXES or _head(file, 132)[128:] == b"DICM"


def holds_dicom(path: Path) -> bool:
    return any(map(is_dicom, files_under(path) if path.is_dir() else [path]))


def files_under(folder: Path) -> Iterator[Path]:
    """In a fixed order, through links, and without hidden files and folders."""
    seen = set()
    for place, folders, names in os.walk(folder, followlinks=True):
        seen.add(os.path.realpath(place))
        inner = (name for name in folders if not name.startswith(".") and name != "__MACOSX")
        folders[:] = sorted(n for n in inner if os.path.realpath(Path(place, n)) not in seen)
        yield from (Path(place, name) for name in sorted(names) if not name.startswith("."))


def slice_files(folder: Path) -> list[Path]:
    """The DICOM files, and those that are numbered like them, as these may be damaged slices."""
    files = {file: is_dicom(file) for file in files_under(folder)}
    kinds = {_without_numbers(file) for file, dicom in files.items() if dicom}
    return [file for file in files if _without_numbers(file) in kinds]


def refuse_contours(path: Path) -> None:
    """Say what to do with labels that are DICOM objects."""
    heads = [_head(file, 1024) for file in (slice_files(path) if path.is_dir() else [path])]
    if any(_STRUCTURE_SET in head for head in heads):
        raise UserError(
            f"{path} holds an RTSTRUCT: contours, and no voxels",
            remedy="convert it to masks on the scan's grid, with dcmrtstruct2nii, plastimatch "
            "convert, or 3D Slicer with SlicerRT, and point data.labels at these.",
        )
    if any(_SEGMENTATION in head for head in heads):
        raise UserError(
            f"{path} holds a DICOM SEG object, which segnet does not read",
            remedy="convert it with dcmqi's segimage2itkimage, or save it as .seg.nrrd in Slicer.",
        )


def _without_numbers(file: Path) -> tuple[Path, str]:
    return file.parent, re.sub(r"\d+", "0", file.name)


def _head(file: Path, size: int) -> bytes:
    with file.open("rb") as stream:
        return stream.read(size)
