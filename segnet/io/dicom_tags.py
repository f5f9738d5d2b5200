"""Reading the tags of DICOM files, for series and segmentations alike."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pydicom

from segnet.errors import UserError
from segnet.io.raw import COPY_AGAIN, ScanTags

# Its complaints about tags that break the standard quote their values.
warnings.filterwarnings("ignore", module="pydicom")


def scan_tags(file: Path) -> ScanTags:
    with parsing(file):
        tags = pydicom.dcmread(file, stop_before_pixels=True, force=True)
        said = (tags.get(name) for name in ("Modality", "PatientID", "FrameOfReferenceUID"))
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
    return [next((level.get(name) for level in levels if name in level), None) for name in names]
