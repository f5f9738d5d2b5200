"""PNG. Its print resolution is no spacing; the scale of its subject, which ITK writes, is."""

import math
import struct
import zlib
from dataclasses import replace
from pathlib import Path

import imageio.v3 as iio

from segnet.errors import UserError
from segnet.io import exif, pictures
from segnet.io.codec import Mask, Source
from segnet.io.picture_pages import kind_of
from segnet.io.raw import COPY_AGAIN, RawVolume

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_INDEXED = b"\3"  # The colour type, which is the tenth byte of the header.
_ORIENTATION_TAG, _SHORT = 274, 3


def read(source: Source) -> RawVolume:
    if kind_of(path := source.path) != "PNG":
        return pictures.read(source)
    scale = _scale(dict(_chunks(path.read_bytes(), path)).get(b"sCAL", b""))
    stored = pictures.read_stored(source)
    grid = replace(stored.geometry, spacing_mm=(*scale, 1.0), spacing_known=scale != (1, 1))
    return pictures.as_shown(replace(stored, geometry=grid), path)


def write(mask: Mask, path: Path) -> None:
    """imageio encodes the pixels. It has no way to state a scale, or a palette's order."""
    array, grid, turn, palette = pictures.stored_mask(mask, path, most_slices=1)
    plain = iio.imwrite("<bytes>", array[0], plugin="pillow", extension=".png")
    (_, header), *rest = _chunks(plain, path)
    chunks = {b"IHDR": header}
    if palette is not None:
        chunks = {b"IHDR": header[:9] + _INDEXED + header[10:], b"PLTE": palette.tobytes()}
    if grid.spacing_known:
        chunks[b"sCAL"] = "\1{:.10g}\0{:.10g}".format(*grid.spacing_mm).encode()
    if turn != exif.UPRIGHT:
        entry = struct.pack(">HHIH2x", _ORIENTATION_TAG, _SHORT, 1, turn)
        chunks[b"eXIf"] = b"MM\0*" + struct.pack(">IH", 8, 1) + entry + bytes(4)
    path.write_bytes(_SIGNATURE + b"".join(_packed(*own) for own in (*chunks.items(), *rest)))


def _chunks(data: bytes, path: Path) -> list[tuple[bytes, bytes]]:
    """Names and contents. The decoder does not look at the checksums of the pixels."""
    chunks, start = list[tuple[bytes, bytes]](), len(_SIGNATURE)
    while not chunks or chunks[-1][0] != b"IEND":
        end = start + 12 + int.from_bytes(data[start : start + 4])
        if end > len(data):
            raise UserError(f"{path} is cut short", remedy=COPY_AGAIN)
        chunks.append((data[start + 4 : start + 8], data[start + 8 : end - 4]))
        if chunks[-1][0][:1].isupper() and _packed(*chunks[-1]) != data[start:end]:
            raise UserError(f"{path} is damaged: a checksum is wrong", remedy=COPY_AGAIN)
        start = end
    return chunks


def _packed(name: bytes, content: bytes) -> bytes:
    return len(content).to_bytes(4) + name + content + zlib.crc32(name + content).to_bytes(4)


def _scale(chunk: bytes) -> tuple[float, float]:
    """ITK writes millimetres, whatever unit the first byte names. 1 stands for none."""
    try:
        x, y = map(float, chunk[1:].split(b"\0"))
    except ValueError:
        return 1.0, 1.0
    return (x, y) if 0 < x < math.inf and 0 < y < math.inf else (1.0, 1.0)


CODEC = replace(pictures.CODEC, read=read, write=write)
