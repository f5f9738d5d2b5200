"""A private folder of results that are slow to make. Runs share it, and it is safe to delete."""

import logging
import os
import re
import secrets
import shutil
import stat
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import filelock
import platformdirs
from pydantic_core import to_jsonable_python

from segnet.errors import UserError
from segnet.io.reading import files_of_scan
from segnet.runtime.files import digest, make_folder
from segnet.text import format_bytes
from segnet.version import __version__

log = logging.getLogger(__name__)

# Part of every key. Raise it when a change to reading or preprocessing makes old entries wrong.
_REVISION = 20
_PARTIAL = ".partial-"
_OLD_NAME = ".segnet-cache"
_ENTRY = re.compile(r"[0-9a-f]{32}\.(json|safetensors)")
_FOR_A_GROUP = stat.S_ISGID | stat.S_IWGRP
_Value = TypeVar("_Value")


def default_folder() -> Path:
    return platformdirs.user_cache_path("segnet") / "cases"


class Cache:
    """It holds whole scans, so only its owner may read it, or the group of a setgid folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._used: set[str] = set()
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            self._mode = 0o770 if folder.stat().st_mode & _FOR_A_GROUP == _FOR_A_GROUP else 0o700
            make_folder(self._subfolder("locks"))
        except (OSError, UserError) as error:
            reason = error.strerror if isinstance(error, OSError) else error.what
            raise UserError(
                f"cannot keep the cache in {folder}: {reason}",
                remedy="set cache_dir to a folder of your own.",
            ) from error

    @cached_property
    def salt(self) -> bytes:
        """Random, and the same for all runs that share this cache."""
        return self.get(".json", "salt", lambda: secrets.token_bytes(32), Path.read_bytes)

    def get(
        self, suffix: str, key: object, make: Callable[[], bytes], load: Callable[[Path], _Value]
    ) -> _Value:
        """`load` raises ValueError for a damaged entry. Of several runs, only one makes it."""
        name = digest([_REVISION, __version__, to_jsonable_python(key)]) + suffix
        path = self.folder / name[:2] / name
        if name not in self._used:
            self._used.add(name)
            with suppress(OSError):  # Its date says when it was last needed.
                os.utime(path)
        if found := _loaded(path, load):
            return found[0]
        with self._lock(name):
            if found := _loaded(path, load):
                return found[0]
            if path.exists():
                log.warning("%s is damaged, and is made anew.", path)
            self._write(self._subfolder(name[:2]) / name, make())
            return load(path)

    def trim(self, limit_bytes: float) -> None:
        """Evict the entries that have gone unused the longest, but none that a run is using.

        Those that this object has given out count as in use for as long as it lives.
        """
        in_use = self._used | set(self._claimed_by_others())
        self._claim()
        for leftover in self.folder.glob(f"[0-9a-f][0-9a-f]/{_PARTIAL}*"):
            self._remove(leftover)
        entries = sorted(self._entries())
        total = sum(size for _, size, _ in entries)
        for _, size, path in entries:
            if total > limit_bytes and path.name not in in_use and self._remove(path):
                total -= size
        if total > limit_bytes:
            log.info("The cases in use take %s, which is over cache_limit_gb", format_bytes(total))

    def _entries(self) -> Iterator[tuple[int, int, Path]]:
        """Date, size and path. A cache_dir may hold the user's files too, and these are none."""
        for path in self.folder.glob("[0-9a-f][0-9a-f]/*"):
            if _ENTRY.fullmatch(path.name):
                with suppress(FileNotFoundError):  # Another run has evicted it.
                    status = path.stat()
                    yield status.st_mtime_ns, status.st_size, path

    def _claim(self) -> None:
        """The system frees the lock of a run that has died, and so ends its claim."""
        path = self._subfolder("in-use") / f"{uuid.uuid4().hex}.txt"
        lock = filelock.FileLock(path.with_suffix(".lock"), thread_local=False)
        lock.acquire()
        weakref.finalize(self, _end_claim, path, lock)
        self._write(path, "\n".join(self._used).encode(), path.with_suffix(".new"))

    def _claimed_by_others(self) -> Iterator[str]:
        for path in self.folder.glob("in-use/*.txt"):
            lock = filelock.FileLock(path.with_suffix(".lock"))
            try:
                lock.acquire(blocking=False)
            except (filelock.Timeout, PermissionError):
                with suppress(FileNotFoundError):  # It has just ended.
                    yield from path.read_text().split()
            else:
                _end_claim(path, lock)

    def _remove(self, path: Path) -> bool:
        """False if a run is writing the file, or, on Windows, has it open."""
        try:
            with self._lock(path.name.removeprefix(_PARTIAL)).acquire(blocking=False):
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink(missing_ok=True)
        except OSError:
            return False
        return True

    def _lock(self, name: str) -> filelock.BaseFileLock:
        return filelock.FileLock(self._subfolder("locks") / name[:3], mode=self._mode & 0o666)

    def _subfolder(self, name: str) -> Path:
        path = self.folder / name
        if not path.is_dir():
            self.folder.mkdir(0o700, parents=True, exist_ok=True)  # It may have been deleted.
            path.mkdir(0o700, exist_ok=True)
            with suppress(OSError):  # Some disks have no permissions.
                path.chmod(self._mode | path.stat().st_mode & stat.S_ISGID)
        return path

    def _write(self, path: Path, data: bytes, aside: Path | None = None) -> None:
        """The unfinished file carries its entry's name, so that `trim` can ask for its lock."""
        aside = aside or path.with_name(_PARTIAL + path.name)
        try:
            aside.touch(self._mode & 0o666)
            with aside.open("wb") as stream:
                stream.write(data)
                stream.flush()
                os.fsync(stream.fileno())
            aside.replace(path)
        except OSError as error:
            raise UserError(
                f"cannot write into the cache, {self.folder}: {error.strerror}",
                remedy="make room, or set cache_dir to another disk. The cache is safe to delete.",
            ) from error
        finally:
            aside.unlink(missing_ok=True)


def remove_old_cache(parent: Path, in_use: Path) -> None:
    """Earlier versions hid whole scans beside the model, where they were handed on with it."""
    old = parent / _OLD_NAME
    if not (old / "locks").is_dir() or old.resolve() == in_use.resolve():
        return
    shutil.rmtree(old, ignore_errors=True)
    if old.exists():
        log.warning("%s holds scans of patients, and is no longer used. Delete it.", old)
    else:
        log.info("Removed the old cache, %s. The cache is now in %s", old, in_use)


def file_states(scan: Path) -> list[object]:
    """It changes with any edit to the scan's files, even one that puts their dates back."""
    states = ((file, file.stat()) for file in files_of_scan(scan) if file.exists())
    return [(ascii(f.absolute()), s.st_size, s.st_mtime_ns, s.st_ctime_ns) for f, s in states]


def _end_claim(path: Path, lock: filelock.BaseFileLock) -> None:
    lock.release()
    with suppress(OSError):
        path.unlink(missing_ok=True)
        Path(lock.lock_file).unlink(missing_ok=True)


def _loaded(path: Path, load: Callable[[Path], _Value]) -> list[_Value]:
    try:
        return [load(path)]
    except (FileNotFoundError, ValueError):
        return []
