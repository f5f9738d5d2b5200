"""What segnet remembers about the masks in a folder: from what it made each, and what it wrote."""

import hashlib
import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock
from pydantic import BaseModel

from segnet import ranks
from segnet.cases.case import Case
from segnet.files import checksum, write_text
from segnet.volumes.reading import files_of_scan

log = logging.getLogger(__name__)

_FILE = ".segnet-masks.json"


class Source(BaseModel):
    """Checksums alone, since masks are handed on and a path can name a patient."""

    place: str
    content: str

    @classmethod
    def of(cls, case: Case) -> "Source":
        names = sorted(case.images)
        paths, series = [case.images[n] for n in names], [case.series.get(n) for n in names]
        place = digest([[path.resolve() for path in paths], series])
        return cls(place=place, content=digest([contents(paths), series]))

    def is_version_of(self, other: "Source") -> bool:
        """A scan may be changed, or moved. If it is both, it is another scan."""
        return self.place == other.place or self.content == other.content


class Note(BaseModel):
    case: str
    source: Source
    recipe: str  # A checksum of the model and its settings.
    trained_on: bool  # Whether the scan's voxels were in training.
    doubts: list[str]  # They are said again when the mask is kept.
    voxel_ml: float | None = None
    voxels: dict[str, int] = {}  # By class.
    dice: dict[str, float] = {}
    files: dict[str, str] = {}  # Their checksums, by name.


class Ledger(BaseModel):
    masks: dict[str, Note] = {}
    table: str = ""  # The checksum of the table of volumes.

    @classmethod
    def of(cls, folder: Path, warns: bool = True) -> "Ledger":
        path = folder / _FILE
        try:
            return cls.model_validate_json(path.read_bytes()) if path.exists() else cls()
        except ValueError:
            if warns:
                log.warning("%s is damaged, so no mask there counts as segnet's own.", path)
            return cls()

    @classmethod
    @contextmanager
    def changing(cls, folder: Path) -> Iterator["Ledger"]:
        """It is read anew, since other ranks add to it too."""
        with ExitStack() as held:
            if ranks.count() > 1:
                held.enter_context(filelock.FileLock(folder / f"{_FILE}.lock"))
            yield (ledger := cls.of(folder, warns=False))
            write_text(folder / _FILE, ledger.model_dump_json(indent=1))


def contents(scans: Iterable[Path]) -> list[list[str]]:
    return [sorted(map(_checksum, files_of_scan(scan))) for scan in scans]


def _checksum(file: Path) -> str:
    try:
        return checksum(file)
    except OSError:  # The reader says what is wrong with it.
        return ""


def digest(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, default=str).encode()).hexdigest()[:32]
