"""Checks on .mhd and .mha files, whose damage ITK reads as data or blames on a missing file."""

import re
import zlib
from pathlib import Path

from segnet.errors import UserError

_GEOMETRY_KEYS = ("ElementSpacing", "ElementSize", "Offset", "Position", "Origin")
_COPY_AGAIN = "copy or export the scan again."


def data_file(path: Path) -> Path | None:
    """The one file that holds the voxels; None if there is a file per slice."""
    return _data_file(path, _header(path)[0])


def check_whole(path: Path, voxel_bytes: int) -> None:
    fields, header_bytes = _header(path)
    for key in (*_GEOMETRY_KEYS, "TransformMatrix"):
        if "," in fields.get(key, ""):
            raise UserError(
                f"{path}: '{key} = {fields[key]}' has a decimal comma",
                remedy="write the header's numbers with decimal points.",
            )
    data = _data_file(path, fields)
    if data is None:
        return
    if not data.is_file():
        raise UserError(
            f"{path} keeps its voxels in {data.name}, which is missing",
            remedy="put that file beside the header, or correct the header's ElementDataFile.",
        )
    start = max(header_bytes if data == path else 0, int(fields.get("HeaderSize", 0)))
    found = data.stat().st_size - start
    if fields.get("CompressedData", "").lower().startswith(("t", "1")):
        found = _inflated_bytes(data, start)
    if found < voxel_bytes:
        raise UserError(
            f"{data} is cut short: it holds {found:,} of {voxel_bytes:,} bytes", remedy=_COPY_AGAIN
        )


def _header(path: Path) -> tuple[dict[str, str], int]:
    """The header's fields, and its length in bytes."""
    fields = {}
    with path.open("rb") as stream:
        for line in stream:
            key, _, value = line.decode("utf-8", "surrogateescape").partition("=")
            fields[key.strip()] = value.strip()
            if "ElementDataFile" in fields:
                break
        return fields, stream.tell()


def _data_file(path: Path, fields: dict[str, str]) -> Path | None:
    name = fields.get("ElementDataFile", "LOCAL")
    if re.fullmatch(r"LIST( .*)?|\S*%\d*d\S*( +\d+)*", name):
        return None
    return path if name.upper() == "LOCAL" else path.parent / name


def _inflated_bytes(data: Path, start: int) -> int:
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # Either a zlib or a gzip stream.
    found = 0
    with data.open("rb") as stream:
        stream.seek(start)
        try:
            while block := stream.read(2**16):
                found += len(inflater.decompress(block))
        except zlib.error as error:
            raise UserError(f"{data} is damaged ({error})", remedy=_COPY_AGAIN) from error
    return found
