"""The scans in a folder, and whether each is an image or a label map."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from segnet.data.scans import Role, Scan, is_among_masks, role_of, scans_in, words
from segnet.errors import UserError
from segnet.io.dicom_files import files_under, is_segmentation
from segnet.io.formats import DICOM_SEG, extension, is_scan
from segnet.volumes.notices import collect_notices

_IMAGE_WORDS = r"images?|imgs?|imaging|scans?|volumes?|ct|mri?|t|flair|adc|dwi"  # t: of T1 and T2.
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
                    self._known[file] = role_of(file)
            except UserError as error:
                self._known[file] = None
                self.errors.append(error)
        return self._known[file]
