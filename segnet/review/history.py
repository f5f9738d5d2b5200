"""Earlier versions of a case's mask. Each is a folder, named after the time when it was saved."""

import shutil
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel

from segnet.errors import UserError
from segnet.io.formats import is_scan
from segnet.io.reading import files_of_scan
from segnet.runtime.files import staging_folder
from segnet.stored.reviewed import ReviewRecord, read_note, write_note

_NAME, _RECORD = "%Y-%m-%dT%H-%M-%S.%fZ", "record.json"


class Version(BaseModel):
    name: str
    saved: datetime
    record: ReviewRecord


class History:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def keep(self, mask: Path, record: ReviewRecord) -> None:
        place = self._folder / datetime.fromtimestamp(mask.stat().st_mtime, UTC).strftime(_NAME)
        if place.exists():
            return
        with staging_folder(self._folder) as staged:
            (copy := staged / place.name).mkdir()
            for file in files_of_scan(mask):
                shutil.copy(file, copy)
            write_note(copy / _RECORD, record)
            copy.rename(place)

    def versions(self) -> list[Version]:
        """The newest comes first."""
        return [
            Version(
                name=file.parent.name,
                saved=datetime.strptime(file.parent.name, _NAME).replace(tzinfo=UTC),
                record=read_note(file, ReviewRecord) or ReviewRecord(),
            )
            for file in sorted(self._folder.glob(f"????-??-??T*Z/{_RECORD}"), reverse=True)
        ]

    def find(self, name: str) -> tuple[Path, ReviewRecord]:
        for version in (own for own in self.versions() if own.name == name):
            for mask in filter(is_scan, (self._folder / version.name).iterdir()):
                return mask, version.record
        raise UserError("that version is gone", remedy="choose another.")
