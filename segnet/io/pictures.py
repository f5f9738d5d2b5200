"""What PNG and TIFF share: reading through Pillow, palettes, and colour."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from segnet.errors import UserError
from segnet.io.codec import OTHER_FORMAT, Source
from segnet.io.raw import RawVolume
from segnet.io.values import NotLabels
from segnet.volumes.geometry import Geometry
from segnet.volumes.volume import LabelMap

PALETTE_MODES = ("P", "PA")
# ITK gets these wrong: one bit, palettes, and grey with alpha.
PILLOW_MODES = ("1", "LA", *PALETTE_MODES)
_PLAIN = {"1": "L", "LA": "L", "CMYK": "RGB", "YCbCr": "RGB", "RGBX": "RGB"}


def opened(path: Path) -> PIL.Image.Image | None:
    """None for what Pillow does not know: 64 bits, very large pictures, and damaged ones."""
    try:
        return PIL.Image.open(path)
    except (PIL.UnidentifiedImageError, PIL.Image.DecompressionBombError):
        return None


def read_palette(path: Path) -> dict[int, str]:
    if (picture := opened(path)) is None:
        return {}
    with picture:
        if picture.mode not in PALETTE_MODES or picture.palette is None:
            return {}
        layout, data = picture.palette.getdata()
    entries = np.frombuffer(data, np.uint8)
    colours = entries.reshape(3, -1).T if layout == "RGB;L" else entries.reshape(-1, 3)
    return {index: _spelt(colour) for index, colour in enumerate(colours)}


def _spelt(colour: NDArray[np.uint8]) -> str:
    return f"#{colour.tobytes().hex()}"


def by_pillow(pages: Iterable[PIL.Image.Image], source: Source) -> RawVolume:
    """For labels, a palette of colours gives its indices, and with them their colours."""
    planes: list[NDArray[Any]] = []
    colours: dict[int, str] = {}
    for page in pages:
        if page.mode in PALETTE_MODES:
            planes.append(_through_palette(page, source, colours))
        else:
            plain = page.convert(_PLAIN.get(page.mode, page.mode))
            planes.append(np.atleast_3d(np.asarray(plain)))
    if len({plane.shape for plane in planes}) > 1:
        raise UserError(
            f"the pages of {source.path} differ in size or kind, and so are no slices of one scan",
            remedy="save each picture as a file of its own.",
        )
    array = np.moveaxis(np.stack(planes), -1, 0)
    _, depth, height, width = array.shape
    grid = Geometry((width, height, depth), (1.0, 1.0, 1.0), planar=depth == 1, spacing_known=False)
    return RawVolume(array, grid, colours=colours)


def _through_palette(
    page: PIL.Image.Image, source: Source, colours: dict[int, str]
) -> NDArray[np.uint8]:
    """(y, x, channels). It adds the colour of each label value to `colours`."""
    indices: NDArray[np.uint8] = np.atleast_3d(np.asarray(page))[..., 0]
    palette = np.zeros((256, 3), np.uint8)
    given = np.reshape(page.getpalette() or [], (-1, 3))
    palette[: len(given)] = given
    if not palette.any():  # It was saved with no palette, so the indices are all that it holds.
        return indices[..., None]
    grey = not np.ptp(palette, axis=1).any()
    if not source.as_labels:
        return palette[indices, : 1 if grey else 3]
    used = np.flatnonzero(np.bincount(indices.ravel()))
    # A grey is its own value, unless that would merge two indices.
    by_grey = grey and len(set(palette[used, 0])) == len(used)
    values = palette[:, 0] if by_grey else np.arange(256, dtype=np.uint8)
    for index in used:
        colour = _spelt(palette[index])
        if colours.setdefault(int(values[index]), colour) != colour:
            raise UserError(
                f"the pages of {source.path} give one index different colours",
                remedy="save all its pages with one palette.",
            )
    return values[indices, None]


def without_colour(stored: RawVolume, source: Source) -> RawVolume:
    """A label map may be a grey picture that was saved in colour."""
    if not source.as_labels or len(stored.array) != 3:
        return stored
    if (stored.array != stored.array[0]).any():
        raise NotLabels(
            f"{source.path} is a colour picture, and a label map needs one number per pixel",
            remedy="save it in grey, or with a palette; each value or colour is then a class.",
        )
    return replace(stored, array=stored.array[:1])


def unsigned(labels: LabelMap, path: Path, most_slices: float) -> LabelMap:
    """In 8 or 16 bits, as pictures hold them."""
    array = labels.array
    if array.min() < 0 or array.max() >= 2**16 or len(array) > most_slices:
        raise UserError(
            f"{path.name}: this format cannot hold the mask's slices or values", remedy=OTHER_FORMAT
        )
    return labels if array.dtype == np.uint8 else LabelMap(array.astype(np.uint16), labels.geometry)
