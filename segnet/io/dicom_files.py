"""Telling DICOM files from others, by their names and first bytes."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from segnet.errors import UserError
from segnet.io.formats import is_scan

_SUFFIXES = (".dcm", ".dicom", ".ima")
STRUCTURE_SETS = ("1.2.840.10008.5.1.4.1.1.481.3",)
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
    """Whether it is a SEG or an RTSTRUCT."""
    return is_dicom(file) and _sop_class(file) in (*SEGMENTATIONS, *STRUCTURE_SETS)


def segmentations(path: Path) -> list[Path]:
    """The SEG and RTSTRUCT objects in a folder, or the file if it is one."""
    return list(filter(is_segmentation, files_under(path) if path.is_dir() else [path]))


def holds_labels(path: Path, kinds: Collection[str], folder_too: bool) -> bool:
    """Archives export each object into a folder of its own, which can stand for it."""
    files = files_under(path) if folder_too and path.is_dir() else [path]
    return any(is_dicom(file) and _sop_class(file) in kinds for file in files)


def only_label_file(path: Path, kinds: Collection[str]) -> Path:
    found = [file for file in segmentations(path) if _sop_class(file) in kinds]
    if len(found) > 1:
        raise UserError(
            f"{path} holds {len(found)} {_kind_name(found[0])} objects",
            details=[str(file) for file in found[:8]],
            remedy="name the file that is meant; or, if each is one structure, write {class} for "
            "the part of their paths that differs.",
        )
    return found[0]


def no_scan(path: Path) -> UserError:
    return UserError(
        f"{path} holds a {_kind_name(segmentations(path)[0])} object: labels, and no scan",
        remedy="give the folder of the series that it was drawn on.",
    )


def _kind_name(file: Path) -> str:
    return "DICOM SEG" if _sop_class(file) in SEGMENTATIONS else "DICOM RTSTRUCT"


def _sop_class(file: Path) -> str:
    """A file's own stands near its start, before those of any that it refers to."""
    found = re.search(rb"1\.2\.840\.10008\.5\.1\.4\.1\.1(\.\d+)+", _head(file, 1024))
    return found[0].decode() if found else ""


def _without_numbers(file: Path) -> tuple[Path, str]:
    return file.parent, re.sub(r"\d+", "0", file.name)


def _head(file: Path, size: int) -> bytes:
    with file.open("rb") as stream:
        return stream.read(size)
