"""TIFF, whose pages are slices. ITK reads plain strips, and Pillow the other layouts."""

import math
import struct
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageSequence
from PIL import TiffImagePlugin
from PIL.ExifTags import Base as Tag

from segnet.errors import UserError
from segnet.io import itk, pictures
from segnet.io.codec import Codec, Mask, Source
from segnet.io.formats import format_of
from segnet.io.raw import COPY_AGAIN, RawVolume, check_size
from segnet.io.tiff_calibration import calibrated, check_no_hyperstack, ome_description

Tags = Mapping[int, Any]

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2  # Photometric interpretations.
_UNSIGNED, _SIGNED = 1, 2  # Sample formats.
_PREVIEW = 1  # The bit of a page's type that marks a smaller copy of another.
_RESOLUTION = (Tag.XResolution, Tag.YResolution, Tag.ResolutionUnit)
_INCH, _INCH_MM = 2, 25.4


def read(source: Source) -> RawVolume:
    tags = _first_page(path := source.path)
    description = str(tags.get(Tag.ImageDescription, ""))
    check_no_hyperstack(path, description, tags.get(Tag.SamplesPerPixel, 1))
    stored = _by_pillow(source, tags) or itk.read(path, "TIFFImageIO")
    array = stored.array
    if len(array) == 4 and array.dtype == np.uint8 and array[3].min() == 255:
        array = array[:3]  # It is opaque, so the fourth channel is no measurement.
    resolution = [float(tags.get(tag, 1)) for tag in _RESOLUTION[:2]]
    grid = calibrated(stored.geometry, description, resolution)
    return pictures.without_colour(replace(stored, array=array, geometry=grid), source)


def write(mask: Mask, path: Path) -> None:
    """The spacing goes into the description. ITK places it by its resolution, as it does a scan."""
    labels = pictures.unsigned(mask.labels, path, most_slices=math.inf)
    grid, tags = labels.geometry, dict[int, Any]()
    if grid.spacing_known:
        tags[Tag.ImageDescription] = ome_description(grid, labels.array.dtype.name)
    if mask.scan and (row := format_of(mask.scan)) and row.module == __name__:
        original = _first_page(mask.scan.path)
        tags |= {tag: original[tag] for tag in _RESOLUTION if tag in original}
    elif grid.spacing_known:
        x, y = (_INCH_MM / mm for mm in grid.spacing_mm[:2])
        tags |= dict(zip(_RESOLUTION, (x, y, _INCH), strict=True))
    first, *rest = map(PIL.Image.fromarray, labels.array)
    first.save(
        path, "TIFF", save_all=True, append_images=rest, compression="packbits", tiffinfo=tags
    )


def _by_pillow(source: Source, tags: Tags) -> RawVolume | None:
    """None where ITK reads it rightly. Any other layout, ITK would cut to 8 bits of colour."""
    bits, samples = tags.get(Tag.BitsPerSample, (1,))[0], tags.get(Tag.SamplesPerPixel, 1)
    photometric = tags.get(Tag.PhotometricInterpretation)
    plain = (
        Tag.TileWidth not in tags
        and bits >= 8
        and photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB)
        and (samples == 1 or tags.get(Tag.PlanarConfiguration, 1) == 1)
        and tags.get(Tag.Orientation, 1) in (1, 4)
    )
    if (picture := pictures.opened(source.path)) is None:
        if plain:
            return None
        raise _unreadable_layout(source.path)
    with picture:
        if plain and picture.mode not in pictures.PILLOW_MODES:
            return None
        if _pillow_garbles(picture, tags, bits, samples):
            raise _unreadable_layout(source.path)
        check_size(source.path, (*picture.size, getattr(picture, "n_frames", 1)), samples)
        stored = pictures.by_pillow(_whole_pages(picture), source)
    array, kind = stored.array, tags.get(Tag.SampleFormat, (_UNSIGNED,))[0]
    if photometric == _WHITE_IS_ZERO and bits <= 8:
        array = ~array  # Pillow inverts it for display. Boolean arrays are saved so.
    if (bits, kind) in ((8, _SIGNED), (32, _UNSIGNED)):  # Pillow has only the other sign.
        array = array.view(np.int8 if bits == 8 else np.uint32)
    return replace(stored, array=array)


def _pillow_garbles(picture: PIL.Image.Image, tags: Tags, bits: int, samples: int) -> bool:
    """It drops bits of colour and further channels, and swaps some compressed bytes twice."""
    if samples > 1:
        return bits > 8 or len(picture.getbands()) < samples
    big_endian = picture.getexif().endian == ">"
    return big_endian and tags.get(Tag.Compression, 1) != 1 and picture.mode in ("I", "F")


def _whole_pages(picture: PIL.Image.Image) -> Iterator[PIL.Image.Image]:
    for number, page in enumerate(PIL.ImageSequence.Iterator(picture)):
        if not number or not page.getexif().get(Tag.NewSubfileType, 0) & _PREVIEW:
            yield page


def _unreadable_layout(path: Path) -> UserError:
    return UserError(
        f"{path} is damaged, or has a layout that cannot be read without loss",
        remedy="save it in strips with its channels interleaved, as with tiffcp -s -p contig.",
    )


def _first_page(path: Path) -> Tags:
    """Each page points to the next. ITK would take a cut stack for one with fewer slices."""
    with path.open("rb") as stream:
        head = stream.read(16)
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
            # Pillow knows a BigTIFF by the little-endian header alone.
            tags = TiffImagePlugin.ImageFileDirectory_v2(
                b"II+\0" + head[4:] if big else head[:8], prefix=head[:2]
            )
            stream.seek(tags.next)
            tags.load(stream)
            return dict(tags)
        except (struct.error, OverflowError, ValueError, SyntaxError) as error:
            raise UserError(f"{path} is cut short, or is no TIFF", remedy=COPY_AGAIN) from error


CODEC = Codec(read, write, read_palette=pictures.read_palette)
