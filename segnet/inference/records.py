"""Reading what a folder of masks remembers. `store` is what adds to it."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

from segnet.io.class_files import is_per_class
from segnet.io.writing import files_of_mask
from segnet.runtime.files import checksum, digest
from segnet.runtime.own_files import Journal
from segnet.stored.masks import (
    JOURNAL_FILE,
    MANIFEST_FILE,
    Failure,
    Manifest,
    MaskRecord,
    holds_masks,
)

log = logging.getLogger(__name__)

FAILED = "failed"  # In the journal, it stands in the place of a checksum.


class MaskRecords:
    """Answers are up to date with what other processes have written."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.journal = folder, Journal(folder / JOURNAL_FILE)
        self.manifest = _read_manifest(folder / MANIFEST_FILE)
        self._from_manifest = {
            name: {version: record}
            for record in self.manifest.masks.values()
            for name, version in record.files.items()
        }

    def name_of(self, file: Path) -> str:
        return file.relative_to(self.folder).as_posix()

    def newest(self, file: Path) -> MaskRecord | None:
        """Of what segnet last wrote under this name, whatever has become of it."""
        return next(reversed(self._versions(file).values()), None)

    def exact(self, file: Path) -> MaskRecord | None:
        """None unless the file is as segnet wrote it."""
        if not file.is_file() or not self.newest(file):
            return None
        version = checksum(file)  # First, since a file is in the journal before it is in place.
        return self._versions(file).get(version)

    def intact(self, mask: Path, files: Sequence[Path] | None = None) -> MaskRecord | None:
        """None unless all files of the mask, or all these, are as one call wrote them."""
        if is_per_class(mask):
            records = [*reversed(self._versions(mask).values())]
        else:
            records = [record] if (record := self.exact(mask)) else []
        version = cache(checksum)
        for record in records:
            wanted = (own for own in files or files_of_mask(mask, record.voxels) if own != mask)
            if all(f.is_file() and record.files.get(self.name_of(f)) == version(f) for f in wanted):
                return record
        return None

    def files_of(self, mask: Path) -> list[Path]:
        """Those that segnet last wrote for it, without any probabilities."""
        record = self.newest(mask)
        return files_of_mask(mask, record.voxels if record else ())

    def origins(self, mask: Path) -> list[MaskRecord]:
        """One for each file of the mask that segnet wrote, corrected since or not."""
        found = (self.exact(file) or self.newest(file) for file in self.files_of(mask))
        return [record for record in found if record]

    def masks(self) -> Iterator[tuple[Path, MaskRecord]]:
        """Those that are still there, each with its newest record."""
        for name in sorted({*self.journal.names(), *self.manifest.masks}):
            mask = self.folder / name
            if not (record := self.newest(mask)) or not record.voxels:
                continue
            if is_per_class(mask):
                is_there = any(file.is_file() for file in self.files_of(mask))
            else:  # A record lists its mask first, and then any data file and probabilities.
                is_there = next(iter(record.files)) == name and mask.is_file()
            if is_there:
                yield mask, record

    def entries(self, mask: Path, record: MaskRecord) -> list[tuple[str, str, object]]:
        """For the journal. With a file for each class, only their pattern lists them all."""
        whole: list[tuple[str, str, object]] = []
        if is_per_class(mask):
            whole = [(self.name_of(mask), digest([record.files]), record.model_dump())]
        note = record.model_dump(exclude={"files", "voxels", "confidence"} if whole else None)
        return [*((*own, note) for own in record.files.items()), *whole]

    def failure(self, name: str) -> Failure | None:
        note = self.journal.versions(name).get(FAILED)
        return Failure.model_validate(note) if note else None

    def failures(self) -> dict[str, Failure]:
        return {name: found for name in self.journal.names() if (found := self.failure(name))}

    def _versions(self, file: Path) -> dict[str, MaskRecord]:
        name = self.name_of(file)
        notes = self.journal.versions(name).items()
        found = {key: MaskRecord.model_validate(note) for key, note in notes if key != FAILED}
        older = self._from_manifest.get(name, {})
        return {key: record for key, record in older.items() if key not in found} | found


def records_by_mask(masks: Iterable[Path]) -> dict[Path, MaskRecords]:
    """A mask may lie in a subfolder of the folder that remembers it."""
    opened: dict[Path, MaskRecords] = {}
    found = {}
    for mask in masks:
        for folder in filter(holds_masks, mask.parents):
            if folder not in opened:
                opened[folder] = MaskRecords(folder)
            if opened[folder].newest(mask):
                found[mask] = opened[folder]
                break
    return found


def _read_manifest(path: Path) -> Manifest:
    try:
        return Manifest.model_validate_json(path.read_bytes()) if path.exists() else Manifest()
    except ValueError:
        log.warning("%s is damaged, so the masks that it lists do not count as segnet's.", path)
        return Manifest()
