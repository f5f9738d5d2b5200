"""The folder of `data.reviewed`: the names of its files, and what it remembers beside its masks.

Unknown keys are passed over, so that a folder stays usable whichever version wrote to it last.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict

from segnet.errors import UserError
from segnet.runtime.files import read_text, write_text

DEFAULT_NAME = "reviewed"
SUFFIX = ".seg.nrrd"
_MARK = ".segnet-reviewed"


class _Note(BaseModel):
    model_config = ConfigDict(frozen=True)


class NamedClass(_Note):
    """One that was named in the page."""

    name: str
    value: int
    colour: str
    earlier_names: tuple[str, ...] = ()  # Masks that were saved before still have these.
    removed: bool = False


class NamedClasses(_Note):
    classes: tuple[NamedClass, ...] = ()


class ReviewRecord(_Note):
    """Of one mask."""

    accepted: bool = False
    complete: bool = True  # No voxel is left not drawn.
    # The weights' checksums of the models whose predictions were accepted into it.
    from_prediction: tuple[str, ...] = ()
    covers: tuple[int, ...] = ()  # The values of the classes that it tells of, even if as absent.
    holds: tuple[int, ...] = ()  # Of the classes that have voxels, and 0 for any background.
    edits: tuple[str, ...] = ()  # The ids of the latest, so that none is made twice.


_Kind = TypeVar("_Kind", bound=_Note)


@dataclass(frozen=True)
class ReviewedFolder:
    """A case of `data.test` has the name test/NAME, and so its files lie in subfolders."""

    path: Path

    @property
    def classes_file(self) -> Path:
        return self.path / "classes.json"

    @property
    def is_marked(self) -> bool:
        return (self.path / _MARK).exists()

    def mark(self) -> None:
        """So that `init` and `infer` do not take its masks for scans."""
        write_text(self.path / _MARK, "")

    def mask(self, case: str) -> Path:
        return self.path / f"{case}{SUFFIX}"

    def record_file(self, case: str) -> Path:
        return self._among_records(case, ".json")

    def journal(self, case: str) -> Path:
        """Edits that are safe on the disk, and not yet in the mask."""
        return self._among_records(case, ".journal")

    def journalled(self) -> list[str]:
        return [
            "/".join([*file.parent.parent.relative_to(self.path).parts, file.stem])
            for folder in ("records", "test/records")
            for file in sorted(self.path.glob(f"{folder}/*.journal"))
        ]

    def history(self, case: str) -> Path:
        return self.path / "history" / case

    def classes(self) -> tuple[NamedClass, ...]:
        return (read_note(self.classes_file, NamedClasses) or NamedClasses()).classes

    def record(self, case: str) -> ReviewRecord | None:
        return read_note(self.record_file(case), ReviewRecord)

    def _among_records(self, case: str, suffix: str) -> Path:
        file = self.path / f"{case}{suffix}"
        return file.parent / "records" / file.name


def read_note(path: Path, kind: type[_Kind]) -> _Kind | None:
    try:
        return kind.model_validate_json(read_text(path)) if path.exists() else None
    except ValueError as error:
        raise UserError(
            f"{path} is damaged", remedy="restore it from a backup, or undo the change to it."
        ) from error


def write_note(path: Path, note: _Note) -> None:
    write_text(path, note.model_dump_json(indent=2) + "\n")
