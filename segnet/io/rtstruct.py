"""Reading RT structure sets: named contours in the patient, which only a scan makes voxels of."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.dataelem import RawDataElement

from segnet.errors import UserError
from segnet.io.codec import Codec, Source
from segnet.io.dicom_files import STRUCTURE_SETS, holds_labels, no_scan, only_label_file
from segnet.io.dicom_styles import STRUCTURE_TYPE, style_of
from segnet.io.dicom_tags import damaged, parsing
from segnet.io.raw import RawVolume, ScanTags
from segnet.io.rtstruct_writing import check_mask, write
from segnet.io.segments import needs_scan
from segnet.runtime.files import checksum
from segnet.stored.style import ClassStyle
from segnet.volumes.contours import Drawing, Voxels, filled, share_inside
from segnet.volumes.geometry import Floats, Geometry
from segnet.volumes.notices import warn

_CONTOUR_DATA, _GEOMETRIC_TYPE, _CONTOURS = 0x30060050, 0x30060042, 0x30060039
_CLOSED, _XOR = b"CLOSED_PLANAR", b"CLOSEDPLANAR_XOR"
_UNDEFINED_LENGTH = 0xFFFFFFFF
_FURTHEST_MM = 1e6
_LEAST_INSIDE = 0.95  # Of a structure's points.


@dataclass(frozen=True)
class _Structure:
    name: str
    style: ClassStyle
    frame_of_reference: str | None
    contours: list[bytes]  # The closed ones, as text: most are never asked for.
    xor: bool


@dataclass(frozen=True)
class _Header:
    styles: list[tuple[str, ClassStyle]]
    tags: ScanTags


def claims(source: Source) -> bool:
    return holds_labels(source.path, STRUCTURE_SETS, source.as_labels)


def read(source: Source) -> RawVolume:
    raise needs_scan(source.path) if source.as_labels else no_scan(source.path)


def read_tags(source: Source) -> ScanTags:
    return _header(*_version(source.path)).tags


def read_names(path: Path) -> list[str]:
    return [name for name, _ in read_styles(path)]


def read_styles(path: Path) -> list[tuple[str, ClassStyle]]:
    return _header(*_version(path)).styles


def fill(
    path: Path, scan: Geometry, tags: ScanTags, wanted: Callable[[str], bool]
) -> Iterator[tuple[str, Voxels]]:
    path, version = _version(path)
    structures, own_tags = _parsed(path, version)
    drawn_on = own_tags.series_uids
    elsewhere = bool(drawn_on and tags.series_uids) and set(drawn_on).isdisjoint(tags.series_uids)
    frames = {structure.frame_of_reference for structure in structures}

    def drawing(structure: _Structure) -> Drawing:
        contours = [_points(path, text) for text in structure.contours]
        return Drawing(f"'{structure.name}' in {path}", contours, structure.xor, elsewhere)

    shares = []
    for structure in (own for own in structures if wanted(own.name)):
        own = drawing(structure)
        if len(frames) > 1 and tags.frame_of_reference:
            _check_frame(own, structure.frame_of_reference, tags.frame_of_reference)
        inside = filled(own, scan, lambda: map(drawing, structures))
        if own.contours:
            shares.append(max(share_inside(own, scan), float(inside.any()) / 2))
            if not inside.any():
                warn("these contours enclose no voxel of the scan", own.name)
            elif shares[-1] < _LEAST_INSIDE:
                warn("these contours reach beyond the scan, and are cut off", own.name)
        yield structure.name, inside
    if shares and not any(shares):
        raise UserError(
            f"the contours in {path} lie outside the scan",
            details=[f"scan: {scan}"],
            remedy="pair the RTSTRUCT with the series that it was drawn on, or with one of the "
            "same frame of reference.",
        )


def _check_frame(drawing: Drawing, own: str | None, scans: str) -> None:
    """For a set that spans several. The others are checked with the rest of their case."""
    if own and own != scans and drawing.contours:
        raise UserError(
            f"{drawing.name} is of another frame of reference than the scan",
            remedy="give the series that it was drawn on, or leave the structure out.",
        )


def _version(path: Path) -> tuple[Path, str]:
    file = only_label_file(path, STRUCTURE_SETS)
    return file, checksum(file)


@lru_cache(maxsize=4096)
def _header(path: Path, version: str) -> _Header:
    """A clinic's set takes a second to parse, and its names are asked for several times."""
    structures, tags = _parsed(path, version)
    return _Header([(own.name, own.style) for own in structures], tags)


