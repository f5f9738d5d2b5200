"""The scans in a folder, and whether each is an image or a label map."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from segnet.data.scans import Scan, is_among_masks, label_words, scans_in, words
from segnet.errors import UserError
from segnet.io.dicom_files import files_under, is_dicom, is_segmentation
from segnet.io.formats import DICOM_SEG, extension, is_scan
from segnet.io.reading import read_raw, read_segment_names
from segnet.io.values import NotLabels, as_label_map, check_drawn
from segnet.labels.scheme import count_values
from segnet.volumes.notices import collect_notices

Role = Literal["image", "label"]
_IMAGE_WORDS = r"images?|imgs?|imaging|scans?|volumes?|ct|mri?|t|flair|adc|dwi"  # t: of T1 and T2.
_MOST_CLASSES = 200
_SAMPLES = 3


@dataclass(frozen=True)
class Contents:
    scans: Sequence[Scan]
    objects: Sequence[Path]  # RTSTRUCT and SEG files.

    @classmethod
    def of(cls, root: Path) -> "Contents":
        objects = filter(is_segmentation, files_under(root))
        return cls(scans_in(root), [file for file in objects if not is_among_masks(file, root)])

    @property
    def scan_paths(self) -> list[Path]:
        """A DICOM volume that is alone in its folder goes by the folder, whatever it is called."""
        sharing = Counter(scan.path.parent for scan in self.scans if scan.dicom)
        paths = (
            s.path.parent
            if s.dicom and s.path.is_file() and sharing[s.path.parent] == 1
            else s.path
            for s in self.scans
        )
        return list(dict.fromkeys(paths))


def ending(scan: Path) -> str:
    """Empty for a series' folder, or for a DICOM SEG that is named like its slices."""
    if scan.is_dir() or not (is_scan(scan) or scan.suffix.lower() == DICOM_SEG):
        return ""
    return extension(scan) if is_scan(scan) else DICOM_SEG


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
    if is_dicom(file) and not label_words(f"{file.parent.name} {file.name}"):
        return "image"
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
