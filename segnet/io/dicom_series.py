"""Finding the series in a folder, and sorting and checking their slices, which ITK does not."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.uid import UID

from segnet.errors import UserError
from segnet.io import itk
from segnet.io.dicom_files import (
    SEGMENTATIONS,
    no_scan,
    refuse_contours,
    segmentations,
    slice_files,
)
from segnet.io.dicom_tags import damaged, frame_levels, parsing, tags_at
from segnet.io.raw import check_size, cut_short
from segnet.text import format_shape, plural
from segnet.volumes.geometry import Floats, Geometry, as_floats
from segnet.volumes.notices import warn

_UNEVEN = 0.1  # Of a voxel: how far a slice may lie from its place in an even, upright stack.
_CM = 3  # The code of that unit in an ultrasound region.
_UNDEFINED_LENGTH = 0xFFFFFFFF


@dataclass(frozen=True, eq=False)
class Slice:
    file: Path
    frame: int
    size: tuple[int, int]
    spacing_mm: Floats  # x, y, and the thickness.
    axes: Floats  # The directions of x and y, one after the other.
    position_mm: Floats | None
    has_spacing: bool  # Where the file does not say, 1 mm and an axial slice are assumed.
    has_thickness: bool
    has_axes: bool
    modality: str
    inverted: bool  # Its lowest value is to be shown as white.


@dataclass(frozen=True)
class Series:
    uid: str
    description: str
    slices: Sequence[Slice]

    def __str__(self) -> str:
        return f"'{self.description}'  {plural(len(self.slices), 'slice')}  UID {self.uid}"


def any_slice(folder: Path, wanted: str | None) -> Slice:
    """With none wanted, a folder can only be read if it holds one series, so any slice will do."""
    if not wanted:
        for file in slice_files(folder):
            with parsing(file):
                if own := _slices(file, pydicom.dcmread(file, defer_size=4096, force=True)):
                    return own[0]
    return chosen(folder, wanted).slices[0]


def series_in(folder: Path) -> list[Series]:
    slices: dict[tuple[str, str], dict[object, list[Slice]]] = defaultdict(dict)
    for file in slice_files(folder):
        with parsing(file):
            tags = pydicom.dcmread(file, defer_size=4096, force=True)
            if own := _slices(file, tags):
                series = str(tags.get("SeriesInstanceUID")), str(tags.get("SeriesDescription", ""))
                key = tags.get("SOPInstanceUID"), str(own[0].position_mm)
                # A second copy of a file is no second slice. Anonymisers also give echoes one UID.
                first = slices[series].setdefault(key, own)[0].file
                if first != file and not _same_pixels(first, file):
                    slices[series][file] = own
    found = [
        Series(*key, [one for own in files.values() for one in own])
        for key, files in sorted(slices.items(), key=lambda item: item[0][::-1])
    ]
    return _joined(folder, found) or found


def _same_pixels(one: Path, other: Path) -> bool:
    return np.array_equal(itk.read(one, "GDCMImageIO").array, itk.read(other, "GDCMImageIO").array)


def _joined(folder: Path, found: Sequence[Series]) -> list[Series] | None:
    """By default, SimpleITK gives each slice that it writes a series of its own."""
    kinds = {(len(series.slices), series.description) for series in found}
    if len(found) < 3 or kinds != {(1, found[0].description)}:
        return None
    whole = replace(found[0], slices=[series.slices[0] for series in found])
    try:
        stacked(folder, whole)
    except UserError:  # They are no one volume, and are listed as the series that they claim to be.
        return None
    warn("each slice has its own series UID; they lie evenly, and are read as one", folder)
    return [whole]


def matching(found: Sequence[Series], wanted: str) -> list[Series]:
    """By UID or whole description; failing that, by a regular expression on the description."""
    exact = [s for s in found if wanted.casefold() in (s.uid, s.description.casefold())]
    try:
        return exact or [s for s in found if re.search(wanted, s.description, re.IGNORECASE)]
    except re.error:  # Such as `*tse2d1`, which can only be meant as text.
        return [s for s in found if wanted.casefold() in s.description.casefold()]


def stacked(folder: Path, series: Series) -> tuple[list[Slice], Geometry]:
    """The slices from bottom to top, and their grid."""
    first = series.slices[0]
    check_size(folder, (*first.size, len(series.slices)))
    if len(series.slices) > 1 and any(one.position_mm is None for one in series.slices):
        raise UserError(
            f"{folder} has slices with no ImagePositionPatient, so their order is unknown",
            remedy="export the series again with its geometry, or as one NIfTI file.",
        )
    for other in series.slices[1:]:
        alike = np.allclose(
            [*other.axes, *other.spacing_mm[:2]], [*first.axes, *first.spacing_mm[:2]], atol=1e-3
        )
        if other.size != first.size or not alike:
            raise _no_volume(folder, "differ in size, spacing or direction", first, other)
    axes = np.array([first.axes[:3], first.axes[3:], np.cross(first.axes[:3], first.axes[3:])])
    places = np.array(
        [np.zeros(3) if s.position_mm is None else s.position_mm for s in series.slices]
    )
    order = np.argsort(places @ axes[2], kind="stable")
    slices, places = [series.slices[number] for number in order], places[order]
    spacing = first.spacing_mm.copy()
    if len(slices) > 1:
        spacing[2] = _even_gap(folder, slices, (places - places[0]) @ axes.T)
    grid = as_floats(spacing), as_floats(places[0]), as_floats(axes.T)
    thick = len(slices) > 1 or first.has_thickness
    planar = not thick and not first.has_axes and first.position_mm is None  # Such as an X-ray.
    known = all(one.has_spacing for one in slices) and (thick or planar)
    return slices, Geometry((*first.size, len(slices)), *grid, planar, known)


def _even_gap(folder: Path, slices: Sequence[Slice], offsets_mm: Floats) -> float:
    heights = offsets_mm[:, 2]
    gaps, mean = np.diff(heights), heights[-1] / (len(heights) - 1)
    if gaps.min() < 1e-3:
        at = int(gaps.argmin())
        raise _no_volume(folder, "lie at one place, as echoes or phases do", *slices[at : at + 2])
    if np.abs(heights - mean * np.arange(len(heights))).max() > _UNEVEN * mean:
        usual = np.sort(gaps)[(len(gaps) - 1) // 2]
        at = int(np.abs(gaps - usual).argmax())
        raise UserError(
            f"{folder} has a missing slice, or uneven spacing: {slices[at].file.name} and "
            f"{slices[at + 1].file.name} are {gaps[at]:.4g} mm apart, and others {usual:.4g} mm",
            remedy="export the whole series again; if its spacing varies, resample it.",
        )
    if (np.abs(offsets_mm[:, :2]) > 5 * _UNEVEN * slices[0].spacing_mm[:2]).any():
        degrees = np.degrees(np.arctan2(np.hypot(*offsets_mm[:, :2].T).max(), heights[-1]))
        raise UserError(
            f"{folder} is a tilted stack: its slices lean by {degrees:.2g} degrees (gantry tilt)",
            remedy="convert it with dcm2niix, and use the file that it corrects for tilt.",
        )
    return float(mean)


def chosen(folder: Path, wanted: str | None) -> Series:
    if not (found := series_in(folder)):
        refuse_contours(folder)
        if segmentations(folder):
            raise no_scan(folder)
        raise UserError(f"{folder} holds no DICOM image", remedy="check the path.")
    fitting = matching(found, wanted) if wanted else found
    if len(fitting) == 1:
        return fitting[0]
    raise UserError(
        f"{folder} holds {len(found)} series"
        + (f", and data.series fits {len(fitting) or 'none'} of them" if wanted else ""),
        details=[str(series) for series in found],
        remedy="pick one by its description or UID, with data.series or a series column in "
        "data.cases.",
    )


def _slices(file: Path, tags: pydicom.Dataset) -> list[Slice]:
    """None for an object that is no scan, such as a report, a dose or contours."""
    kind = UID(tags.get("SOPClassUID") or tags.file_meta.get("MediaStorageSOPClassUID") or "")
    no_image = "Image Storage" not in kind.name and not kind.is_private and kind.keyword
    if no_image or kind in SEGMENTATIONS:
        return []
    pixels: Any = tags.get_item("PixelData", keep_deferred=True)
    if pixels is None and kind and kind.is_private and "Modality" in tags and "Rows" not in tags:
        return []
    if pixels is None:
        raise damaged(file)
    size, frames = (int(tags.Columns), int(tags.Rows)), int(tags.get("NumberOfFrames") or 1)
    check_size(file, (*size, frames))
    _check_whole(file, tags, pixels, size[0] * size[1] * frames)
    if "MOSAIC" in (tags.get("ImageType") or ()):
        raise UserError(
            f"{file} is a Siemens mosaic: many slices, laid out as one picture",
            remedy="convert it to NIfTI with dcm2niix.",
        )
    levels = frame_levels(tags)
    if len({str(tags_at(level, "RescaleSlope", "RescaleIntercept")) for level in levels}) > 1:
        raise UserError(
            f"{file} has a scale of intensity for each frame, which ITK does not apply",
            remedy="convert it to NIfTI with dcm2niix.",
        )
    return [_slice(file, frame, size, level) for frame, level in enumerate(levels)]


def _slice(file: Path, frame: int, size: tuple[int, int], levels: list[Any]) -> Slice:
    pixel, imager, thickness = tags_at(
        levels, "PixelSpacing", "ImagerPixelSpacing", "SliceThickness"
    )
    axes, position = tags_at(levels, "ImageOrientationPatient", "ImagePositionPatient")
    pixel = pixel or imager or _ultrasound_spacing(levels[-1])
    between_rows, between_columns = pixel or (1, 1)
    return Slice(
        file,
        frame,
        size,
        np.array([between_columns, between_rows, thickness or 1], np.float64),
        np.array(axes or (1, 0, 0, 0, 1, 0), np.float64).reshape(6),
        np.array(position, np.float64).reshape(3) if position else None,
        has_spacing=bool(pixel),
        has_thickness=bool(thickness),
        has_axes=bool(axes),
        modality=str(levels[-1].get("Modality")),
        inverted=levels[-1].get("PhotometricInterpretation") == "MONOCHROME1",
    )


def _ultrasound_spacing(tags: pydicom.Dataset) -> tuple[float, float] | None:
    """Between rows and columns, if all regions that show anatomy have one scale."""
    scales = {
        (round(10 * abs(region.PhysicalDeltaY), 9), round(10 * abs(region.PhysicalDeltaX), 9))
        for region in tags.get("SequenceOfUltrasoundRegions", ())
        if region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == _CM
        and region.get("PhysicalDeltaX")
        and region.get("PhysicalDeltaY")
    }
    return scales.pop() if len(scales) == 1 else None


def _check_whole(file: Path, tags: pydicom.Dataset, pixels: Any, count: int) -> None:
    """GDCM pads the pixels of a cut file. Of compressed ones, pydicom has sought the end."""
    syntax = tags.file_meta.get("TransferSyntaxUID")
    if pixels.length == _UNDEFINED_LENGTH or syntax == pydicom.uid.DeflatedExplicitVRLittleEndian:
        return
    found = min(pixels.length, file.stat().st_size - pixels.value_tell)
    if found < (needed := max(pixels.length, count * tags.BitsAllocated // 8)):
        raise cut_short(file, found, needed)


def _no_volume(folder: Path, finding: str, one: Slice, other: Slice) -> UserError:
    return UserError(
        f"{folder} is no single volume: the slices in {one.file.name} ({format_shape(one.size)}) "
        f"and {other.file.name} ({format_shape(other.size)}) {finding}",
        remedy="keep only one volume's files in the folder, or split it with dcm2niix.",
    )
