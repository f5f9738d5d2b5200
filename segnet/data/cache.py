"""A folder of results that are slow to make. Runs share it, and it is safe to delete."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import filelock
from pydantic_core import to_jsonable_python

from segnet.errors import UserError
from segnet.io.reading import files_of_scan
from segnet.runtime.files import atomic_write, clear_leftovers, digest, make_folder, write_text
from segnet.version import __version__

log = logging.getLogger(__name__)

# Part of every key. Raise it when a change to reading or preparing makes old entries wrong.
_REVISION = 4
DEFAULT_NAME = ".segnet-cache"
_Value = TypeVar("_Value")


class Cache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            make_folder(folder / "locks")
        except UserError as error:
            raise UserError(error.what, remedy="set cache_dir to a folder of your own.") from error
        if folder.name == DEFAULT_NAME:
            write_text(folder / ".gitignore", "*\n")  # It holds pictures of patients.

    def get(
        self, suffix: str, key: object, make: Callable[[], bytes], load: Callable[[Path], _Value]
    ) -> _Value:
        """`load` raises ValueError for a damaged entry. Of several runs, only one makes it."""
        name = digest([_REVISION, __version__, to_jsonable_python(key)])
        path = self.folder / name[:2] / f"{name}{suffix}"
        if found := _loaded(path, load):
            return found[0]
        with filelock.FileLock(self.folder / "locks" / name[:3]):
            if found := _loaded(path, load):
                return found[0]
            if path.exists():
                log.warning("%s is damaged, and is made anew.", path)
            clear_leftovers(path.parent)
            self._write(path, make())
            return load(path)

    def _write(self, path: Path, data: bytes) -> None:
        try:
            with atomic_write(path) as staged:
                staged.write_bytes(data)
        except OSError as error:
            raise UserError(
                f"cannot write into the cache, {self.folder}: {error.strerror}",
                remedy="make room, or set cache_dir to another disk. The cache is safe to delete.",
            ) from error


def file_states(scan: Path) -> list[object]:
    """It changes with any edit to the scan's files, even one that puts their dates back."""
    states = ((file, file.stat()) for file in files_of_scan(scan) if file.exists())
    return [(ascii(f.absolute()), s.st_size, s.st_mtime_ns, s.st_ctime_ns) for f, s in states]


def _loaded(path: Path, load: Callable[[Path], _Value]) -> list[_Value]:
    try:
        return [load(path)]
    except (FileNotFoundError, ValueError):
        return []
