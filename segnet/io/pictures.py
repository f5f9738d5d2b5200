"""Pictures as scans and as label maps, and what their writers share.

JPEG, BMP and GIF need no more than this. Their masks are PNG files.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from segnet.errors import UserError
from segnet.io import exif
from segnet.io.codec import OTHER_FORMAT, Codec, Mask, Source
from segnet.io.formats import is_picture
from segnet.io.picture_labels import PictureLabels, labels_of
from segnet.io.picture_pages import Page, palette_key, read_pages, read_turn
from segnet.io.raw import RawVolume
from segnet.volumes.geometry import Geometry

_UNUSED = (255, 0, 255)  # No grey, since a palette of greys alone is read as these greys.


class StoredMask(NamedTuple):
    """Laid out like its scan's file, so the two overlay whether a program obeys EXIF or not."""

    array: NDArray[Any]  # (z, y, x), in 8 or 16 bits.
    grid: Geometry
    turn: int
    palette: NDArray[np.uint8] | None  # (256, 3). The indices are the label values.


def read(source: Source) -> RawVolume:
    return as_shown(read_stored(source), source.path)


def read_stored(source: Source) -> RawVolume:
    pages = read_pages(source.path)
    channels = {3 if page.palette is not None else page.pixels.shape[2] for page in pages}
    if len({page.pixels.shape[:2] for page in pages}) > 1 or len(channels) > 1:
        raise UserError(
            f"the pages of {source.path} differ in size or kind, and so are no slices of one scan",
            remedy="save each picture as a file of its own.",
        )
    if source.as_labels:
        found = labels_of(pages, source.path)
    else:
        planes = np.broadcast_arrays(*map(_intensities, pages))
        found = PictureLabels(np.moveaxis(np.stack(planes), -1, 0), {})
    _, depth, height, width = found.array.shape
    grid = Geometry((width, height, depth), (1.0, 1.0, 1.0), planar=depth == 1, spacing_known=False)
    return RawVolume(found.array, grid, colours=found.colours, by_colour=found.by_colour)


def as_shown(stored: RawVolume, path: Path) -> RawVolume:
    if (turn := read_turn(path)) == exif.UPRIGHT:
        return stored
    grid = exif.turned_grid(stored.geometry, turn)
    return replace(stored, array=exif.as_shown(stored.array, turn), geometry=grid)


def stored_mask(mask: Mask, path: Path, most_slices: float) -> StoredMask:
    array = mask.labels.array
    if array.min() < 0 or array.max() >= 2**16 or len(array) > most_slices:
        raise UserError(
            f"{path.name}: this format cannot hold the mask's slices or values", remedy=OTHER_FORMAT
        )
    turn = read_turn(mask.scan.path) if mask.scan and is_picture(mask.scan.path) else exif.UPRIGHT
    array = exif.as_stored(array if array.dtype == np.uint8 else array.astype(np.uint16), turn)
    palette = _palette(mask.colours, array) if mask.colours and array.dtype == np.uint8 else None
    return StoredMask(array, exif.turned_grid(mask.labels.geometry, turn), turn, palette)


def _intensities(page: Page) -> NDArray[Any]:
    if page.palette is None or not page.palette.any():
        return page.pixels
    is_grey = not np.ptp(page.palette, axis=1).any()
    return np.asarray(page.palette[page.pixels[..., 0], : 1 if is_grey else 3])


def _palette(colours: Mapping[int, str], array: NDArray[Any]) -> NDArray[np.uint8]:
    """A class with no colour keeps the grey of its value."""
    palette = np.full((256, 3), _UNUSED, np.uint8)
    used = np.unique(array)
    palette[used] = used[:, None]
    for value, colour in colours.items():
        palette[value] = list(bytes.fromhex(colour[1:]))
    return palette


CODEC = Codec(read, palette_key=palette_key, read_turn=read_turn)
