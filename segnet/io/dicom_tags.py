"""Reading the tags of DICOM files, for series and segmentations alike."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import pydicom
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.tag import BaseTag, Tag

from segnet.errors import UserError
from segnet.io.raw import COPY_AGAIN, ScanTags

_PLAIN_VRS = ("CS", "DA", "DS", "FD", "IS", "TM", "UI", "UL", "US")  # They depend on no other tag.

# Its complaints about tags that break the standard quote their values.
warnings.filterwarnings("ignore", module="pydicom")


def scan_tags(file: Path) -> ScanTags:
    with parsing(file):
        return tags_in(pydicom.dcmread(file, stop_before_pixels=True, force=True))


def tags_in(tags: pydicom.Dataset) -> ScanTags:
    said = tags_at([tags], "Modality", "PatientID", "FrameOfReferenceUID", "SeriesInstanceUID")
    modality, patient, frame, series = (str(value or "").strip() or None for value in said)
    return ScanTags(modality, patient, frame, (series,) if series else ())


@contextmanager
def parsing(path: Path) -> Iterator[None]:
    try:
        yield
    except (UserError, PermissionError, MemoryError):
        raise
    except Exception as error:  # pydicom fails in many ways, and its words may quote tags.
        raise damaged(path) from error


def damaged(file: Path) -> UserError:
    return UserError(f"{file} is cut short or damaged", remedy=COPY_AGAIN)


def frame_levels(tags: pydicom.Dataset) -> list[list[Any]]:
    """Where each frame's tags are: an enhanced file keeps in groups what others have at the top."""
    common, own, count = tags_at(
        [tags],
        "SharedFunctionalGroupsSequence",
        "PerFrameFunctionalGroupsSequence",
        "NumberOfFrames",
    )
    shared = _groups(common or [])
    return [[*_groups([own[n]] if own else []), *shared, tags] for n in range(int(count or 1))]


def _groups(items: Sequence[pydicom.Dataset]) -> list[Any]:
    public = (part for item in items for part in item if not part.is_private)
    return [part.value[0] for part in public if part.VR == "SQ" and part.value]


def tags_at(levels: Sequence[Any], *names: str) -> list[Any]:
    """Each from the first level that has it. The values are shared, and must not be changed."""
    keys = [(level, level.keys()) for level in levels]
    values = []
    for tag, is_plain in map(_entry, names):
        for level, own in keys:
            if tag in own:
                values.append(_plain_value(level, tag) if is_plain else level[tag].value)
                break
        else:
            values.append(None)
    return values


@cache
def _entry(name: str) -> tuple[BaseTag, bool]:
    return Tag(name), dictionary_VR(name) in _PLAIN_VRS


def _plain_value(level: pydicom.Dataset, tag: BaseTag) -> Any:
    raw = level.get_item(tag)
    if not isinstance(raw, RawDataElement):
        return raw.value
    return _converted(int(tag), raw.VR, raw.value or b"", raw.is_little_endian)


@lru_cache(4096)
def _converted(tag: int, vr: str | None, value: bytes, is_little_endian: bool) -> Any:
    """Converting is slow, and the slices of a series repeat most values."""
    raw = RawDataElement(BaseTag(tag), vr, len(value), value, 0, vr is None, is_little_endian)
    return convert_raw_data_element(raw).value


def private(tags: pydicom.Dataset, tag: int) -> Any:
    """With an implicit transfer syntax, it comes as bytes."""
    value = tags[tag].value if tag in tags else None
    return value.decode("latin-1").strip("\0 ") if isinstance(value, bytes) else value


def number(value: Any) -> float | None:
    """None for a tag that is missing, or holds no single number."""
    try:
        return None if value is None else float(value)
    except (ValueError, TypeError):
        return None
