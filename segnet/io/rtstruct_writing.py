"""Writing a mask as an RT structure set, whose contours lie on the slices of its series."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path

import numpy as np
import pydicom
from pydicom.uid import ImplicitVRLittleEndian, RTStructureSetStorage, generate_uid

from segnet.io.codec import Mask, Source
from segnet.io.dicom_headers import Slice
from segnet.io.dicom_references import (
    check_placed,
    copied_tags,
    series_description,
    series_number,
    slices_under,
    source_headers,
)
from segnet.io.dicom_styles import STRUCTURE_TYPE, add_codes, long_string
from segnet.io.segments import Segment, check_names, colour_of
from segnet.version import __version__
from segnet.volumes.geometry import Floats
from segnet.volumes.polygons import Plane, outlines

_KIND = "DICOM RTSTRUCT"
_LONGEST_NAME = 64  # Bytes.
_STUDY = "1.2.840.10008.3.1.2.3.1"  # The SOP class by which structure sets refer to a study.
_CONTOUR_DATA = 0x30060050


def check_mask(names: Sequence[str], scan: Source | None) -> None:
    check_names(names, ".dcm", _LONGEST_NAME)
    if scan:
        check_placed(scan, _KIND)


def write(mask: Mask, path: Path) -> None:
    scan, slices, planes = slices_under(mask)
    files = list(dict.fromkeys(one.file for one in slices))
    headers = dict(zip(files, source_headers(scan, files, _KIND), strict=True))
    first = headers[files[0]]
    made = _structure_set(first, mask.model)
    made.ReferencedFrameOfReferenceSequence = [_reference(list(headers.values()))]
    made.StructureSetROISequence, made.ROIContourSequence = [], []
    made.RTROIObservationsSequence = []
    present = [np.flatnonzero(np.bincount(plane.ravel())) for plane in planes]
    for number, segment in enumerate(mask.segments, start=1):
        codes = mask.labels.codes_of([number])
        contours = [
            _contour(points, headers[slices[z].file], slices[z])
            for z, found in enumerate(present)
            if np.isin(found, codes).any()
            for points in _outlines_mm(np.isin(planes[z], codes, kind="sort"), slices[z])
        ]
        _add_structure(made, number, segment, contours, mask.model)
    made.save_as(path, enforce_file_format=True)


def _outlines_mm(plane: Plane, one: Slice) -> Iterator[Floats]:
    steps = one.axes.reshape(2, 3) * one.spacing_mm[:2, None]
    return (polygon @ steps + np.asarray(one.position_mm) for polygon in outlines(plane))


def _structure_set(source: pydicom.Dataset, model: str) -> pydicom.Dataset:
    now = datetime.now().astimezone()
    made = _item(
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=RTStructureSetStorage,
        SOPInstanceUID=generate_uid(),
        InstanceNumber=1,
        StudyInstanceUID=source.StudyInstanceUID,
        Modality="RTSTRUCT",
        SeriesInstanceUID=generate_uid(),
        SeriesNumber=series_number(source),
        SeriesDescription=series_description(model),
        OperatorsName=None,
        FrameOfReferenceUID=source.FrameOfReferenceUID,
        PositionReferenceIndicator=None,
        Manufacturer="segnet",
        ManufacturerModelName="segnet",
        SoftwareVersions=__version__,
        StructureSetLabel="segnet",
        StructureSetName=long_string(f"segnet {model}".strip()),
        StructureSetDate=f"{now:%Y%m%d}",
        StructureSetTime=f"{now:%H%M%S}",
        ApprovalStatus="UNAPPROVED",
    )
    for element in copied_tags(source):
        made.add(element)
    made.file_meta = pydicom.dataset.FileMetaDataset()
    # With explicit types, a contour could have no more than 64 kB.
    made.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    return made


def _reference(sources: Sequence[pydicom.Dataset]) -> pydicom.Dataset:
    first = sources[0]
    series = _item(
        SeriesInstanceUID=first.SeriesInstanceUID, ContourImageSequence=list(map(_image, sources))
    )
    study = _item(
        ReferencedSOPClassUID=_STUDY,
        ReferencedSOPInstanceUID=first.StudyInstanceUID,
        RTReferencedSeriesSequence=[series],
    )
    return _item(FrameOfReferenceUID=first.FrameOfReferenceUID, RTReferencedStudySequence=[study])


def _image(source: pydicom.Dataset) -> pydicom.Dataset:
    return _item(
        ReferencedSOPClassUID=source.SOPClassUID, ReferencedSOPInstanceUID=source.SOPInstanceUID
    )


def _contour(points_mm: Floats, source: pydicom.Dataset, one: Slice) -> pydicom.Dataset:
    image = _image(source)
    if int(source.get("NumberOfFrames") or 1) > 1:
        image.ReferencedFrameNumber = one.frame + 1
    item = _item(
        ContourImageSequence=[image],
        ContourGeometricType="CLOSED_PLANAR",
        NumberOfContourPoints=len(points_mm),
    )
    text = "\\".join(map("{:.9g}".format, points_mm.round(6).ravel().tolist())).encode()
    # As bytes, since pydicom is slow with numbers. The file does not hold the type.
    item.add_new(_CONTOUR_DATA, "OB", text.ljust(len(text) + len(text) % 2))
    return item


def _add_structure(
    made: pydicom.Dataset,
    number: int,
    segment: Segment,
    contours: list[pydicom.Dataset],
    model: str,
) -> None:
    described = _item(
        ROINumber=number,
        ReferencedFrameOfReferenceUID=made.FrameOfReferenceUID,
        ROIName=segment.name,
        ROIGenerationAlgorithm="AUTOMATIC",
        ROIGenerationDescription=long_string(f"segnet {__version__} {model}".strip()),
    )
    drawn = _item(ReferencedROINumber=number, ROIDisplayColor=list(colour_of(segment, number)))
    if contours:
        drawn.ContourSequence = contours
    observed = _item(
        ObservationNumber=number,
        ReferencedROINumber=number,
        RTROIInterpretedType=segment.style.rt_type,
        ROIInterpreter=None,
    )
    add_codes(observed, STRUCTURE_TYPE, segment.style)
    made.StructureSetROISequence.append(described)
    made.ROIContourSequence.append(drawn)
    made.RTROIObservationsSequence.append(observed)


def _item(**values: object) -> pydicom.Dataset:
    item = pydicom.Dataset()
    for keyword, value in values.items():
        setattr(item, keyword, value)
    return item
