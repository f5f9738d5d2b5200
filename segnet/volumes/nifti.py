"""Checks on NIfTI files, whose missing or damaged voxels ITK reads without a word."""

import gzip
import io
import zlib
from pathlib import Path

from segnet.errors import UserError


def check_whole(path: Path, stored_bytes: int) -> None:
    found = path.stat().st_size
    if path.name.lower().endswith(".gz"):
        if path.with_suffix("").exists():
            raise UserError(
                f"{path} has a twin, {path.stem}, whose voxels ITK would read in its place",
                remedy="move one of the two to another folder.",
            )
        try:
            with gzip.open(path) as stream:
                found = stream.seek(0, io.SEEK_END)  # Reading to the end checks the CRC.
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise UserError(
                f"{path} is damaged ({error})", remedy="copy or export the scan again."
            ) from error
    if found < stored_bytes:
        raise UserError(
            f"{path} is cut short: it holds {found:,} of {stored_bytes:,} bytes",
            remedy="copy or export the scan again.",
        )
