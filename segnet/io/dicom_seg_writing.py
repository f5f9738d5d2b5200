"""Writing a mask as a DICOM SEG object of its series, through highdicom, which is an extra."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.uid import CTImageStorage, generate_uid
from pydicom.valuerep import format_number_as_ds

from segnet.errors import UserError, first_line, need_extra
from segnet.io.codec import Mask, Source
from segnet.io.dicom_files import holds_dicom
from segnet.io.dicom_headers import Instance, Slice
from segnet.io.dicom_references import (
    EXPORT_AGAIN,
    check_placed,
    copied_tags,
    series_description,
    series_number,
    slices_under,
    source_headers,
)
from segnet.io.dicom_scans import IN_SLICES
from segnet.io.dicom_series import any_slice
from segnet.io.dicom_stack import heights_mm
from segnet.io.dicom_styles import SEGMENT_TYPE, add_codes, long_string
from segnet.io.segments import check_names, colour_of
from segnet.version import __version__
from segnet.volumes.geometry import Geometry
from segnet.volumes.slices import upright_grid

_KIND = "DICOM SEG"
_LONGEST_LABEL = 64  # Bytes.
_OF_FRAMES = (
    "NumberOfFrames", "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence",
    "SpacingBetweenSlices", "DimensionOrganizationType",
)  # fmt: skip


def check_mask(names: Sequence[str], scan: Source | None) -> None:
    check_names(names, ".dcm", _LONGEST_LABEL)
    need_extra("dicom", "writing DICOM SEG", "highdicom")
    # An X-ray has no place, and its SEG lies on its pixels instead.
    if scan and not (holds_dicom(scan.path) and _is_picture(any_slice(scan.path, scan.series))):
        check_placed(scan, _KIND)


def write(mask: Mask, path: Path) -> None:
    folder, slices, planes = slices_under(mask)
    sources = _picture(slices[0]) if _is_picture(slices[0]) else _stand_ins(folder, slices)
    # highdicom refuses some of what anonymisers write, so these go round it.
    kept = copied_tags(sources[0])
    for element in kept:
        sources[0].add_new(element.tag, element.VR, None)
    try:
        made = _segmentation(sources, planes, mask)
    except (ValueError, AttributeError, KeyError, TypeError) as error:
        raise UserError(
            f"no DICOM SEG object can refer to {folder}: {first_line(error)}", remedy=EXPORT_AGAIN
        ) from error
    for element in kept:
        made.add(element)
    if _is_picture(slices[0]):
        made.setdefault("PatientOrientation", None)
    else:
        _refer_to_slices(made, slices)
        _set_measures(made, slices, mask.labels.geometry)
    made.save_as(path)


def _is_picture(one: Slice) -> bool:
    is_alone = one.position_mm is None and one.instance.frames == 1
    return is_alone and one.instance.tags.modality not in IN_SLICES


def _picture(one: Slice) -> list[pydicom.Dataset]:
    tags = pydicom.dcmread(one.file, stop_before_pixels=True, force=True)
    tags.decode()  # Its text goes into an object with another character set.
    tags.pop("FrameOfReferenceUID", None)
    return [tags]


def _stand_ins(scan: Path, slices: Sequence[Slice]) -> list[pydicom.Dataset]:
    """Each slice as a classic file whose UID is its number.

    highdicom knows no SPECT, mosaic or echoes, and wants equal what differs only by rounding.
    """
    first = source_headers(scan, list(dict.fromkeys(one.file for one in slices)), _KIND)[0]
    shared: dict[Any, Any] = {own.tag: own for own in first if own.keyword not in _OF_FRAMES}
    model, stand_ins = slices[0], []
    for number, one in enumerate(slices):
        own = pydicom.Dataset()
        own.SOPClassUID, own.SOPInstanceUID = CTImageStorage, f"1.{number}"
        own.Columns, own.Rows = model.size
        own.ImageOrientationPatient = _decimals(model.axes)
        own.ImagePositionPatient = _decimals(one.position_mm)
        own.PixelSpacing = _decimals(model.spacing_mm[1::-1])
        own.SliceThickness = format_number_as_ds(float(model.spacing_mm[2]))
        stand_ins.append(pydicom.Dataset(shared | {element.tag: element for element in own}))
    return stand_ins


def _refer_to_slices(made: pydicom.Dataset, slices: Sequence[Slice]) -> None:
    """In place of their stand-ins."""
    for frame in made.PerFrameFunctionalGroupsSequence:
        # Frames share these items, so each gets new ones.
        derived = deepcopy(frame.DerivationImageSequence[0])
        source = derived.SourceImageSequence[0]
        one = slices[int(source.ReferencedSOPInstanceUID.removeprefix("1."))]
        source.update(_reference(one.instance))
        if one.instance.frames > 1:
            source.ReferencedFrameNumber = one.frame + 1
        if one.tile:
            source.SpatialLocationsPreserved = "NO"
        frame.add_new("DerivationImageSequence", "SQ", [derived])
    instances = {one.instance.uid: one.instance for one in slices}
    made.SourceImageSequence = [_reference(own) for own in instances.values()]
    series = made.ReferencedSeriesSequence[0]
    series.ReferencedInstanceSequence = [_reference(own) for own in instances.values()]


def _reference(instance: Instance) -> pydicom.Dataset:
    item = pydicom.Dataset()
    item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = instance.sop_class, instance.uid
    return item


def _set_measures(made: pydicom.Dataset, slices: Sequence[Slice], grid: Geometry) -> None:
    """Readers place frames by the distance of slices. Uneven ones each give their thickness."""
    shared = made.SharedFunctionalGroupsSequence[0]
    measures = shared.PixelMeasuresSequence[0]
    if grid.size[2] == len(slices):
        measures.SpacingBetweenSlices = format_number_as_ds(upright_grid(grid).spacing_mm[2])
        if not slices[0].has_thickness:
            measures.SliceThickness = measures.SpacingBetweenSlices
        return
    del shared.PixelMeasuresSequence
    heights = heights_mm(slices)
    thickness = np.gradient(heights)
    if np.ptp(said := [one.spacing_mm[2] for one in slices]):
        thickness = np.array(said)
    normal = np.cross(*grid.axes.T[:2])
    for frame in made.PerFrameFunctionalGroupsSequence:
        height = normal @ np.array(frame.PlanePositionSequence[0].ImagePositionPatient, np.float64)
        own = pydicom.Dataset()
        own.PixelSpacing = measures.PixelSpacing
        own.SliceThickness = _decimals(thickness[np.abs(heights - height).argmin()])
        frame.PixelMeasuresSequence = [own]


def _decimals(numbers: Any) -> list[str]:
    return [format_number_as_ds(float(number)) for number in np.ravel(numbers)]


def _pixels(planes: Any, mask: Mask) -> Any:
    """Segments' numbers or, where these overlap, a last axis with a mask of each."""
    count = len(mask.segments)
    if not mask.labels.overlaps:
        return planes.astype(np.uint8 if count < 256 else np.uint16, copy=False)
    stack = np.zeros((count, *planes.shape), np.uint8)  # What is never written takes no memory.
    for number, frames in enumerate(stack, start=1):
        codes = mask.labels.codes_of([number])
        for frame, plane in zip(frames, planes, strict=True):
            frame[np.isin(plane, codes, kind="sort")] = 1
    return np.moveaxis(stack, 0, -1)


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
        _pixels(planes, mask),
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
