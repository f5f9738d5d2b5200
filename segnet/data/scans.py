"""What counts as a scan in a folder. `init` and `infer` both ask here."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from segnet.errors import UserError
from segnet.io.dicom_files import files_under, is_dicom, is_segmentation
from segnet.io.formats import is_scan
from segnet.io.reading import read_raw, read_segment_names
from segnet.io.values import NotLabels, as_label_map, check_drawn
from segnet.labels.scheme import count_values
from segnet.stored.masks import holds_masks
from segnet.stored.reviewed import ReviewedFolder

if TYPE_CHECKING:  # pydicom is imported only if there is DICOM.
    from segnet.io.dicom_scans import DicomScan

Role = Literal["image", "label"]
_MOST_CLASSES = 200
_LABEL_WORDS = (
    r"label(map)?s?|masks?|msk|d?seg|segs|segmentations?|gt|(ground)?truth|annotations?|rois?"
    r"|contours?|manual"
)


@dataclass(frozen=True)
class Scan:
    path: Path  # A file, or the folder of a DICOM series. Several series may share a folder.
    dicom: "DicomScan | None" = None  # None also for a folder that holds a damaged file.

    @property
    def is_dicom(self) -> bool:
        return self.dicom is not None or self.path.is_dir()


def scans_in(root: Path) -> list[Scan]:
    """At any depth, without the masks that segnet wrote. Other label maps look like scans."""
    scans: list[Scan] = []
    searched: set[Path] = set()
    own: dict[Path, bool] = {}
    for file in files_under(root):
        if is_scan(file):
            if file.parent not in own:
                own[file.parent] = is_among_masks(file, root)
            if not own[file.parent]:
                scans.append(Scan(file))
        elif searched.isdisjoint(file.parents) and is_dicom(file) and not is_segmentation(file):
            # Folder by folder, since anonymisers give several patients' series one UID.
            place = file if _is_loose(file) else file.parent
            searched.add(place)
            scans += _dicom_scans(place)
    return list(dict.fromkeys(scans))


def is_among_masks(file: Path, root: Path) -> bool:
    """Whether it lies in a folder of masks that segnet wrote, which may have subfolders."""
    folders = (file.parent, *(p for p in file.parents if root in p.parents))
    return any(holds_masks(own) or ReviewedFolder(own).is_marked for own in folders)


def words(text: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", text)]


def label_words(text: str) -> int:
    return sum(bool(re.fullmatch(_LABEL_WORDS, word)) for word in words(text))


def role_of(file: Path) -> Role:
    """Judged by the voxels, where they can tell."""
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


def _is_loose(file: Path) -> bool:
    """A DICOM file that is no slice, and lies beside folders, says nothing about what they hold."""
    from segnet.io.dicom_headers import slices_in
    from segnet.io.dicom_scans import is_whole

    if not any(file.parent.glob("[!.]*/")):
        return False
    try:
        return not (slices := slices_in(file)) or is_whole(slices)
    except UserError:  # It may be a slice.
        return False


def _dicom_scans(path: Path) -> list[Scan]:
    from segnet.io import dicom_scans

    try:
        return [Scan(one.path, one) for one in dicom_scans.scans_in(path)]
    except UserError:  # Whoever reads it says what is wrong, with the faults of the other scans.
        return [Scan(path)]
