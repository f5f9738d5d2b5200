"""A folder of masks that remembers which files segnet wrote, so that it replaces no others."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

import filelock
from pydantic import BaseModel

from segnet import ranks
from segnet.errors import UserError, counted
from segnet.files import checksum, make_folder, write_bytes, write_text
from segnet.inference.segmenter import Prediction
from segnet.volumes.formats import stem
from segnet.volumes.reading import check_name, files_of_scan
from segnet.volumes.writing import files_of_mask, write_label_map

log = logging.getLogger(__name__)

PREDICTIONS = "predictions"
_LEDGER = ".segnet-masks.json"


class _Ledger(BaseModel):
    checksums: dict[str, str] = {}  # By file.
    trained_on: dict[str, bool] = {}  # By mask: whether its scan's voxels were in training.


class MaskFolder:
    def __init__(self, folder: Path, overwrite: bool = False, probabilities: bool = False) -> None:
        self.folder, self._overwrite, self._probabilities = folder, overwrite, probabilities
        self._ledger = _Ledger()
        self._read_ledger()

    def _read_ledger(self) -> None:
        ledger = self.folder / _LEDGER
        try:
            if ledger.exists():
                self._ledger = _Ledger.model_validate_json(ledger.read_bytes())
        except ValueError:
            log.warning("%s is damaged, so no mask there counts as segnet's own.", ledger)

    def check(self, masks: Sequence[Path], inputs: Iterable[Path]) -> None:
        """Refuse, before any work is done, to replace what must not be replaced."""
        check_name(self.folder)
        files = [file for mask in masks for file in self.files_of(mask)]
        if twice := [str(file) for file, uses in Counter(files).items() if uses > 1]:
            raise UserError(
                "several scans would get the same mask file",
                details=twice,
                remedy="segment them into separate folders.",
            )
        existing = [file for file in files if file.exists()]
        guarded = {_identity(f) for path in inputs for f in _files_of(path) if f.exists()}
        if clashes := [str(file) for file in existing if _identity(file) in guarded]:
            raise UserError(
                "masks would be written over their inputs",
                details=clashes,
                remedy="choose another output folder.",
            )
        foreign = [str(file) for file in existing if not self._unchanged(file)]
        if foreign and not self._overwrite:
            raise UserError(
                f"{counted(len(foreign), 'file')} in the way: not segnet's, or changed since",
                details=foreign,
                remedy="choose another output folder, or pass --overwrite to replace them.",
            )
        make_folder(self.folder)

    def write(self, prediction: Prediction, path: Path, scan: Path, trained_on: bool) -> None:
        self._write(prediction, path, scan)
        with ExitStack() as held:
            if ranks.count() > 1:  # The others add to the ledger too.
                held.enter_context(filelock.FileLock(self.folder / f"{_LEDGER}.lock"))
                self._read_ledger()
            self._ledger.checksums |= {self._key(f): checksum(f) for f in self.files_of(path)}
            self._ledger.trained_on[self._key(path)] = trained_on
            write_text(self.folder / _LEDGER, self._ledger.model_dump_json(indent=2))

    def trained_on(self, mask: Path) -> bool | None:
        """None unless the mask is as segnet wrote it."""
        known = mask.is_file() and self._key(mask) in self._ledger.trained_on
        whole = known and all(f.is_file() and self._unchanged(f) for f in files_of_mask(mask))
        return self._ledger.trained_on[self._key(mask)] if whole else None

    def files_of(self, path: Path) -> list[Path]:
        return files_of_mask(path) + [_probabilities_of(path)] * self._probabilities

    def _write(self, prediction: Prediction, path: Path, scan: Path) -> None:
        write_label_map(prediction.mask, path, scan)
        if found := prediction.probabilities:
            from segnet.volumes import nifti

            write_bytes(_probabilities_of(path), nifti.gzipped(found.array.T, found.geometry))

    def _unchanged(self, file: Path) -> bool:
        return self._ledger.checksums.get(self._key(file)) == checksum(file)

    def _key(self, file: Path) -> str:
        return file.relative_to(self.folder).as_posix()


def _probabilities_of(mask: Path) -> Path:
    return mask.with_name(f"{stem(mask)}_probabilities.nii.gz")


def _files_of(scan: Path) -> list[Path]:
    try:
        return files_of_scan(scan)
    except UserError:  # It is said when the scan's turn comes, so that the others get their masks.
        return [scan]


def _identity(file: Path) -> tuple[int, int]:
    """The same for all names of one file: links, and other letter case where that is ignored."""
    status = file.stat()
    return status.st_dev, status.st_ino
