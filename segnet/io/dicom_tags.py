"""Reading the tags of DICOM files, for series and segmentations alike."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pydicom
from pydicom.datadict import tag_for_keyword

from segnet.errors import UserError
from segnet.io.raw import COPY_AGAIN, ScanTags

# Its complaints about tags that break the standard quote their values.
warnings.filterwarnings("ignore", module="pydicom")


def scan_tags(file: Path) -> ScanTags:
    with parsing(file):
        return tags_in(pydicom.dcmread(file, stop_before_pixels=True, force=True))


def tags_in(tags: pydicom.Dataset) -> ScanTags:
    said = tags_at([tags], "Modality", "PatientID", "FrameOfReferenceUID")
    return ScanTags(*(str(value or "").strip() or None for value in said))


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
    shared = _groups(tags.get("SharedFunctionalGroupsSequence", []))
    own = tags.get("PerFrameFunctionalGroupsSequence")
    frames = range(int(tags.get("NumberOfFrames") or 1))
    return [[*_groups([own[n]] if own else []), *shared, tags] for n in frames]


def _groups(items: Sequence[pydicom.Dataset]) -> list[Any]:
    public = (part for item in items for part in item if not part.is_private)
    return [part.value[0] for part in public if part.VR == "SQ" and part.value]


def tags_at(levels: Sequence[Any], *names: str) -> list[Any]:
    """Each from the first level that has it. By number, since pydicom is slow to find a name."""
    keys = [(level, level.keys()) for level in levels]
    tags = (tag_for_keyword(name) for name in names)
    return [next((level[tag].value for level, own in keys if tag in own), None) for tag in tags]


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
