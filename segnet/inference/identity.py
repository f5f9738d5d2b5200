"""Knowing a scan again after it was moved, changed, or asked for in other words."""

import os
from collections.abc import Sequence
from pathlib import Path

from segnet.data.case import Case
from segnet.errors import UserError
from segnet.io.dicom_files import is_dicom
from segnet.io.reading import files_of_scan
from segnet.runtime.files import checksum, digest
from segnet.stored.masks import ScanIdentity
from segnet.volumes.volume import Image, content_checksum


def identity_of(case: Case, mask_folder: Path) -> ScanIdentity:
    """From the files alone. The place seen from the masks stays when a whole project moves."""
    names = sorted(case.images)
    paths = [case.images[name].resolve() for name in names]
    asked = [case.series.get(name) for name in names]
    series = [
        own if path.is_dir() or is_dicom(path) else None
        for own, path in zip(asked, paths, strict=True)
    ]
    contents = file_checksums([case.images[name] for name in names])
    nearby = [_seen_from(mask_folder.resolve(), path) for path in paths]
    aliases = [digest([nearby, series])]
    if asked != series:  # segnet 0.1 counted a series even where it means nothing.
        aliases += [digest([paths, asked]), digest([contents, asked])]
    return ScanIdentity(
        place=digest([paths, series]),
        content=digest([contents, series]),
        files=digest([contents, [None] * len(names)]),
        aliases=aliases,
    )


def with_voxels(identity: ScanIdentity, scan: Image) -> ScanIdentity:
    """These are the same in another format, and however a DICOM series was named."""
    place = scan.geometry.affine.round(3) + 0.0  # Adding 0 turns -0 into 0.
    voxels = digest([content_checksum(scan), scan.geometry.size, place.tolist()])
    return identity.model_copy(update={"voxels": voxels})


def has_changed(now: ScanIdentity, then: ScanIdentity) -> bool:
    """A folder's series need not be named again for its files to be the same."""
    same = then.content in (now.content, now.files, *now.aliases) or then.files == now.content
    return not same


def file_checksums(scans: Sequence[Path]) -> list[list[str]]:
    return [sorted(map(_checksum_or_nothing, files_or_itself(path))) for path in scans]


def files_or_itself(scan: Path) -> list[Path]:
    try:
        return files_of_scan(scan)
    except UserError:  # The reader says what is wrong, when the scan's turn comes.
        return [scan]


def _checksum_or_nothing(file: Path) -> str:
    try:
        return checksum(file)
    except OSError:  # The reader says what is wrong with it.
        return ""


def _seen_from(folder: Path, path: Path) -> str:
    on_one_drive = path.drive == folder.drive
    return (Path(os.path.relpath(path, folder)) if on_one_drive else path).as_posix()
