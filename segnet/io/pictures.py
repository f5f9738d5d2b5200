"""PNG and TIFF. Pillow reads the kinds that ITK gets wrong: one bit, palettes, grey with alpha."""

import re
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageSequence
from PIL import ExifTags

from segnet.errors import UserError
from segnet.io import itk
from segnet.io.formats import format_of
from segnet.io.raw import COPY_AGAIN, RawVolume, channels_first, check_size
from segnet.io.values import NotLabels
from segnet.volumes.geometry import Geometry


def read(path: Path, as_labels: bool) -> RawVolume:
    """Transparency is dropped. For labels, a palette of colours gives its indices."""
    kind = format_of(path)
    if kind == "TIFF":
        _check_pages(path)
    stored = _by_pillow(path, as_labels) or itk.read(path, f"{kind}ImageIO")
    array = stored.array
    if len(array) == 4 and (kind == "PNG" or (array.dtype == np.uint8 and array[3].min() == 255)):
        array = array[:3]
    if as_labels and len(array) == 3:
        if (array != array[0]).any():
            raise NotLabels(
                f"{path} is a colour picture, and a label map needs one number per pixel",
                remedy="save it in grey, or with a palette; each value or index is then a class.",
            )
        array = array[:1]
    return replace(stored, array=array)


def _by_pillow(path: Path, as_labels: bool) -> RawVolume | None:
    try:
        picture = PIL.Image.open(path)
    except (PIL.UnidentifiedImageError, PIL.Image.DecompressionBombError):
        return None  # Pillow knows no 64-bit or very large pictures. ITK names any damage.
    with picture:
        if picture.format == "TIFF":
            _check_no_hyperstack(path, picture)
        if picture.mode not in ("1", "P", "PA", "LA"):
            return None
        pages = getattr(picture, "n_frames", 1)
        check_size(path, (*picture.size, pages))
        coloured = np.ptp(np.reshape(picture.getpalette() or [], (-1, 3)), axis=1).any()
        mode = ("P" if as_labels else "RGB") if coloured else "L"
        array = np.stack([np.asarray(p.convert(mode)) for p in PIL.ImageSequence.Iterator(picture)])
        grid = Geometry((*picture.size, pages), (1.0, 1.0, 1.0), planar=pages == 1)
    if picture.format == "PNG":
        with PIL.Image.open(path) as again:
            again.verify()  # Its checksums.
    return RawVolume(channels_first(array, grid, 3 if mode == "RGB" else 1), grid)


def _check_no_hyperstack(path: Path, picture: PIL.Image.Image) -> None:
    """ImageJ and OME say in a TIFF's description how many channels its pages hold."""
    description = str(picture.getexif().get(ExifTags.Base.ImageDescription, ""))
    if len(picture.getbands()) == 1 and re.search(r'(channels=|SizeC=")(?!1\b)', description):
        raise UserError(
            f"{path} stores channels as pages, which would be taken for slices",
            remedy="save a file for each channel, and give data.images a pattern for each.",
        )


def _check_pages(path: Path) -> None:
    """Each page points to the next. ITK takes a cut stack for one with fewer slices."""
    with path.open("rb") as stream:
        head = stream.read(4)
        order, big = "<" if head[:2] == b"II" else ">", b"+" in head[2:]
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
            raise UserError(f"{path} is cut short, or is no TIFF", remedy=COPY_AGAIN) from error
