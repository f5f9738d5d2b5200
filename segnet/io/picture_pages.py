"""Decoding pictures with imageio: TIFF by its tifffile plugin, and the others by its Pillow plugin.

A file's first bytes tell its format, since downloaded pictures often have another's extension.
"""

import math
import re
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import imagecodecs
import imageio.v3 as iio
import numpy as np
from numpy.typing import NDArray

from segnet.errors import UserError
from segnet.io.exif import as_turn
from segnet.io.raw import COPY_AGAIN, check_size, cut_short

Tags = Mapping[str, Any]

_STARTS = {
    "PNG": (b"\x89PNG",),
    "JPEG": (b"\xff\xd8",),
    "GIF": (b"GIF8",),
    "BMP": (b"BM",),
    "TIFF": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
}
# The decoders have no error of their own for damage.
_DAMAGE = (
    OSError, EOFError, SyntaxError, ValueError, RuntimeError, LookupError, TypeError,
    ArithmeticError, AttributeError, struct.error,
)  # fmt: skip
_PLAIN_MODES = {"1": "L", "CMYK": "RGB", "YCbCr": "RGB"}
_DEEP_PNGS = (b"\x10\x02", b"\x10\x04", b"\x10\x06")  # 16 bits, with colour or transparency.
_GREY, _RGB, _PALETTE, _CMYK, _YCBCR = (0, 1), 2, 3, 5, 6  # Photometric interpretations.
_JPEG = (6, 7)  # TIFF's compressions.
_ALPHA = (1, 2)  # Kinds of extra sample.
_PREVIEW_OR_STENCIL = 0b101  # Bits of a page's type.
_ALWAYS_SAY_ALPHA = ("tifffile", "InsightToolkit")  # Of any fourth channel.
_YCBCR_TO_RGB = np.array([[1, 0, 1.402], [1, -0.344136, -0.714136], [1, 1.772, 0]])


@dataclass(frozen=True, eq=False)
class Page:
    """As it is stored, before any turn."""

    pixels: NDArray[Any]  # (y, x, channels); with a palette, its indices.
    alpha: NDArray[Any] | None = None  # (y, x)
    palette: NDArray[np.uint8] | None = None  # (256, 3)
    is_lossy: bool = False


def kind_of(path: Path) -> str:
    with path.open("rb") as stream:
        start = stream.read(4)
    for kind, starts in _STARTS.items():
        if start.startswith(starts):
            return kind
    raise UserError(f"{path} is cut short, or is none of {', '.join(_STARTS)}", remedy=COPY_AGAIN)


def read_pages(path: Path) -> list[Page]:
    kind = kind_of(path)
    with _opened(path) as file:
        if kind == "TIFF":
            return list(_tiff_pages(path, file))
        # A JPEG's further pictures are previews, or a phone's maps of depth and gain.
        count = 1 if kind == "JPEG" else file.properties(index=...).n_images
        check_size(path, (*file.properties(index=0).shape[1::-1], count))
        if kind == "PNG" and (data := path.read_bytes())[24:26] in _DEEP_PNGS:
            return [_with_alpha_apart(imagecodecs.png_decode(data))]  # Pillow keeps only 8 bits.
        if kind == "GIF" and count > 1:  # Each frame may have a palette of its own.
            frames = file.read(index=..., mode="RGB")
            is_grey = not np.ptp(frames, axis=-1).any()
            return [Page(frame[..., : 1 if is_grey else 3]) for frame in frames]
        return [_frame(file, number, kind == "JPEG") for number in range(count)]


def read_tags(path: Path) -> Tags:
    """Those of the first page, by their names in TIFF and EXIF."""
    with _opened(path) as file:
        place = {"index": ..., "page": 0} if kind_of(path) == "TIFF" else {"index": 0}
        return dict(file.metadata(**place, exclude_applied=False))


def read_turn(path: Path) -> int:
    return as_turn(read_tags(path).get("Orientation"))


def palette_key(path: Path) -> bytes | None:
    """Equal for files with one palette. It is empty for colour with none, and None for grey."""
    if kind_of(path) == "TIFF":
        tags = read_tags(path)
        if "ColorMap" in tags:
            return np.asarray(tags["ColorMap"]).tobytes()
        return b"" if tags.get("SamplesPerPixel", 1) >= 3 else None
    with _opened(path) as file:
        if file.properties(index=0).shape[2:] < (3,):
            return None
    return np.asarray(read_tags(path).get("palette", [])).tobytes()


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """imageio gets a stream, since it takes some names for addresses or archives."""
    is_tiff = kind_of(path) == "TIFF"
    with path.open("rb") as stream:
        try:
            with iio.imopen(stream, "r", plugin="tifffile" if is_tiff else "pillow") as file:
                yield file
        except _DAMAGE as error:
            cause = re.sub(r"<[^>]*>", "it", str(error.__cause__ or error))
            if "exceeds limit" in cause:  # Pillow's, on the number of pixels.
                raise UserError(f"{path} is too large", remedy="save it as a TIFF.") from error
            raise UserError(f"{path} cannot be read: {cause}", remedy=COPY_AGAIN) from error


def _frame(file: Any, number: int, is_lossy: bool) -> Page:
    mode = file.metadata(index=number)["mode"]
    if mode != "P":
        return _with_alpha_apart(file.read(index=number, mode=_PLAIN_MODES.get(mode)), is_lossy)
    indices = file.read(index=number, mode="P")
    # imageio lists each colour once, so only the pixels tell which index has which. The unused
    # indices get the most colourful entry, which tells a palette of greys from others.
    listed = file.metadata(index=number, exclude_applied=False)["palette"].reshape(-1, 3)
    vivid = max(listed.tolist(), key=lambda own: (max(own) - min(own), max(own)), default=0)
    palette = np.full((256, 3), vivid, np.uint8)
    used, places = np.unique(indices, return_index=True)
    palette[used] = file.read(index=number, mode="RGBA").reshape(-1, 4)[places, :3]
    return Page(indices[..., None], palette=palette)


