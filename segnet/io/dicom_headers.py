"""What the header of a DICOM image says. Parsing is slow, so each is parsed once and remembered."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.uid import UID

from segnet.io.dicom_channels import Kind, kind_of
from segnet.io.dicom_files import SEGMENTATIONS
from segnet.io.dicom_places import Place, Tile, places_of
from segnet.io.dicom_tags import damaged, frame_levels, number, parsing, tags_at, tags_in
from segnet.io.dicom_walk import UNDEFINED_LENGTH, header_of
from segnet.io.raw import ScanTags, check_size, cut_short
from segnet.io.suv import suv_tags
from segnet.volumes.geometry import Floats

_CM = 3  # The code of that unit in an ultrasound region.
_REMEMBERED_FILES = 16384  # About 60 MB.
_TICK_NS = 50_000_000  # A file that is younger may change again, and keep its times.
_PIXELS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_OTHER_IMAGES = (uid.ParametricMapStorage, uid.EnhancedUSVolumeStorage)
_MAPPED = (uid.ParametricMapStorage, uid.EnhancedPETImageStorage)
_PLAIN_SYNTAXES = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian)
_ASIDES = {"LOCALIZER", "SCREEN SAVE", "DOSE_INFO", "CT_SOM5 PROT"}


@dataclass(frozen=True)
class PlainPixels:
    """Grey values that lie in the file just as they would in memory."""

    offset: int
    dtype: str
    spare_bits: int  # The highest ones, which may hold an overlay.


@dataclass(frozen=True, eq=False)
class Instance:
    """A file, and what holds for all its slices."""

    file: Path
    uid: str
    sop_class: str
    series_uid: str
    study_uid: str
    description: str
    image_type: tuple[str, ...]
    tags: ScanTags
    shape: tuple[int, int, int]  # Frames, rows and columns, as they are stored.
    plain: PlainPixels | None
    inverted: bool  # Its lowest value is to be shown as white.
    is_part: bool  # Its frames go on in other files.
    suv_tags: pydicom.Dataset | None

    @property
    def frames(self) -> int:
        return self.shape[0]


@dataclass(frozen=True, eq=False)
class Slice:
    instance: Instance
    frame: int
    tile: Tile | None  # In a mosaic, which part of the frame it is.
    size: tuple[int, int]
    spacing_mm: Floats  # x, y, and the thickness.
    axes: Floats  # The directions of x and y, one after the other.
    position_mm: Floats | None
    has_spacing: bool  # Where the file does not say, 1 mm and an axial slice are assumed.
    has_thickness: bool
    has_axes: bool
    doubt: str | None  # What had to be assumed about its place.
    scale: tuple[float, float]  # Slope and intercept.
    number: float | None  # Its place in the order of the series' making.
    kind: Kind

    @property
    def file(self) -> Path:
        return self.instance.file

    @property
    def is_aside(self) -> bool:
        """A localiser, a dose page or a screenshot, and no part of a volume."""
        own = self.instance
        captured = own.sop_class == uid.SecondaryCaptureImageStorage and self.position_mm is None
        return captured or not _ASIDES.isdisjoint(own.image_type)


def slices_in(file: Path) -> tuple[Slice, ...]:
    """Empty for an object that is no scan, such as a report, a dose or contours."""
    status = file.stat()
    if 0 <= time.time_ns() - status.st_mtime_ns < _TICK_NS:
        return _parsed(file)
    state = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return _remembered(file, state)


@lru_cache(_REMEMBERED_FILES)
def _remembered(file: Path, state: tuple[int, ...]) -> tuple[Slice, ...]:
    return _parsed(file)


def _parsed(file: Path) -> tuple[Slice, ...]:
    with parsing(file):
        tags = header_of(file)
        if (instance := _instance(file, tags)) is None:
            return ()
        levels = frame_levels(tags)
        return tuple(_slice(instance, own, levels[own.frame]) for own in places_of(file, levels))


def _instance(file: Path, tags: pydicom.Dataset) -> Instance | None:
    said_kind, frames, rows, columns = tags_at(
        [tags], "SOPClassUID", "NumberOfFrames", "Rows", "Columns"
    )
    kind = UID(said_kind or tags.file_meta.get("MediaStorageSOPClassUID") or "")
    is_image = "Image Storage" in kind.name or kind in _OTHER_IMAGES
    if (kind.keyword and not is_image and not kind.is_private) or kind in SEGMENTATIONS:
        return None
    if (name := next((name for name in _PIXELS if name in tags), None)) is None:
        if kind and kind.is_private and "Modality" in tags and "Rows" not in tags:
            return None
        raise damaged(file)
    shape = int(frames or 1), int(rows), int(columns)
    check_size(file, shape[::-1])
    pixels: Any = tags.get_item(name, keep_deferred=True)
    syntax = tags_at([tags.file_meta], "TransferSyntaxUID")[0]
    if syntax != uid.DeflatedExplicitVRLittleEndian:
        _check_whole(file, tags, pixels, shape[0] * shape[1] * shape[2])
    texts = ("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID", "SeriesDescription")
    own, series, study, description = (str(text or "") for text in tags_at([tags], *texts))
    image_type, photometric, parts = tags_at(
        [tags], "ImageType", "PhotometricInterpretation", "InConcatenationTotalNumber"
    )
    said = tags_in(tags)
    is_plain = syntax in _PLAIN_SYNTAXES and photometric in ("MONOCHROME1", "MONOCHROME2")
    return Instance(
        file,
        own,
        str(kind),
        series,
        study,
        description,
        (image_type,) if isinstance(image_type, str) else tuple(image_type or ()),
        said,
        shape,
        _plain(tags, name, pixels) if is_plain else None,
        inverted=photometric == "MONOCHROME1",
        is_part=(parts or 1) > 1,
        suv_tags=suv_tags(tags) if said.modality == "PT" else None,
    )


def _plain(tags: pydicom.Dataset, name: str, pixels: Any) -> PlainPixels | None:
    if pixels.length == UNDEFINED_LENGTH:
        return None
    bits, used, high, signed = tags_at(
        [tags], "BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation"
    )
    if name != "PixelData":
        return PlainPixels(pixels.value_tell, f"<f{bits // 8}", 0)
    if bits not in (8, 16, 32) or not used or used > bits or high != used - 1:
        return None
    return PlainPixels(pixels.value_tell, f"<{'i' if signed else 'u'}{bits // 8}", bits - used)


def _slice(instance: Instance, place: Place, levels: Sequence[Any]) -> Slice:
    pixel, imager, thickness, order = tags_at(
        levels, "PixelSpacing", "ImagerPixelSpacing", "SliceThickness", "InstanceNumber"
    )
    pixel = pixel or imager or _ultrasound_spacing(levels[-1])
    between_rows, between_columns = pixel or (1, 1)
    return Slice(
        instance,
        place.frame,
        place.tile,
        place.tile.size if place.tile else (instance.shape[2], instance.shape[1]),
        np.array([between_columns, between_rows, thickness or 1], np.float64),
        np.array(place.axes or (1, 0, 0, 0, 1, 0), np.float64).reshape(6),
        place.position_mm,
        has_spacing=bool(pixel),
        has_thickness=bool(thickness),
        has_axes=bool(place.axes),
        doubt=place.doubt,
        scale=_scale(instance, levels),
        number=number(order),
        kind=kind_of(levels, place.frame),
    )


def _scale(instance: Instance, levels: Sequence[Any]) -> tuple[float, float]:
    slope = intercept = None
    if instance.sop_class in _MAPPED:
        slope, intercept = tags_at(levels, "RealWorldValueSlope", "RealWorldValueIntercept")
    if not slope:
        slope, intercept = tags_at(levels, "RescaleSlope", "RescaleIntercept")
    return float(slope or 1), float(intercept or 0)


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
    if pixels.length == UNDEFINED_LENGTH:
        return
    found = min(pixels.length, file.stat().st_size - pixels.value_tell)
    if found < (needed := max(pixels.length, count * tags_at([tags], "BitsAllocated")[0] // 8)):
        raise cut_short(file, found, needed)
