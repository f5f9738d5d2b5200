"""Writing a mask as a DICOM SEG object of its series, through highdicom, which is an extra."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.uid import generate_uid
from pydicom.valuerep import format_number_as_ds

from segnet.errors import UserError, first_line, need_extra
from segnet.io.codec import Mask, Source
from segnet.io.dicom_series import any_slice, chosen, stacked
from segnet.io.segments import check_names, colour
from segnet.version import __version__
from segnet.volumes.notices import warn

# A SEG must have these, if only empty. Anonymisers drop them, or fill them with what highdicom
# refuses, so they go round it.
_COPIED = (
    "PatientID", "PatientName", "PatientBirthDate", "PatientSex", "ReferringPhysicianName",
    "AccessionNumber", "StudyID", "StudyDate", "StudyTime",
)  # fmt: skip
_LONGEST_LABEL = 64  # Bytes.
_OTHER_FORMAT = "export the series again from the archive, or choose another --format."


def check_mask(names: Sequence[str], scan: Source | None) -> None:
    check_names(names, ".dcm", _LONGEST_LABEL)
    need_extra("dicom", "writing DICOM SEG", "highdicom")
    if scan is None:
        return
    if not scan.path.is_dir():
        raise UserError(
            f"{scan.path} is no folder of DICOM files, and a DICOM SEG must refer to a series",
            remedy="give the series' folder, or choose another --format, such as seg.nrrd.",
        )
    one = any_slice(scan.path, scan.series)
    if one.position_mm is None or not (one.has_axes and one.has_spacing):
        raise UserError(
            f"{scan.path} does not say where in the patient it lies, as a DICOM SEG must",
            remedy="choose another --format, such as seg.nrrd.",
        )


def write(mask: Mask, path: Path) -> None:
    if mask.scan is None:
        raise ValueError("a DICOM SEG must refer to a series")
    numbers, names, folder = mask.labels, [one.name for one in mask.segments], mask.scan.path
    slices, geometry = stacked(folder, chosen(folder, mask.scan.series))
    if not geometry.matches(numbers.geometry):
        raise UserError(
            f"the mask is not on the grid of {folder}",
            details=[f"series: {geometry}", f"mask:   {numbers.geometry}"],
            remedy="segment the series again; has it changed meanwhile?",
        )
    files = list(dict.fromkeys(one.file for one in slices))
    sources = _sources(folder, files)
    kept = [sources[0].pop(pydicom.tag.Tag(keyword), None) for keyword in _COPIED]
    for keyword in _COPIED:
        setattr(sources[0], keyword, None)
    # highdicom takes planes in the order of the sources, and of an enhanced file's frames.
    order = np.argsort([one.frame for one in slices]) if len(files) == 1 else slice(None)
    try:
        made = _segmentation(sources, numbers.array[order], names)
    except (ValueError, AttributeError, KeyError, TypeError) as error:
        raise UserError(
            f"no DICOM SEG object can refer to {folder}: {first_line(error)}", remedy=_OTHER_FORMAT
        ) from error
    for element in filter(None, kept):
        made.add(element)
    # highdicom copies the series' tag, which is often wrong, and readers place frames by it.
    measures = made.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
    measures.SpacingBetweenSlices = format_number_as_ds(geometry.spacing_mm[2])
    measures.SliceThickness = measures.get("SliceThickness") or measures.SpacingBetweenSlices
    made.save_as(path)


def _sources(folder: Path, files: Sequence[Path]) -> Sequence[pydicom.Dataset]:
    sources = [pydicom.dcmread(file, stop_before_pixels=True, force=True) for file in files]
    first = sources[0]
    first.decode()  # Its text goes into an object with another character set.
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID"):
        if len({tags.get(keyword) for tags in sources}) > 1 or not first.get(keyword):
            raise UserError(
                f"the slices in {folder} share no {keyword}, so no DICOM SEG can refer to them",
                remedy=_OTHER_FORMAT,
            )
    if not (frame := first.get("FrameOfReferenceUID")):
        warn("the series has no FrameOfReferenceUID, so its DICOM SEG gets a new one", folder)
        frame = generate_uid(entropy_srcs=[first.SeriesInstanceUID])
    # The slices were found to be alike but for rounding; highdicom wants them equal.
    for tags in sources:
        tags.FrameOfReferenceUID = frame
        if "ImageOrientationPatient" in first:
            tags.ImageOrientationPatient = first.ImageOrientationPatient
    first.setdefault("SliceThickness", None)
    for own in first.get("PerFrameFunctionalGroupsSequence", [])[:1]:
        shared = first.setdefault("SharedFunctionalGroupsSequence", [pydicom.Dataset()]).value[0]
        for keyword in ("PlaneOrientationSequence", "PixelMeasuresSequence"):
            if keyword in own:
                shared.add(own[keyword])
    return sources


def _segmentation(sources: Sequence[pydicom.Dataset], planes: Any, names: Sequence[str]) -> Any:
    import highdicom
    from pydicom.sr.codedict import codes

    algorithm = highdicom.AlgorithmIdentificationSequence(
        "segnet", codes.DCM.ArtificialIntelligence, __version__
    )
    segments = [
        highdicom.seg.SegmentDescription(
            number,
            name,
            codes.SCT.Tissue,  # A class has only its name, so the codes are the most general ones.
            codes.SCT.Tissue,
            "AUTOMATIC",
            algorithm,
            display_color=highdicom.color.CIELabColor.from_rgb(
                *(round(255 * part) for part in colour(number))
            ),
        )
        for number, name in enumerate(names, start=1)
    ]
    return highdicom.seg.Segmentation(
        sources,
        planes.astype(np.uint8 if len(names) < 256 else np.uint16, copy=False),
        "BINARY",  # Few viewers read the newer LABELMAP.
        segments,
        series_instance_uid=generate_uid(),
        series_number=1000,
        sop_instance_uid=generate_uid(),
        instance_number=1,
        manufacturer="segnet",
        manufacturer_model_name="segnet",
        software_versions=__version__,
        device_serial_number="0",
        content_label="SEGNET",
        omit_empty_frames=bool(planes.any()),  # An object must have a frame.
        series_description="segnet segmentation, for research only",
        content_qualification="RESEARCH",
        specific_character_set="ISO_IR 192",
    )
