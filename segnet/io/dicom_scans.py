"""Which scans a DICOM file or folder holds, by their headers alone."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from segnet.errors import UserError
from segnet.io.dicom_files import is_dicom
from segnet.io.dicom_headers import Slice, slices_in
from segnet.io.dicom_series import Series, matching, series_in, without_asides
from segnet.io.raw import ScanTags
from segnet.volumes.notices import collect_notices

# Radiographs, ultrasound, photographs and planar scintigraphy: each picture stands alone.
_PICTURES = {
    "CR", "DX", "MG", "RG", "IO", "PX", "XA", "RF", "BMD", "RTIMAGE",
    "US", "OP", "XC", "ES", "GM", "DMS", "NM",
}  # fmt: skip
IN_SLICES = ("CT", "MR", "PT")


@dataclass(frozen=True)
class DicomScan:
    path: Path  # A file that is a whole scan, or else the deepest folder that has all its files.
    series: str | None  # What picks it there. None if nothing else could be meant.
    uid: str
    description: str
    tags: ScanTags
    files: tuple[Path, ...]
    instance_uids: frozenset[str]
    study_uid: str | None
    slices: Sequence[Slice] = field(repr=False, compare=False)


def scans_in(path: Path) -> list[DicomScan]:
    """At any depth. Localisers, dose pages, segmentations and contours are no scans."""
    if not path.is_dir():
        return [_scan(path, None, slices_in(path))] if is_whole_scan(path) else []
    with collect_notices():  # Reading says them.
        found = without_asides(series_in(path))
    return [scan for series in found for scan in _scans_of(series, found)]


def matching_scans(scans: Sequence[DicomScan], wanted: str) -> list[DicomScan]:
    """Those that `data.series` would pick among these."""
    found = matching([Series(scan.uid, scan.description, scan.slices) for scan in scans], wanted)
    files = {series.slices[0].file for series in found}
    return [scan for scan in scans if not files.isdisjoint(scan.files)]


def is_whole_scan(file: Path) -> bool:
    """A volume or an X-ray in one file, and not a slice of a series. False if it is damaged."""
    try:
        return is_dicom(file) and is_whole(slices_in(file))
    except (UserError, OSError):
        return False


def is_whole(slices: Sequence[Slice]) -> bool:
    """Of the slices of one file."""
    if not slices or slices[0].instance.is_part:
        return False
    if len(slices) > 1:
        return True
    modality, is_placed = slices[0].instance.tags.modality, slices[0].position_mm is not None
    if is_placed:
        return modality in _PICTURES and not slices[0].has_thickness
    return modality not in IN_SLICES


def _scans_of(series: Series, found: Sequence[Series]) -> list[DicomScan]:
    files = list(dict.fromkeys(one.file for one in series.slices))
    # Several volumes of one series, such as mosaics, are the channels of one scan.
    apart = len(files) == 1 or all(one.position_mm is None for one in series.slices)
    if apart and all(map(is_whole_scan, files)):
        return [_scan(file, None, slices_in(file)) for file in files]
    if series.is_aside and series.slices[0].instance.tags.modality in IN_SLICES:
        return []
    folder = Path(os.path.commonpath([file.parent for file in files]))
    others = (own.slices[0].file for own in found if own is not series)
    is_alone = not any(file.is_relative_to(folder) for file in others)
    return [_scan(folder, None if is_alone else series.uid, series.slices)]


def _scan(path: Path, series: str | None, slices: Sequence[Slice]) -> DicomScan:
    first, files = slices[0].instance, tuple(dict.fromkeys(one.file for one in slices))
    uids = frozenset(one.instance.uid for one in slices)
    return DicomScan(
        path,
        series,
        first.series_uid,
        first.description,
        first.tags,
        files,
        uids,
        first.study_uid,
        slices,
    )
