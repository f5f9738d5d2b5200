"""What a SEG or an RTSTRUCT takes from the series that it refers to."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pydicom
from numpy.typing import NDArray
from pydicom.datadict import dictionary_VR
from pydicom.uid import generate_uid
from pydicom.valuerep import validate_value

from segnet.errors import UserError
from segnet.io.codec import Mask, Source
from segnet.io.dicom_files import is_dicom
from segnet.io.dicom_headers import Slice
from segnet.io.dicom_series import any_slice, chosen, stacked
from segnet.io.dicom_styles import long_string
from segnet.volumes.notices import warn
from segnet.volumes.slices import own_planes

# The objects must have these, if only empty. Anonymisers drop them, or fill them with anything.
COPIED = (
    "PatientID", "PatientName", "PatientBirthDate", "PatientSex", "ReferringPhysicianName",
    "AccessionNumber", "StudyID", "StudyDate", "StudyTime",
)  # fmt: skip
EXPORT_AGAIN = "export the series again from the archive, or choose another --format."
_FIRST_NUMBER = 1000


def check_placed(scan: Source, kind: str) -> None:
    if not scan.path.is_dir() and not is_dicom(scan.path):
        raise UserError(
            f"{scan.path} is no folder of DICOM files, and a {kind} must refer to a series",
            remedy="give the series' folder, or choose another --format, such as seg.nrrd.",
        )
    one = any_slice(scan.path, scan.series)
    if one.position_mm is None or not (one.has_axes and one.has_spacing):
        raise UserError(
            f"{scan.path} does not say where in the patient it lies, as a {kind} must",
            remedy="choose another --format, such as seg.nrrd.",
        )


def slices_under(mask: Mask) -> tuple[Path, list[Slice], NDArray[Any]]:
    """The scan, its own slices, and the mask's plane for each of these."""
    if mask.scan is None:
        raise ValueError("a DICOM object must refer to a series")
    scan = mask.scan.path
    slices, geometry = stacked(scan, chosen(scan, mask.scan.series))
    if not geometry.matches(mask.labels.geometry):
        raise UserError(
            f"the mask is not on the grid of {scan}",
            details=[f"series: {geometry}", f"mask:   {mask.labels.geometry}"],
            remedy="segment the series again; has it changed meanwhile?",
        )
    return scan, slices, mask.labels.array[own_planes(geometry)]


def source_headers(scan: Path, files: Sequence[Path], kind: str) -> list[pydicom.Dataset]:
    sources: list[pydicom.Dataset] = [
        pydicom.dcmread(file, stop_before_pixels=True, force=True) for file in files
    ]
    first = sources[0]
    first.decode()  # Its text goes into an object with another character set.
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID"):
        if len({tags.get(keyword) for tags in sources}) > 1 or not first.get(keyword):
            raise UserError(
                f"the slices in {scan} share no {keyword}, so no {kind} can refer to them",
                remedy=EXPORT_AGAIN,
            )
    if not all(tags.get("SOPInstanceUID") and tags.get("SOPClassUID") for tags in sources):
        raise UserError(
            f"slices in {scan} have no SOP UIDs, so no {kind} can refer to them",
            remedy=EXPORT_AGAIN,
        )
    if not (frame := first.get("FrameOfReferenceUID")):
        warn(f"the series has no FrameOfReferenceUID, so its {kind} gets a new one", scan)
        frame = generate_uid(entropy_srcs=[first.SeriesInstanceUID])
    for tags in sources:
        tags.FrameOfReferenceUID = frame
    return sources


def copied_tags(source: pydicom.Dataset) -> list[pydicom.DataElement]:
    """Archives refuse a value that breaks the standard, so it is left empty. Never the patient."""
    found = []
    for keyword in COPIED:
        tag, text = pydicom.tag.Tag(keyword), str(source.get(keyword) or "").strip()
        kind = dictionary_VR(tag)
        # Old scanners write 2001.12.31 and 23:59:59.
        text = text.replace({"DA": ".", "TM": ":"}.get(kind, "\0"), "")
        if keyword not in ("PatientID", "PatientName") and not _is_valid(keyword, kind, text):
            text = ""
        found.append(pydicom.DataElement(tag, kind, text, validation_mode=pydicom.config.IGNORE))
    return found


def _is_valid(keyword: str, kind: str, text: str) -> bool:
    try:
        validate_value(kind, text.encode(), pydicom.config.RAISE)
    except ValueError:
        return False
    return text in ("M", "F", "O") if keyword == "PatientSex" else "\\" not in text


def series_number(source: pydicom.Dataset) -> int:
    """Viewers sort by it, so masks come after the scans, and in their order."""
    own = str(source.get("SeriesNumber"))
    return _FIRST_NUMBER + (int(own) if own.isdecimal() and len(own) < 10 else 0)


def series_description(model: str) -> str:
    return long_string(f"segnet, for research only: {model}".removesuffix(": "))