def _with_alpha_apart(pixels: NDArray[Any], is_lossy: bool = False) -> Page:
    pixels = np.atleast_3d(pixels)
    if pixels.shape[-1] in (2, 4):
        return Page(pixels[..., :-1], pixels[..., -1], is_lossy=is_lossy)
    return Page(pixels, is_lossy=is_lossy)


def _tiff_pages(path: Path, file: Any) -> Iterator[Page]:
    _check_chain(path)
    count = file.properties(index=..., page=...).n_images
    for number in range(count):
        tags = file.metadata(index=..., page=number)
        if number and tags.get("NewSubfileType", 0) & _PREVIEW_OR_STENCIL:
            continue
        size, samples = (tags["ImageLength"], tags["ImageWidth"]), tags.get("SamplesPerPixel", 1)
        check_size(path, (*size[::-1], 1 if number else count), samples)
        _check_whole(path, tags)
        hidden = _slices_said(tags["description"], math.prod(size) * samples) if count == 1 else 1
        array = file.read(index=0) if hidden > 1 else file.read(index=..., page=number)
        if tags["planar_configuration"] == 2:
            array = np.moveaxis(array.reshape(-1, samples, *size), 1, -1)
        planes = array.reshape(-1, *size, samples)
        if len(planes) < hidden:
            raise UserError(f"{path} holds {len(planes)} of {hidden} slices", remedy=COPY_AGAIN)
        yield from (_tiff_page(path, plane, tags) for plane in planes)


def _slices_said(description: str, values_per_slice: int) -> int:
    """Of a large stack, ImageJ and tifffile may list only the first page."""
    if found := re.search(r"(?s)^ImageJ=.*\bimages=(\d+)", description):
        return int(found[1])
    if found := re.search(r'^\{.*"shape": \[(\d+(?:, \d+)*)\]', description):
        return math.prod(map(int, found[1].split(","))) // values_per_slice
    return 1


def _tiff_page(path: Path, pixels: NDArray[Any], tags: Tags) -> Page:
    """Where white is zero, the stored values count: Boolean arrays are saved so."""
    photometric, is_lossy = tags.get("PhotometricInterpretation", 1), tags["compression"] in _JPEG
    bits = int(np.max(tags.get("BitsPerSample", 1)))
    if photometric == _PALETTE and bits <= 8:
        table, palette = np.reshape(tags["ColorMap"], (3, -1)).T, np.zeros((256, 3), np.uint8)
        palette[: len(table)] = table >> 8 if table.max() > 255 else table
        return Page(pixels[..., :1].astype(np.uint8), palette=palette)
    if bits < 8:
        pixels = pixels.astype(np.uint8) * np.uint8(255 // (2**bits - 1))
    if photometric == _CMYK and bits == 8:
        pixels = np.rint(~pixels[..., :3] * (~pixels[..., 3:4] / 255)).astype(np.uint8)
    elif photometric == _YCBCR and not is_lossy:  # JPEG's decoder has done this.
        colours = (pixels[..., :3] - (0, 128, 128)) @ _YCBCR_TO_RGB.T
        pixels = np.rint(colours).clip(0, 255).astype(np.uint8)
    elif photometric not in (*_GREY, _RGB, _PALETTE, _YCBCR):
        raise UserError(f"{path} has an unusual colour space", remedy="save it as RGB, or in grey.")
    if _ends_in_alpha(pixels, tags):
        return _with_alpha_apart(pixels, is_lossy)
    return Page(pixels, is_lossy=is_lossy)


def _ends_in_alpha(pixels: NDArray[Any], tags: Tags) -> bool:
    """A last channel may also be a measurement, such as a fourth stain."""
    if pixels.shape[-1] not in (2, 4) or pixels.dtype.kind != "u":
        return False
    last, opaque = pixels[..., -1], np.iinfo(pixels.dtype).max
    if last.min() == opaque:
        return True
    if np.ravel(tags.get("ExtraSamples") or 0)[-1] not in _ALPHA:
        return False
    is_cut_out = last.max() == opaque and np.isin(last, (0, opaque)).all()
    return bool(is_cut_out or not tags["software"].startswith(_ALWAYS_SAY_ALPHA))


def _check_whole(path: Path, tags: Tags) -> None:
    """The decoder fills what is missing with zeros."""
    part = "Tile" if "TileOffsets" in tags else "Strip"
    starts, sizes = np.ravel(tags[f"{part}Offsets"]), np.ravel(tags.get(f"{part}ByteCounts", 0))
    if (needed := int((starts + sizes).max())) > path.stat().st_size:
        raise cut_short(path, path.stat().st_size, needed)


def _check_chain(path: Path) -> None:
    """Each page points to the next. The decoder would take a cut stack for one of fewer slices."""
    with path.open("rb") as stream:
        head = stream.read(4)
        order, big = "<" if head[:2] == b"II" else ">", b"+" in head[2:4]
        count, pointer, entry_bytes = ("Q", "Q", 20) if big else ("H", "I", 12)

        def number(code: str) -> int:
            return int(struct.unpack(order + code, stream.read(struct.calcsize(order + code)))[0])

        stream.seek(8 if big else 4)
        seen = {0}
        try:
            while (place := number(pointer)) not in seen:
                seen.add(place)
                stream.seek(place)
                stream.seek(number(count) * entry_bytes, 1)
        except (struct.error, OverflowError, ValueError) as error:
            raise UserError(f"{path} is cut short", remedy=COPY_AGAIN) from error
