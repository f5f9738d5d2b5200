"""The scans in a folder, and whether each is an image or a label map."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

from segnet.errors import UserError
from segnet.io.dicom_files import files_under, is_dicom, is_segmentation
from segnet.io.formats import DICOM_SEG, extension, is_scan
from segnet.io.reading import read_raw, read_segment_names
from segnet.io.values import NotLabels, as_label_map, check_drawn
from segnet.labels.scheme import count_values
from segnet.stored.masks import holds_masks
from segnet.volumes.notices import collect_notices

Role = Literal["image", "label"]
_LABEL_WORDS = (
    r"label(map)?s?|masks?|msk|d?seg|segs|segmentations?|gt|(ground)?truth|annotations?|rois?"
    r"|contours?|manual"
)
_IMAGE_WORDS = r"images?|imgs?|imaging|scans?|volumes?|ct|mri?|t|flair|adc|dwi"  # t: of T1 and T2.
_MOST_CLASSES = 200
_SAMPLES = 3


def scans_in(root: Path) -> list[Path]:
    """Files, and folders with DICOM files directly in them. What segnet wrote is left out."""
    scans: dict[Path, None] = {}
    own: dict[Path, bool] = {}
    for file in files_under(root):
        if file.parent not in own:
            own[file.parent] = holds_masks(file.parent)
        if is_scan(file) or is_segmentation(file):
            if not own[file.parent]:
                scans[file] = None
        elif file.parent not in scans and is_dicom(file):
            scans[file.parent] = None
    return list(scans)


def ending(scan: Path) -> str:
    """Empty for a series' folder, or for a DICOM SEG that is named like its slices."""
    if scan.is_dir() or not (is_scan(scan) or scan.suffix.lower() == DICOM_SEG):
        return ""
    return extension(scan) if is_scan(scan) else DICOM_SEG


def words(text: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", text)]


def label_words(text: str) -> int:
    return sum(bool(re.fullmatch(_LABEL_WORDS, word)) for word in words(text))


def named_like_images(text: str) -> bool:
    return any(re.fullmatch(_IMAGE_WORDS, word) for word in words(text))


def sample_of(files: Sequence[Path], most: int = _SAMPLES) -> Sequence[Path]:
    """Spread from the first to the last."""
    count = min(len(files), most)
    return [files[round(n * (len(files) - 1) / max(count - 1, 1))] for n in range(count)]


class RoleFinder:
    """Judged by the voxels, so that no name is trusted. Each file is read at most once."""

    def __init__(self) -> None:
        self._known: dict[Path, Role | None] = {}
        self.errors: list[UserError] = []

    def of(self, files: Iterable[Path]) -> set[Role]:
        return {role for role in map(self._of, files) if role}

    def _of(self, file: Path) -> Role | None:
        if file not in self._known:
            try:
                with collect_notices():
                    self._known[file] = _role(file)
            except UserError as error:
                self._known[file] = None
                self.errors.append(error)
        return self._known[file]


def _role(file: Path) -> Role:
    if file.is_dir():
        return "image"
    if read_segment_names(file) is not None:
        return "label"
    try:
        stored = read_raw(file, as_labels=True)
    except NotLabels:
        return "image"
    try:
        labels = as_label_map(stored, file)
        check_drawn(labels, file)
    except NotLabels:
        return "image"
    except UserError:  # A blurred mask, or a smooth image: only the name can tell.
        return "label" if label_words(f"{file.parent.name} {file.name}") else "image"
    return "label" if len(count_values(labels)) <= _MOST_CLASSES else "image"
