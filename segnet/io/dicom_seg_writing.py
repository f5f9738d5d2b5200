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
from segnet.io.dicom_references import (
    EXPORT_AGAIN,
    check_placed,
    copied_tags,
    series_description,
    series_number,
    slices_under,
    source_headers,
)
from segnet.io.dicom_styles import SEGMENT_TYPE, add_codes, long_string
from segnet.io.segments import check_names, colour_of
from segnet.version import __version__

_KIND = "DICOM SEG"
_LONGEST_LABEL = 64  # Bytes.


def check_mask(names: Sequence[str], scan: Source | None) -> None:
    check_names(names, ".dcm", _LONGEST_LABEL)
    need_extra("dicom", "writing DICOM SEG", "highdicom")
    if scan:
        check_placed(scan, _KIND)


def write(mask: Mask, path: Path) -> None:
    folder, slices, planes = slices_under(mask)
    files = list(dict.fromkeys(one.file for one in slices))
    sources = _sources(folder, files)
    # highdicom refuses some of what anonymisers write, so these go round it.
    kept = copied_tags(sources[0])
    for element in kept:
        sources[0].add_new(element.tag, element.VR, None)
    # highdicom takes planes in the order of the sources, and of an enhanced file's frames.
    order = np.argsort([one.frame for one in slices]) if len(files) == 1 else slice(None)
    try:
        made = _segmentation(sources, planes[order], mask)
    except (ValueError, AttributeError, KeyError, TypeError) as error:
        raise UserError(
            f"no DICOM SEG object can refer to {folder}: {first_line(error)}", remedy=EXPORT_AGAIN
        ) from error
    for element in kept:
        made.add(element)
    # highdicom copies the series' tag, which is often wrong, and readers place frames by it.
    measures = made.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
    measures.SpacingBetweenSlices = format_number_as_ds(mask.labels.geometry.spacing_mm[2])
    measures.SliceThickness = measures.get("SliceThickness") or measures.SpacingBetweenSlices
    made.save_as(path)


def _sources(folder: Path, files: Sequence[Path]) -> Sequence[pydicom.Dataset]:
    sources = source_headers(folder, files, _KIND)
    first = sources[0]
    # The slices were found to be alike but for rounding; highdicom wants them equal.
    for tags in sources:
        if "ImageOrientationPatient" in first:
            tags.ImageOrientationPatient = first.ImageOrientationPatient
    first.setdefault("SliceThickness", None)
    for own in first.get("PerFrameFunctionalGroupsSequence", [])[:1]:
        shared = first.setdefault("SharedFunctionalGroupsSequence", [pydicom.Dataset()]).value[0]
        for keyword in ("PlaneOrientationSequence", "PixelMeasuresSequence"):
            if keyword in own:
                shared.add(own[keyword])
    return sources


def _segmentation(sources: Sequence[pydicom.Dataset], planes: Any, mask: Mask) -> Any:
    import highdicom
    from pydicom.sr.codedict import codes

    algorithm = highdicom.AlgorithmIdentificationSequence(
        long_string(f"segnet {mask.model}".strip()), codes.DCM.ArtificialIntelligence, __version__
    )
    segments = []
    for number, segment in enumerate(mask.segments, start=1):
        tissue = codes.SCT.Tissue  # The most general code, for a class that has only its name.
        colour = highdicom.color.CIELabColor.from_rgb(*colour_of(segment, number))
        described = highdicom.seg.SegmentDescription(
            number, segment.name, tissue, tissue, "AUTOMATIC", algorithm, display_color=colour
        )
        add_codes(described, SEGMENT_TYPE, segment.style)
        segments.append(described)
    return highdicom.seg.Segmentation(
        sources,
        planes.astype(np.uint8 if len(segments) < 256 else np.uint16, copy=False),
        "BINARY",  # Few viewers read the newer LABELMAP.
        segments,
        series_instance_uid=generate_uid(),
        series_number=series_number(sources[0]),
        sop_instance_uid=generate_uid(),
        instance_number=1,
        manufacturer="segnet",
        manufacturer_model_name="segnet",
        software_versions=__version__,
        device_serial_number="0",
        content_label="SEGNET",
        omit_empty_frames=bool(planes.any()),  # An object must have a frame.
        series_description=series_description(mask.model),
        content_qualification="RESEARCH",
        specific_character_set="ISO_IR 192",
    )
