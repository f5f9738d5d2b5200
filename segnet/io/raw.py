"""What every format's reader gives, and the refusals that they share."""

import filecmp
import gzip
import math
import os
import re
import unicodedata
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from segnet.errors import UserError
from segnet.volumes.geometry import Geometry

MOST_VALUES = 4_000_000_000  # Eight times a whole-body CT of 512 x 512 x 2,000.
COPY_AGAIN = "copy or export the scan again."
# In a mask's header, so that a size which was only assumed does not come back as a real one.
ASSUMED_SPACING = "segnet_assumed_spacing"
_MOST_FILES = 100_000


@dataclass(frozen=True, eq=False)
class RawVolume:
    """Voxels in the file's own type, before they are taken as an image or as labels."""

    array: NDArray[Any]  # (channels, z, y, x)
    geometry: Geometry
    step: float = 0.0  # Between the values that a file of scaled integers can hold.
    contradiction: "Contradiction | None" = None
    colours: Mapping[int, str] = field(default_factory=dict)  # Of a palette's values, as #rrggbb.
    by_colour: bool = False  # Its values only number this file's own colours.


@dataclass(frozen=True)
class Contradiction:
    """A header says two things, so that left and right, or a volume, are in doubt."""

    finding: str
    remedy: str


@dataclass(frozen=True)
class ScanTags:
    """What a DICOM header says of a scan or a segmentation. None where it does not say."""

    modality: str | None = None  # As DICOM spells it: CT, MR, PT, NM, US, SEG.
    patient_id: str | None = None
    frame_of_reference: str | None = None
    series_uids: tuple[str, ...] = ()  # A scan's own, or those that contours were drawn on.


def channels_first(values: NDArray[Any], geometry: Geometry, components: int) -> NDArray[Any]:
    """From ITK's order. Both a voxel's components and any axes after z count as channels."""
    stacked = values.reshape(-1, *geometry.shape, components)
    return np.moveaxis(stacked, -1, 1).reshape(-1, *geometry.shape)


def check_size(path: Path, sizes: Sequence[int], components: int = 1) -> None:
    shown = " x ".join(map(str, sizes))
    if len(sizes) < 2 or min(*sizes, components) < 1:
        raise UserError(f"{path} holds no picture: its size is {shown}", remedy=COPY_AGAIN)
    if math.prod(map(int, sizes)) * components > MOST_VALUES:
        raise UserError(
            f"{path} declares {shown} voxels, over the limit of {MOST_VALUES:,} values",
            remedy="correct the header, or cut the scan into parts.",
        )


def check_geometry(path: object, geometry: Geometry) -> None:
    finite = np.isfinite(geometry.affine).all()
    if not finite or min(geometry.spacing_mm) <= 0 or abs(np.linalg.det(geometry.axes)) < 0.1:
        raise UserError(
            f"{path} has no usable spacing or direction: {geometry}",
            remedy="correct the header, or export the scan again.",
        )


def contradicts_itself(path: Path, found: Contradiction, as_labels: bool) -> UserError:
    remedy = found.remedy
    if as_labels:
        remedy += " Or set data.trust_headers: false, to pair it with its scan voxel by voxel."
    return UserError(f"the header of {path} contradicts itself: {found.finding}", remedy=remedy)


def cut_short(path: Path, found: int, needed: int) -> UserError:
    return UserError(
        f"{path} is cut short: it holds {max(found, 0):,} of {needed:,} bytes", remedy=COPY_AGAIN
    )


def check_spare(path: Path, found: int, needed: int, sizes: Sequence[int]) -> None:
    """Real files have a few bytes to spare. A slice or more means that the header is wrong."""
    if found - needed >= min(needed, max(math.prod(sizes[:-1]), 16)):
        raise UserError(
            f"{path} holds more than the {needed:,} bytes of voxels that its header describes",
            remedy="correct the header's type or size, such as ElementType, DimSize or HeaderSize.",
        )


def decimal_comma(path: Path, line: str) -> UserError:
    return UserError(
        f"{path}: '{line}' has a decimal comma",
        remedy="write the header's numbers with decimal points.",
    )


@contextmanager
def decompressing(path: Path) -> Iterator[None]:
    try:
        yield
    except EOFError as error:
        raise UserError(f"{path} is cut short ({error})", remedy=COPY_AGAIN) from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise UserError(
            f"{path} is damaged: its compressed data or their checksum are wrong ({error})",
            remedy=COPY_AGAIN,
        ) from error


def data_file_names(value: str, following: Sequence[str], slices: int) -> list[str]:
    """A header's data files: one name, `LIST` and a name on each line, or `s%03d.raw 1 9 1`."""
    if re.fullmatch(r"LIST( +\d+D?)?", value):
        return [line.strip() for line in following if line.strip()]
    numbered = re.fullmatch(r"([^%]*%\d?\d?d[^%]*?)((?: +-?\d+)*)", value)
    if numbered is None:
        return [value]
    numbers = [int(number) for number in numbered[2].split()]
    first = numbers[0] if numbers else 1
    last = numbers[1] if len(numbers) > 1 else first + slices - 1
    step = numbers[2] if len(numbers) > 2 else (last - first) // max(slices - 1, 1)
    step = step or 1
    return [
        numbered[1] % n for n in range(first, last + (1 if step > 0 else -1), step)[:_MOST_FILES]
    ]


def check_own_data_file(header: Path, named: Sequence[Path]) -> None:
    """When pairs of files are renumbered, each header still names what is now another's voxels."""
    if len(named) != 1 or not os.path.isfile(file := named[0]):  # noqa: PTH113
        return
    own = header.with_suffix(file.suffix)
    if own != header and own.is_file() and not filecmp.cmp(own, file, shallow=False):
        raise UserError(
            f"{header} takes its voxels from {file.name}, though {own.name} lies beside it",
            remedy=f"if the two were renamed, write {own.name} into the header; if not, move "
            f"{own.name} away.",
        )


def data_file_of(header: Path) -> Path:
    """A name for a new header's data file that no reader takes for a pattern or a list."""
    plain = re.sub("^(?=LIST| )", "_", header.name.replace("%", "percent"))
    return header.with_name(plain).with_suffix(".raw")


def found_data_file(folder: Path, name: str) -> Path:
    """Also in another letter case, zipped, or beside a header that still gives its old folder."""
    written = folder / name.replace("\\", "/")
    if os.path.isfile(written):  # noqa: PTH113  Unlike Path's, this takes any text.
        return written
    wanted = _folded(PureWindowsPath(name).name)
    place = written.parent if os.path.isdir(written.parent) else folder  # noqa: PTH112
    alike = [file for file in place.iterdir() if _folded(file.name) in (wanted, f"{wanted}.gz")]
    return alike[0] if len(alike) == 1 else written


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