@lru_cache(maxsize=2)
def _parsed(path: Path, version: str) -> tuple[list[_Structure], ScanTags]:
    with parsing(path):
        tags = pydicom.dcmread(path, force=True)  # Some planning systems write no preamble.
        _check_whole(path, tags)
        drawn, observed = defaultdict(list), {}
        for item in tags.ROIContourSequence:
            drawn[int(item.ReferencedROINumber)].append(item)
        for item in tags.get("RTROIObservationsSequence") or ():
            if item.get("ReferencedROINumber") is not None:
                observed[int(item.ReferencedROINumber)] = item
        described = {int(item.ROINumber): item for item in tags.StructureSetROISequence}
        if len(described) < len(tags.StructureSetROISequence):
            raise UserError(
                f"{path} gives two structures one number, so their contours cannot be told apart",
                remedy="export the structure set again.",
            )
        found = [
            _structure(item, drawn[number], observed.get(number, pydicom.Dataset()))
            for number, item in described.items()
        ]
        structures = [own for own in found if own]
        return structures, _scan_tags(tags, structures)


def _check_whole(path: Path, tags: pydicom.Dataset) -> None:
    """pydicom takes what there is of a value that the file ends in."""
    last: Any = tags.get_item(max(tags.keys()))
    is_sized = isinstance(last, RawDataElement) and last.length != _UNDEFINED_LENGTH
    if _CONTOURS not in tags or (is_sized and len(last.value or b"") < last.length):
        raise damaged(path)


def _structure(
    described: pydicom.Dataset, drawn: list[pydicom.Dataset], observed: pydicom.Dataset
) -> _Structure | None:
    """None for markers and lines. One with no contour at all is a structure that is empty."""
    contours = [own for item in drawn for own in item.get("ContourSequence") or ()]
    kinds = [_text(own, _GEOMETRIC_TYPE).upper() for own in contours]
    closed = [own for own, kind in zip(contours, kinds, strict=True) if kind in (_CLOSED, _XOR)]
    if not all(kind in (_CLOSED, _XOR, b"POINT") or kind.startswith(b"OPEN") for kind in kinds):
        raise ValueError("a contour is of no known type")
    if contours and not closed:
        return None
    return _Structure(
        str(described.get("ROIName") or "").strip() or f"ROI {described.ROINumber}",
        style_of(observed, STRUCTURE_TYPE, drawn[0] if drawn else pydicom.Dataset()),
        str(described.get("ReferencedFrameOfReferenceUID") or "") or None,
        [text for own in closed if (text := _text(own, _CONTOUR_DATA))],
        _XOR in kinds,
    )


def _text(item: pydicom.Dataset, tag: int) -> bytes:
    """As it is stored. pydicom would make an object of each number, which takes 30 times longer."""
    element: Any = item.get_item(tag)
    return bytes(element.value or b"").strip(b" \0") if element is not None else b""


def _points(path: Path, text: bytes) -> Floats:
    with parsing(path):
        points = np.array(text.split(b"\\"), np.float64).reshape(-1, 3)
    if not (np.abs(points) < _FURTHEST_MM).all():
        raise damaged(path)
    return points


def _scan_tags(tags: pydicom.Dataset, structures: list[_Structure]) -> ScanTags:
    referenced = tags.get("ReferencedFrameOfReferenceSequence") or ()
    series = [
        own
        for frame in referenced
        for study in frame.get("RTReferencedStudySequence") or ()
        for own in study.get("RTReferencedSeriesSequence") or ()
    ]
    frames = {own.frame_of_reference for own in structures if own.frame_of_reference}
    listed = {str(frame.get("FrameOfReferenceUID") or "") for frame in referenced} - {""}
    if len(listed) == 1 and len(frames) <= 1:  # Structures that were copied keep their old frame.
        frames = listed
    return ScanTags(
        "RTSTRUCT",
        str(tags.get("PatientID") or "").strip() or None,
        frames.pop() if len(frames) == 1 else None,
        tuple(str(own.SeriesInstanceUID) for own in series if own.get("SeriesInstanceUID")),
    )


CODEC = Codec(
    read,
    write,
    read_tags=read_tags,
    claims=claims,
    check_mask=check_mask,
    read_names=read_names,
    read_styles=read_styles,
    fill=fill,
    keeps_values=False,
)
