"""Where the slices of one DICOM file lie. SPECT and Siemens mosaics each have their own way."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom

from segnet.errors import UserError
from segnet.io.dicom_tags import number, private, tags_at
from segnet.volumes.geometry import Floats

_IMAGES_IN_MOSAIC = 0x0019100A
_CONVERT = "export it again with its private tags, or convert it to NIfTI with dcm2niix."

warnings.filterwarnings("ignore", "The DICOM readers are highly experimental")  # Of nibabel.nicom.


@dataclass(frozen=True)
class Tile:
    corner: tuple[int, int]  # x and y, as its size.
    size: tuple[int, int]


@dataclass(frozen=True, eq=False)
class Place:
    frame: int
    axes: Sequence[float] | None
    position_mm: Floats | None
    tile: Tile | None = None
    doubt: str | None = None


def places_of(file: Path, levels: Sequence[Sequence[Any]]) -> list[Place]:
    """`levels` has the tags of each frame."""
    tags = levels[0][-1]
    image_type, detectors, groups = tags_at(
        [tags], "ImageType", "DetectorInformationSequence", "PerFrameFunctionalGroupsSequence"
    )
    if "MOSAIC" in (image_type or ()):
        return _mosaic(file, tags)
    if detectors and tags.get("SpacingBetweenSlices") and "RECON" in str(image_type):
        return _spect(tags, detectors[0], len(levels))
    if len(levels) > 1 and not groups:  # Such as an ultrasound's film.
        return [Place(frame, None, None) for frame in range(len(levels))]
    found = (tags_at(own, "ImageOrientationPatient", "ImagePositionPatient") for own in levels)
    return [Place(n, axes, _point(position)) for n, (axes, position) in enumerate(found)]


def _spect(tags: pydicom.Dataset, detector: pydicom.Dataset, frames: int) -> list[Place]:
    """The detector has the first slice's place. A negative spacing runs against the normal."""
    axes, position = tags_at([detector, tags], "ImageOrientationPatient", "ImagePositionPatient")
    normal = np.cross(axes[:3], axes[3:]) if axes else np.array([0.0, 0.0, 1.0])
    first = np.array(position or (0, 0, 0), np.float64)
    slices = np.atleast_1d(tags.get("SliceVector") or np.arange(1, frames + 1)) - 1
    step = normal * float(tags.SpacingBetweenSlices)
    return [Place(frame, axes, first + slices[frame] * step) for frame in range(frames)]


def _mosaic(file: Path, tags: pydicom.Dataset) -> list[Place]:
    """Its position is that of one large picture with the same centre as the first slice."""
    with warnings.catch_warnings():  # nibabel calls its DICOM readers experimental.
        warnings.simplefilter("ignore", UserWarning)
        from nibabel.nicom import csareader

    reader: Any = csareader
    header = reader.get_csa_header(tags) or {"tags": {}}
    count = int(reader.get_n_mosaic(header) or _images_in_mosaic(tags))
    across = math.ceil(math.sqrt(count))
    gap_mm = abs(
        number(tags.get("SpacingBetweenSlices")) or number(tags.get("SliceThickness")) or 0
    )
    if not count or not gap_mm or tags.Columns % across or tags.Rows % across:
        raise UserError(
            f"{file} is a Siemens mosaic that lacks the number or the distance of its slices",
            remedy=_CONVERT,
        )
    axes = np.array(tags.ImageOrientationPatient, np.float64).reshape(2, 3)
    normal, doubt = _mosaic_normal(file, np.cross(*axes), reader.get_slice_normal(header))
    width, height = tags.Columns // across, tags.Rows // across
    margin_mm = np.array([tags.Columns - width, tags.Rows - height]) / 2 * tags.PixelSpacing[::-1]
    first = np.array(tags.ImagePositionPatient, np.float64) + margin_mm @ axes
    tiles = (
        Tile((n % across * width, n // across * height), (width, height)) for n in range(count)
    )
    return [
        Place(0, tags.ImageOrientationPatient, first + n * gap_mm * normal, tile, doubt)
        for n, tile in enumerate(tiles)
    ]


def _images_in_mosaic(tags: pydicom.Dataset) -> float:
    value = tags[_IMAGES_IN_MOSAIC].value if _IMAGES_IN_MOSAIC in tags else 0
    if isinstance(value, bytes):  # With an implicit transfer syntax.
        return int.from_bytes(value, "little")
    return number(private(tags, _IMAGES_IN_MOSAIC)) or 0


def _mosaic_normal(file: Path, normal: Floats, said: Floats | None) -> tuple[Floats, str | None]:
    """The way in which the tiles follow one another, and what was assumed for it."""
    if said is not None:
        return normal * np.sign(normal @ said), None
    if np.abs(normal).argmax() != 2:
        raise UserError(
            f"{file} is a Siemens mosaic that does not say which way its slices run",
            remedy=_CONVERT,
        )
    return normal * np.sign(normal[2]), "the mosaic has no CSA header, so feet to head is assumed"


def _point(position: Sequence[float] | None) -> Floats | None:
    return np.array(position, np.float64).reshape(3) if position else None
