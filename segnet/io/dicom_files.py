"""Telling DICOM files from others, by their names and first bytes."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from segnet.errors import UserError
from segnet.io.formats import is_scan

_SUFFIXES = (".dcm", ".dicom", ".ima")
_STRUCTURE_SET = "1.2.840.10008.5.1.4.1.1.481.3"
SEGMENTATIONS = ("1.2.840.10008.5.1.4.1.1.66.4", "1.2.840.10008.5.1.4.1.1.66.7")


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


def is_segmentation(file: Path) -> bool:
    return is_dicom(file) and _sop_class(file) in SEGMENTATIONS


def segmentations(path: Path) -> list[Path]:
    """The DICOM SEG objects in a folder, or the file if it is one."""
    return list(filter(is_segmentation, files_under(path) if path.is_dir() else [path]))


def no_scan(path: Path) -> UserError:
    return UserError(
        f"{path} holds a DICOM SEG object: labels, and no scan",
        remedy="give the folder of the series that it was drawn on.",
    )


def refuse_contours(path: Path) -> None:
    files = slice_files(path) if path.is_dir() else [path]
    if _STRUCTURE_SET in map(_sop_class, files):
        raise UserError(
            f"{path} holds an RTSTRUCT: contours, and no voxels",
            remedy="convert it to masks on the scan's grid, with dcmrtstruct2nii, plastimatch "
            "convert, or 3D Slicer with SlicerRT, and point data.labels at these.",
        )


def _sop_class(file: Path) -> str:
    """A file's own stands near its start, before those of any that it refers to."""
    found = re.search(rb"1\.2\.840\.10008\.5\.1\.4\.1\.1(\.\d+)+", _head(file, 1024))
    return found[0].decode() if found else ""


def _without_numbers(file: Path) -> tuple[Path, str]:
    return file.parent, re.sub(r"\d+", "0", file.name)


def _head(file: Path, size: int) -> bytes:
    with file.open("rb") as stream:
        return stream.read(size)
