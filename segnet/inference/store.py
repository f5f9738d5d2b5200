"""The store of masks: a folder that knows which are done, and which files it must not replace.

Several processes may write into one. Each writes a mask aside, and takes the folder's lock only to
record it and move it into place.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from segnet.errors import UserError
from segnet.inference.identity import files_or_itself
from segnet.inference.predictor import Prediction
from segnet.inference.records import FAILED, MaskRecords
from segnet.inference.volumes import remove_volumes, stem_of, write_volumes
from segnet.io.class_files import is_per_class, without_format
from segnet.io.reading import check_name
from segnet.io.writing import files_of_mask, write_mask
from segnet.runtime.files import checksum, clear_leftovers, exclusive, make_folder
from segnet.runtime.own_files import staging
from segnet.stored.masks import Failure, MaskRecord, ScanIdentity

_WAY_ON = "choose another output folder, or pass --overwrite to replace such files."


class PredictionStore:
    wants_doubt = False  # Whether predictions should say where the model is unsure.

    def __init__(self, folder: Path, overwrite: bool = False, probabilities: bool = False) -> None:
        self.folder, self._overwrite, self.probabilities = folder, overwrite, probabilities
        self._records, self._has_replaced = MaskRecords(folder), False
        self._classes: Sequence[str] = ()

    @property
    def kind(self) -> str:
        """What a mask's file holds, where its name does not tell."""
        return "labels"

    def make_ready(
        self, masks: Sequence[Path], classes: Sequence[str], inputs: Iterable[Path]
    ) -> None:
        """Refuse, before any work is done, what no option allows. `classes` are the masks'."""
        self._classes = classes
        check_name(self.folder)
        files = [file for mask in masks for file in self.files_of(mask, self.probabilities)]
        if twice := [str(file) for file, uses in Counter(files).items() if uses > 1]:
            raise UserError(
                "several scans would get the same mask file",
                details=twice,
                remedy="segment them into separate folders.",
            )
        guarded = {_inode(f) for path in inputs for f in files_or_itself(path) if f.exists()}
        if clashes := [str(file) for file in files if file.exists() and _inode(file) in guarded]:
            raise UserError(
                "masks would be written over their inputs",
                details=clashes,
                remedy="choose another output folder.",
            )
        make_folder(self.folder)
        for folder in {self.folder, *(without_format(mask).parent for mask in masks)}:
            clear_leftovers(folder)

    def wants_probabilities(self, mask: Path, scan: ScanIdentity) -> bool:
        """Also if an earlier call wrote them, since old ones would not go with the new mask."""
        earlier = None if self.probabilities else self._records.exact(_probabilities_of(mask))
        return self.probabilities or bool(earlier and scan.is_version_of(earlier.scan))

    def done(self, mask: Path, scan: ScanIdentity, settings: str) -> MaskRecord | None:
        """The record of a mask that would come out just as it is."""
        if self._overwrite:
            return None
        files = self.files_of(mask, self.wants_probabilities(mask, scan))
        with self._locked():
            record = self._records.intact(mask, files)
            if not record or (record.scan.content, record.settings) != (scan.content, settings):
                return None
            # If it has moved, it is from now on known in both places.
            record = record.model_copy(update={"scan": _merged(record.scan, scan)})
            self._record(mask, record, replaced=False)
        return record

    def check_replaceable(self, mask: Path, scan: ScanIdentity) -> None:
        if is_per_class(mask) and mask.parent.is_file():
            raise UserError(
                f"{mask.parent} is a file, and in the way of the folder for this case's masks",
                remedy="choose another output folder.",
            )
        for file in self.files_of(mask, self.probabilities):
            if self._overwrite or not file.exists():
                continue
            if not (record := self._records.exact(file)):
                known = self._records.newest(file)
                why = "was changed after segnet wrote it" if known else "is not segnet's"
                raise UserError(f"{file} is in the way: it {why}", remedy=_WAY_ON)
            # If no series was asked for then, the folder had only this one.
            if not scan.is_version_of(record.scan) and scan.files != record.scan.content:
                raise UserError(f"{file} is in the way: it is from another scan", remedy=_WAY_ON)

    def write(
        self,
        prediction: Prediction,
        mask: Path,
        scan: Path,
        series: str | None,
        record: MaskRecord,
        kind: str | None = None,
    ) -> None:
        beside = bool(prediction.probabilities)
        with staging(self.folder) as staged:
            aside = staged / self._records.name_of(mask)
            self._write(prediction, aside, scan, series, kind)
            versions = {file: checksum(file) for file in self.files_of(aside, beside)}
            with self._locked():
                # The network may have taken minutes, and others may have written since.
                self.check_replaceable(mask, record.scan)
                files = self.files_of(mask, beside and self.wants_probabilities(mask, record.scan))
                names = [self._records.name_of(file) for file in files]
                written = {name: versions[staged / name] for name in names}
                if files[0].exists() and not self._has_replaced:
                    self._has_replaced = True
                    with suppress(PermissionError):  # A spreadsheet holds it open.
                        remove_volumes(self._records)
                for file in set(self._records.files_of(mask)).difference(files):
                    if self._records.exact(file):  # Of a class that an earlier model had.
                        file.unlink()
                self._record(mask, record.model_copy(update={"files": written}), replaced=True)
                mask.parent.mkdir(parents=True, exist_ok=True)
                for name in reversed(names):  # Once the mask is there, so is all else.
                    (staged / name).replace(self.folder / name)

    def write_volumes(self, failures: Mapping[Path, Failure], weights: Collection[str]) -> Path:
        """Of all calls. `failures`, by the mask that is lacking, and `weights` are of this one."""
        named = {stem_of(self._records, mask): failure for mask, failure in failures.items()}
        with self._locked():
            # A mistyped path would be listed for ever.
            lasting = ((name, failure) for name, failure in named.items() if failure.scan)
            self._records.journal.add((name, FAILED, own.model_dump()) for name, own in lasting)
            failed = self._records.failures() | named
            return write_volumes(self._records, failed, weights, self._overwrite)

    def cases_made_by(self, weights: Collection[str]) -> set[str]:
        """Those that have a mask from models with these checksums, corrected since or not."""
        records = (self._records.intact(mask) or newest for mask, newest in self._records.masks())
        return {own.case for own in records if own.weights and set(own.weights) <= set(weights)}

    def files_of(self, mask: Path, probabilities: bool) -> list[Path]:
        """The mask itself comes first."""
        beside = [_probabilities_of(mask)] if probabilities else []
        return [*files_of_mask(mask, self._classes), *beside]

    def _write(
        self, prediction: Prediction, path: Path, scan: Path, series: str | None, kind: str | None
    ) -> None:
        if found := prediction.probabilities:
            from segnet.io import nifti

            grid = prediction.mask.geometry
            nifti.write_stack(
                _probabilities_of(path), found.slices(grid), grid, [found.classes], scan
            )
        write_mask(
            prediction.mask, path, prediction.scheme.values, scan, series, prediction.legend, kind
        )

    def _record(self, mask: Path, record: MaskRecord, replaced: bool) -> None:
        """It ends the scan's failure, but not that of another scan whose way the mask is in."""
        entries, stem = self._records.entries(mask, record), stem_of(self._records, mask)
        failure = self._records.failure(stem)
        if failure and (replaced or (failure.scan and failure.scan.is_version_of(record.scan))):
            entries.append((stem, FAILED, None))
        self._records.journal.add(entries)

    def _locked(self) -> AbstractContextManager[None]:
        return exclusive(self.folder / ".segnet-masks.lock")


def _merged(known: ScanIdentity, now: ScanIdentity) -> ScanIdentity:
    aliases = dict.fromkeys([*known.aliases, now.place, *now.aliases])
    return known.model_copy(update={"aliases": [own for own in aliases if own != known.place]})


def _probabilities_of(mask: Path) -> Path:
    return Path(f"{without_format(mask)}_probabilities.nii.gz")


def _inode(file: Path) -> tuple[int, int]:
    """The same for all names of one file: links, and other letter case where that is ignored."""
    status = file.stat()
    return status.st_dev, status.st_ino
