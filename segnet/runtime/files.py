"""Reading text, and writing files so that none is ever left cut."""

import csv
import errno
import functools
import hashlib
import io
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import charset_normalizer
import filelock

from segnet.errors import UserError
from segnet.text import format_bytes

_ASIDE = ".partial-"


def read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}", remedy="check the path.") from error
    # With no sample to judge, it takes the first that decodes: the encoding of a byte-order mark,
    # UTF-8, or Windows-1252. Its judgement garbles short files, and UTF-8 with a few Chinese words.
    text = charset_normalizer.from_bytes(
        data,
        cp_isolation=["utf_8", "utf_16", "cp1252"],
        steps=1,
        chunk_size=0,
        preemptive_behaviour=False,
    ).best()
    if text is None:
        raise UserError(f"{path} is not a text file", remedy="save it as UTF-8 text.")
    return str(text)


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UserError(
            f"cannot write into {folder}: {error.strerror}",
            remedy="choose a folder that you may write to.",
        ) from error


def check_room(folder: Path, file_bytes: int, total_bytes: int) -> None:
    """One file is really written, since a quota or a size limit does not show in the free space."""
    make_folder(folder)
    remedy = "free some space, or choose a folder on another disk."
    if (free := shutil.disk_usage(folder).free) < total_bytes:
        raise UserError(
            f"{folder} needs about {format_bytes(total_bytes)} more, and its disk has "
            f"{format_bytes(free)} free",
            remedy=remedy,
        )
    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            for start in range(0, file_bytes, 2**24):
                probe.write(bytes(min(2**24, file_bytes - start)))
    except OSError as error:
        raise UserError(
            f"there is no room in {folder} for a file of {format_bytes(file_bytes)}: "
            f"{error.strerror}",
            remedy=remedy,
        ) from error


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a path of the same name in a hidden folder; on success, move what is there into place.

    The name is kept because a .mhd header holds the name of its .raw file.
    """
    _clear_once(path.parent.absolute())
    try:
        with staging_folder(path.parent) as folder:
            yield (staged := folder / path.name)
            # The file itself goes last: once it is there, so is all that it refers to.
            for file in sorted(folder.iterdir(), key=lambda file: file == staged):
                with file.open("rb+") as stream:
                    os.fsync(stream.fileno())
                file.replace(path.parent / file.name)
            _sync_names(path.parent)
    except OSError as error:
        if error.errno and error.filename is None:  # A failed write names no file.
            error.filename = str(path)
        raise


@contextmanager
def staging_folder(parent: Path) -> Iterator[Path]:
    """Its lock tells `clear_leftovers` that the writer is alive."""
    # Not one of tempfile's folders: on Windows, files from these stay private to their owner.
    folder = parent / f"{_ASIDE}{uuid.uuid4().hex[:12]}"
    lock = _lock(folder.with_suffix(".lock"))
    parent.mkdir(parents=True, exist_ok=True)
    with suppress(OSError, NotImplementedError):  # Where no one can lock, no one clears either.
        lock.acquire()
    try:
        folder.mkdir()
        yield folder
    finally:
        _remove_staged(folder, lock)


def _remove_staged(folder: Path, lock: filelock.BaseFileLock) -> None:
    """It raises nothing, so as not to hide a write's failure."""
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        lock.release()
        Path(lock.lock_file).unlink()


def _sync_names(folder: Path) -> None:
    """So that after a power cut the new file is there if an older one has been deleted."""
    with suppress(OSError):  # Windows and some network disks cannot.
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


def clear_leftovers(folder: Path) -> None:
    """Remove what killed writers left. It is safe while others write, and needs no lock."""
    for staged in {found.with_suffix("") for found in folder.glob(f"{_ASIDE}*")}:
        lock = _lock(staged.with_suffix(".lock"))
        with suppress(OSError, NotImplementedError):  # The writer lives, or that cannot be told.
            lock.acquire(blocking=False)
            _remove_staged(staged, lock)


# Before each write, it would make the cost of filling a folder quadratic.
_clear_once = functools.cache(clear_leftovers)


def write_bytes(path: Path, data: bytes) -> None:
    if path.is_file() and path.read_bytes() == data:  # Its date then still says when it changed.
        return
    with atomic_write(path) as staged:
        staged.write_bytes(data)
        if staged.read_bytes() != data:
            raise OSError(errno.EIO, "it did not read back as it was written")


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode("utf-8"))


def checksum(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder for this run. The system frees the lock of a run that has died."""
    try:
        held = _lock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout as error:
        raise UserError(
            f"another run is using {folder}",
            remedy="wait for it to end, or choose another model_dir.",
        ) from error
    except (OSError, NotImplementedError) as error:
        raise _no_locks(folder, error) from error
    with held:
        yield


@contextmanager
def exclusive(lock_file: Path) -> Iterator[None]:
    """Wait for other threads and processes that hold this file, then hold it."""
    try:
        held = _lock(lock_file).acquire()
    except (OSError, NotImplementedError) as error:
        raise _no_locks(lock_file.parent, error) from error
    with held:
        yield


def _lock(file: Path) -> filelock.BaseFileLock:
    # The library's fallback is a plain file, which outlives a run that is killed on another host.
    return filelock.FileLock(file, fallback_to_soft=False)


def _no_locks(folder: Path, error: Exception) -> UserError:
    return UserError(
        f"{folder} cannot be locked against other runs: {error}",
        remedy="choose a folder that you may write to, on a disk that has file locks.",
    )


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in (header, *rows))
    write_text(path, text.getvalue())


def _cell(value: object) -> object:
    """An apostrophe keeps a spreadsheet from running a name as a formula."""
    if isinstance(value, float):
        return f"{value:.8g}"
    if not isinstance(value, str):
        return value
    text = value.replace("\r", "\n")  # The writer quotes only the latter, and both end a row.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def digest(value: object) -> str:
    """A short checksum of plain values."""
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:32]
