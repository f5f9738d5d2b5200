"""Telling segnet's own, unedited files from a user's, so that only the former are ever replaced.

New files are written aside, entered with their checksums in a hidden journal, and only then moved
into place. So wherever a kill falls, each file in the folder is known.
"""

import json
import logging
import os
import re
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, count
from pathlib import Path
from typing import Any

from segnet.errors import UserError
from segnet.runtime.files import checksum, clear_leftovers, make_folder, staging_folder, write_text
from segnet.text import nfc

log = logging.getLogger(__name__)

_JOURNAL = ".segnet-files.jsonl"

# By a file's name, a regular expression for all of it as segnet 0.1 wrote it, with no journal.
Shapes = Mapping[str, str | None]


class Journal:
    """For each name, the checksums that its file has had from segnet, each with a note.

    Lines are only ever added, and each is read once, so the cost of a file is constant.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._notes: dict[str, dict[str, Any]] = {}
        self._read_bytes = 0
        self._mutex = threading.Lock()

    def names(self) -> list[str]:
        with self._mutex:
            self._catch_up()
            return list(self._notes)

    def versions(self, name: str) -> dict[str, Any]:
        """The notes by checksum, the newest last."""
        with self._mutex:
            self._catch_up()
            return dict(self._notes.get(nfc(name), {}))

    def add(self, entries: Iterable[tuple[str, str, Any]]) -> None:
        """Each is a name, a checksum and a note."""
        lines = [
            json.dumps([nfc(name), version, note])
            for name, version, note in entries
            if list(self.versions(name).items())[-1:] != [(version, note)]
        ]
        if lines:
            with self.path.open("ab") as stream:
                # The first break ends any line that a kill has cut.
                stream.write("\n".join(["", *lines, ""]).encode())
                stream.flush()
                os.fsync(stream.fileno())

    def _catch_up(self) -> None:
        if not self.path.is_file():
            return
        with self.path.open("rb") as stream:
            stream.seek(self._read_bytes)
            text = stream.read()
        whole = text[: text.rfind(b"\n") + 1]
        self._read_bytes += len(whole)
        for line in filter(None, whole.splitlines()):
            with suppress(ValueError, TypeError):  # A cut line's file never came into place.
                name, version, note = json.loads(line)
                self._notes.setdefault(name, {}).pop(version, None)
                self._notes[name][version] = note


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A hidden folder to write into. Errors name the place that the user knows instead."""
    staged = folder
    try:
        with staging_folder(folder) as staged:
            yield staged
    except UserError as error:
        error.what = error.what.replace(str(staged), str(folder))
        raise
    except OSError as error:
        if error.filename:
            error.filename = str(error.filename).replace(str(staged), str(folder))
        elif not error.errno:
            error.args = (str(error).replace(str(staged), str(folder)),)
        raise


def why_not_own(path: Path, shape: str | None = None) -> str | None:
    """None if nothing is there, or only what segnet wrote. It goes on from the file's name."""
    if not os.path.lexists(path):
        return None
    if not path.is_file():
        return "is not segnet's"
    if versions := Journal(path.parent / _JOURNAL).versions(path.name):
        return None if checksum(path) in versions else "was changed after segnet wrote it"
    fits = shape and re.fullmatch(shape.encode(), path.read_bytes())
    return None if fits else "is not segnet's"


def check_replaceable(folder: Path, shapes: Shapes) -> None:
    reasons = {name: why_not_own(folder / name, shape) for name, shape in shapes.items()}
    if in_the_way := [f"{name} {why}" for name, why in reasons.items() if why]:
        raise UserError(
            f"files in {folder} are in the way",
            details=in_the_way,
            remedy="move them away, or choose another place to write to.",
        )


def own_or_free(path: Path, shape: str | None = None) -> Path:
    """For a file that must be written: its path, or else NAME.2.EXT and so on."""
    if not (why := why_not_own(path, shape)):
        return path
    others = (path.with_suffix(f".{number}{path.suffix}") for number in count(2))
    other = next(other for other in others if not why_not_own(other))
    log.warning("%s %s, so it stays as it is. The new one is %s.", path, why, other.name)
    return other


@contextmanager
def replacing(folder: Path, shapes: Shapes, overwrite: bool = False) -> Iterator[Path]:
    """Yield a folder to write these files into. All of them then take their places, or none does.

    One that is not written anew is removed, or it would pass for a part of the new set.
    """
    make_folder(folder)
    clear_leftovers(folder)
    with staging(folder) as staged:
        yield staged
        if not overwrite:
            check_replaceable(folder, shapes)
        _put_in_place(staged, folder, list(shapes), overwrite)


def write_keeping_others(path: Path, text: str) -> None:
    """For a file whose name is fixed by another program: a user's is renamed, and not refused."""
    with staging(path.parent) as staged:
        write_text(staged / path.name, text)
        _put_in_place(staged, path.parent, [path.name], overwrite=False)


def _put_in_place(staged: Path, folder: Path, names: Sequence[str], overwrite: bool) -> None:
    """The old files go first, so that no kill leaves old ones beside new ones."""
    journal = Journal(folder / _JOURNAL)
    new = {name: checksum(staged / name) for name in names if (staged / name).exists()}
    try:
        old = {name: checksum(folder / name) for name in names if (folder / name).exists()}
        for name in (name for name in old if old[name] != new.get(name)):
            if overwrite or old[name] in journal.versions(name):
                (folder / name).unlink(missing_ok=True)
            else:
                _keep_aside(folder / name)
    except PermissionError as error:
        raise UserError(
            f"{error.filename} cannot be replaced: {error.strerror}",
            remedy="close the program that has it open, and run the command again.",
        ) from error
    journal.add((name, version, None) for name, version in new.items())
    for name in (name for name in new if new[name] != old.get(name)):
        (staged / name).replace(folder / name)


def _keep_aside(path: Path) -> None:
    """Also for one that looks like segnet's: with no checksum, an edit cannot be ruled out."""
    names = (path.with_suffix(f".old{number}{path.suffix}") for number in chain([""], count(2)))
    aside = path.rename(next(name for name in names if not name.exists()))
    log.info("%s may have been edited, so it is kept as %s", path, aside.name)
