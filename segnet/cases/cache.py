"""A folder of results that are slow to make. Runs share it, and it is safe to delete."""

import hashlib
import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import filelock
from pydantic_core import to_jsonable_python

from segnet.config.schema import Config
from segnet.errors import UserError
from segnet.files import clear_leftovers, make_folder, write_text, written_aside
from segnet.version import __version__
from segnet.volumes.reading import files_of_scan

log = logging.getLogger(__name__)

# Part of every key. Raise it when a change to reading or preparing makes old entries wrong.
_REVISION = 3
_DEFAULT = ".segnet-cache"
_Value = TypeVar("_Value")


class Cache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            make_folder(folder / "locks")
        except UserError as error:
            raise UserError(error.what, remedy="set cache_dir to a folder of your own.") from error

    @classmethod
    def of(cls, config: Config) -> "Cache":
        cache = cls(cls.folder_of(config))
        if cache.folder.name == _DEFAULT:
            write_text(cache.folder / ".gitignore", "*\n")  # It holds pictures of patients.
        return cache

    @staticmethod
    def folder_of(config: Config) -> Path:
        return config.cache_dir or config.model_dir.parent / _DEFAULT

    def get(
        self, suffix: str, key: object, make: Callable[[], bytes], load: Callable[[Path], _Value]
    ) -> _Value:
        """`load` raises ValueError for a damaged entry. Of several runs, only one makes it."""
        text = json.dumps([_REVISION, __version__, to_jsonable_python(key)])
        name = hashlib.sha256(text.encode()).hexdigest()[:32]
        path = self.folder / name[:2] / f"{name}{suffix}"
        if found := _loaded(path, load):
            return found[0]
        with filelock.FileLock(self.folder / "locks" / name[:3]):
            if found := _loaded(path, load):
                return found[0]
            if path.exists():
                log.warning("%s is damaged, and is made anew.", path)
            clear_leftovers(path.parent, path.name)
            self._write(path, make())
            return load(path)

    def _write(self, path: Path, data: bytes) -> None:
        try:
            with written_aside(path) as staged:
                staged.write_bytes(data)
        except OSError as error:
            raise UserError(
                f"cannot write into the cache, {self.folder}: {error.strerror}",
                remedy="make room, or set cache_dir to another disk. The cache is safe to delete.",
            ) from error


def fingerprint(scan: Path) -> list[object]:
    """It changes with any edit to the scan's files, even one that puts their dates back."""
    states = ((file, file.stat()) for file in files_of_scan(scan) if file.exists())
    return [(ascii(f.absolute()), s.st_size, s.st_mtime_ns, s.st_ctime_ns) for f, s in states]


def _loaded(path: Path, load: Callable[[Path], _Value]) -> list[_Value]:
    try:
        return [load(path)]
    except (FileNotFoundError, ValueError):
        return []
