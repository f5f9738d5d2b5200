"""The store of masks: a folder that knows which are done, and which files it must not replace."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock

from segnet.data.case import Case
from segnet.errors import UserError
from segnet.inference.predictor import Prediction
from segnet.io.formats import mask_stem
from segnet.io.reading import check_name, files_of_scan
from segnet.io.writing import files_of_mask, write_mask
from segnet.runtime import ranks
from segnet.runtime.files import checksum, digest, make_folder, write_csv, write_text
from segnet.stored.masks import Manifest, MaskRecord, ScanIdentity

log = logging.getLogger(__name__)

_MANIFEST = ".segnet-masks.json"
_TABLE = "volumes.csv"
_WAY_ON = "choose another output folder, or pass --overwrite to replace such files."


class PredictionStore:
    def __init__(self, folder: Path, overwrite: bool = False, probabilities: bool = False) -> None:
        self.folder, self._overwrite, self.probabilities = folder, overwrite, probabilities
        self._manifest = _read_manifest(folder)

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

    def done(self, mask: Path, identity: ScanIdentity, settings: str) -> MaskRecord | None:
        """The record on a mask that would come out just as it is."""
        record = None if self._overwrite else self._intact(mask, self.files_of(mask))
        same = record and (record.scan.content, record.settings) == (identity.content, settings)
        return record if same else None

    def check_replaceable(self, mask: Path, identity: ScanIdentity) -> None:
        for file in (file for file in self.files_of(mask) if file.exists() and not self._overwrite):
            key = self._key(file)
            records = [record for record in self._manifest.masks.values() if key in record.files]
            now = checksum(file) if records else ""
            makers = [record.scan for record in records if record.files[key] == now]
            if not makers:
                why = "was changed after segnet wrote it" if records else "is not segnet's"
                raise UserError(f"{file} is in the way: it {why}", remedy=_WAY_ON)
            if not all(identity.is_version_of(maker) for maker in makers):
                raise UserError(f"{file} is in the way: it is from another scan", remedy=_WAY_ON)

    def write(
        self, prediction: Prediction, mask: Path, scan: Path, series: str | None, record: MaskRecord
    ) -> None:
        self.check_replaceable(mask, record.scan)  # The network may have taken minutes.
        self._write(prediction, mask, scan, series)
        files = {self._key(file): checksum(file) for file in self.files_of(mask)}
        with _changing_manifest(self.folder) as manifest:
            # Probabilities that were not asked for this time stay segnet's own, but are not done.
            if (old := manifest.masks.get(self._key(mask))) and (left := old.files.keys() - files):
                for key in left:
                    stale = {"files": {key: old.files[key]}, "settings": ""}
                    manifest.masks[key] = old.model_copy(update=stale | {"voxels": {}})
                    if (old.scan.content, old.settings) != (record.scan.content, record.settings):
                        log.warning("%s is from before, and does not go with the new mask.", key)
            for key in files:
                manifest.masks.pop(key, None)
            manifest.masks[self._key(mask)] = record.model_copy(update={"files": files})
        self._manifest = manifest

    def write_volumes(self) -> Path | None:
        """A table of all masks in the folder that are as segnet wrote them."""
        table, self._manifest = self.folder / _TABLE, _read_manifest(self.folder, warns=False)
        if not self._manifest.masks:
            return None
        if table.exists() and not self._overwrite and checksum(table) != self._manifest.table:
            log.warning(
                "%s is not segnet's, or was changed, so it stays. Move it away for a new table.",
                table,
            )
            return None
        rows = [
            [record.case, name, voxels, record.voxel_ml and voxels * record.voxel_ml, key]
            for key, record in sorted(self._manifest.masks.items())
            if record.voxels and self._intact(self.folder / key, files_of_mask(self.folder / key))
            for name, voxels in record.voxels.items()
        ]
        write_csv(table, ["case", "class", "voxels", "volume_ml", "mask"], rows)
        with _changing_manifest(self.folder) as manifest:
            manifest.table = checksum(table)
        return table

    def record_of(self, mask: Path) -> MaskRecord | None:
        """None unless the mask is as segnet wrote it."""
        return self._intact(mask, files_of_mask(mask)) if mask.is_file() else None

    def cases_made_by(self, weights: Collection[str]) -> set[str]:
        """Those that have a mask from models with these checksums, corrected since or not."""
        return {
            record.case
            for key, record in self._manifest.masks.items()
            if record.weights
            and set(record.weights) <= set(weights)
            and (self.folder / key).exists()
        }

    def files_of(self, path: Path) -> list[Path]:
        beside = [_probabilities_of(path)] if self.probabilities else []
        return [*files_of_mask(path), *beside]

    def _write(self, prediction: Prediction, path: Path, scan: Path, series: str | None) -> None:
        if found := prediction.probabilities:
            from segnet.io import nifti

            grid = prediction.mask.geometry
            nifti.write_stack(
                _probabilities_of(path), found.slices(grid), grid, [found.classes], scan
            )
        write_mask(prediction.mask, path, prediction.scheme.values, scan, series)

    def _intact(self, mask: Path, files: Iterable[Path]) -> MaskRecord | None:
        record = self._manifest.masks.get(self._key(mask))
        whole = record and all(
            file.is_file() and record.files.get(self._key(file)) == checksum(file) for file in files
        )
        return record if whole else None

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


def identity_of(case: Case) -> ScanIdentity:
    names = sorted(case.images)
    paths, series = [case.images[n] for n in names], [case.series.get(n) for n in names]
    contents = [sorted(map(_checksum_or_nothing, files_of_scan(path))) for path in paths]
    place = digest([[path.resolve() for path in paths], series])
    return ScanIdentity(place=place, content=digest([contents, series]))


def _checksum_or_nothing(file: Path) -> str:
    try:
        return checksum(file)
    except OSError:  # The reader says what is wrong with it.
        return ""


def _read_manifest(folder: Path, warns: bool = True) -> Manifest:
    path = folder / _MANIFEST
    try:
        return Manifest.model_validate_json(path.read_bytes()) if path.exists() else Manifest()
    except ValueError:
        if warns:
            log.warning("%s is damaged, so no mask there counts as segnet's own.", path)
        return Manifest()


@contextmanager
def _changing_manifest(folder: Path) -> Iterator[Manifest]:
    """It is read anew, since other ranks add to it too."""
    with ExitStack() as held:
        if ranks.count() > 1:
            held.enter_context(filelock.FileLock(folder / f"{_MANIFEST}.lock"))
        yield (manifest := _read_manifest(folder, warns=False))
        write_text(folder / _MANIFEST, manifest.model_dump_json(indent=1))
