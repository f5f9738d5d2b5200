"""A folder of masks that knows which are done, and which files it must not replace."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from segnet.errors import UserError
from segnet.files import checksum, make_folder
from segnet.inference.ledger import Ledger, Note, Source
from segnet.inference.mask_formats import write_mask
from segnet.inference.segmenter import Prediction
from segnet.volumes.formats import mask_stem
from segnet.volumes.reading import check_name, files_of_scan
from segnet.volumes.writing import files_of_mask

log = logging.getLogger(__name__)

PREDICTIONS = "predictions"
_TABLE = "volumes.csv"
_WAY_ON = "choose another output folder, or pass --overwrite to replace such files."

TableWriter = Callable[[Path, Sequence[str], Iterable[Sequence[object]]], None]


class MaskFolder:
    def __init__(self, folder: Path, overwrite: bool = False, probabilities: bool = False) -> None:
        self.folder, self._overwrite, self.probabilities = folder, overwrite, probabilities
        self._ledger = Ledger.of(folder)

    @property
    def kind(self) -> str:
        """What a mask's file holds, where its name does not tell."""
        return "labels"

    def check(self, masks: Sequence[Path], inputs: Iterable[Path]) -> None:
        """Refuse, before any work is done, what no option allows."""
        check_name(self.folder)
        files = [file for mask in masks for file in self.files_of(mask)]
        if twice := [str(file) for file, uses in Counter(files).items() if uses > 1]:
            raise UserError(
                "several scans would get the same mask file",
                details=twice,
                remedy="segment them into separate folders.",
            )
        guarded = {_identity(f) for path in inputs for f in _files_of(path) if f.exists()}
        if clashes := [str(file) for file in files if file.exists() and _identity(file) in guarded]:
            raise UserError(
                "masks would be written over their inputs",
                details=clashes,
                remedy="choose another output folder.",
            )
        make_folder(self.folder)

    def done(self, mask: Path, source: Source, recipe: str) -> Note | None:
        """The note on a mask that would come out just as it is."""
        note = None if self._overwrite else self._intact(mask, self.files_of(mask))
        same = note and (note.source.content, note.recipe) == (source.content, recipe)
        return note if same else None

    def check_replaceable(self, mask: Path, source: Source) -> None:
        for file in (file for file in self.files_of(mask) if file.exists() and not self._overwrite):
            key = self._key(file)
            notes = [note for note in self._ledger.masks.values() if key in note.files]
            now = checksum(file) if notes else ""
            makers = [note.source for note in notes if note.files[key] == now]
            if not makers:
                why = "was changed after segnet wrote it" if notes else "is not segnet's"
                raise UserError(f"{file} is in the way: it {why}", remedy=_WAY_ON)
            if not all(source.is_version_of(maker) for maker in makers):
                raise UserError(f"{file} is in the way: it is from another scan", remedy=_WAY_ON)

    def write(
        self, prediction: Prediction, mask: Path, scan: Path, series: str | None, note: Note
    ) -> None:
        self.check_replaceable(mask, note.source)  # The network may have taken minutes.
        self._write(prediction, mask, scan, series)
        files = {self._key(file): checksum(file) for file in self.files_of(mask)}
        with Ledger.changing(self.folder) as ledger:
            # Probabilities that were not asked for this time stay segnet's own, but are not done.
            if (old := ledger.masks.get(self._key(mask))) and (left := old.files.keys() - files):
                for key in left:
                    stale = {"files": {key: old.files[key]}, "recipe": ""}
                    ledger.masks[key] = old.model_copy(update=stale | {"voxels": {}})
                    if (old.source.content, old.recipe) != (note.source.content, note.recipe):
                        log.warning("%s is from before, and does not go with the new mask.", key)
            for key in files:
                ledger.masks.pop(key, None)
            ledger.masks[self._key(mask)] = note.model_copy(update={"files": files})
        self._ledger = ledger

    def write_volumes(self, write_table: TableWriter) -> Path | None:
        """A table of all masks in the folder that are as segnet wrote them."""
        table, self._ledger = self.folder / _TABLE, Ledger.of(self.folder, warns=False)
        if not self._ledger.masks:
            return None
        if table.exists() and not self._overwrite and checksum(table) != self._ledger.table:
            log.warning(
                "%s is not segnet's, or was changed, so it stays. Move it away for a new table.",
                table,
            )
            return None
        rows = [
            [note.case, name, voxels, note.voxel_ml and voxels * note.voxel_ml, key]
            for key, note in sorted(self._ledger.masks.items())
            if note.voxels and self._intact(self.folder / key, files_of_mask(self.folder / key))
            for name, voxels in note.voxels.items()
        ]
        write_table(table, ["case", "class", "voxels", "volume_ml", "mask"], rows)
        with Ledger.changing(self.folder) as ledger:
            ledger.table = checksum(table)
        return table

    def trained_on(self, mask: Path) -> bool | None:
        """None unless the mask is as segnet wrote it."""
        note = self._intact(mask, files_of_mask(mask)) if mask.is_file() else None
        return note.trained_on if note else None

    def files_of(self, path: Path) -> list[Path]:
        return files_of_mask(path) + [_probabilities_of(path)] * self.probabilities

    def _write(self, prediction: Prediction, path: Path, scan: Path, series: str | None) -> None:
        if found := prediction.probabilities:
            from segnet.volumes import nifti

            grid = prediction.mask.geometry
            nifti.write_stack(_probabilities_of(path), found.slices(grid), grid, [found.classes])
        write_mask(prediction.mask, path, prediction.classes, scan, series)

    def _intact(self, mask: Path, files: Iterable[Path]) -> Note | None:
        note = self._ledger.masks.get(self._key(mask))
        whole = note and all(
            file.is_file() and note.files.get(self._key(file)) == checksum(file) for file in files
        )
        return note if whole else None

    def _key(self, file: Path) -> str:
        return file.relative_to(self.folder).as_posix()


def _probabilities_of(mask: Path) -> Path:
    return mask.with_name(f"{mask_stem(mask)}_probabilities.nii.gz")


def _files_of(scan: Path) -> list[Path]:
    try:
        return files_of_scan(scan)
    except UserError:  # It is said when the scan's turn comes, so that the others get their masks.
        return [scan]


def _identity(file: Path) -> tuple[int, int]:
    """The same for all names of one file: links, and other letter case where that is ignored."""
    status = file.stat()
    return status.st_dev, status.st_ino
