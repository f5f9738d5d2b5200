"""Cases from the files and folders that a user names."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from segnet.cases.case import Case
from segnet.errors import UserError
from segnet.volumes.dicom_files import holds_dicom, is_dicom
from segnet.volumes.formats import FORMATS, is_scan, stem


def cases_from_paths(paths: Sequence[Path], channel: str) -> list[Case]:
    """A case per scan. Scans of one name keep the part of their path that tells them apart."""
    namesakes = defaultdict(list)
    scans = (scan for path in paths for scan in _scans_at(path))
    # Not `resolve`: a link keeps its own name.
    for file in dict.fromkeys(Path(os.path.normpath(scan.absolute())) for scan in scans):
        namesakes[stem(file).casefold()].append(file)
    cases = []
    for group in namesakes.values():
        shared = os.path.commonpath([file.parent for file in group])
        in_folder = Counter(file.parent for file in group)
        for file in group:
            last = stem(file) if in_folder[file.parent] == 1 else file.name
            name = (file.parent.relative_to(shared) / last).as_posix()
            cases.append(Case(name, {channel: file}))
    return cases


def _scans_at(path: Path) -> list[Path]:
    """A folder with DICOM files directly in it is one scan. Any other holds scans."""
    if not path.is_dir():  # One that is missing is listed with the other bad files.
        return [path]
    inside = sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
    if any(map(is_dicom, inside)):
        return [path]
    if scans := [entry for entry in inside if is_scan(entry) or holds_dicom(entry)]:
        return scans
    raise UserError(
        f"{path} holds no scan",
        remedy=f"give folders of DICOM files, or files that end in {', '.join(FORMATS)}.",
    )
