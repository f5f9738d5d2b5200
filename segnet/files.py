"""Reading text, and writing files so that none is ever left cut."""

import hashlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import charset_normalizer
import filelock

from segnet.errors import UserError


def read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}", remedy="check the path.") from error
    # Left to choose freely, the library takes short Windows-1252 files for other code pages.
    text = charset_normalizer.from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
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


@contextmanager
def written_aside(path: Path) -> Iterator[Path]:
    """Yield a path of the same name in a hidden folder; on success, move what is there into place.

    The name is kept because a .mhd header holds the name of its .raw file.
    """
    # Not one of tempfile's folders: on Windows, files from these stay private to their owner.
    staged = path.parent / f".partial-{uuid.uuid4().hex[:12]}" / path.name
    staged.parent.mkdir(parents=True)
    try:
        yield staged
        # The file itself goes last: once it is there, so is all that it refers to.
        for file in sorted(staged.parent.iterdir(), key=lambda file: file == staged):
            with file.open("rb+") as stream:
                os.fsync(stream.fileno())
            file.replace(path.parent / file.name)
    finally:
        shutil.rmtree(staged.parent)


def write_bytes(path: Path, data: bytes) -> None:
    if path.is_file() and path.read_bytes() == data:  # Its date then still says when it changed.
        return
    with written_aside(path) as staged:
        staged.write_bytes(data)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode("utf-8"))


def checksum(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder for this run. The system frees the lock of a run that has died."""
    try:
        held = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout as error:
        raise UserError(
            f"another run is using {folder}",
            remedy="wait for it to end, or choose another model_dir.",
        ) from error
    with held:
        yield
