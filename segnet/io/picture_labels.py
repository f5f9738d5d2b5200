"""Taking a picture's pages as a label map: palettes, colours, transparency and JPEG's noise."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from segnet.errors import UserError
from segnet.io.picture_pages import Page
from segnet.io.values import NotLabels
from segnet.volumes.notices import notice

_MOST_COLOURS = 256
_MOST_OPACITIES = 8  # More are the soft edge of a brush.
_LUMA = (0.299, 0.587, 0.114)  # JPEG keeps this at full resolution, and colour at half.
_NOISE = 24  # How far JPEG may move the inside of a region from its level, of 255.
_REGION = 5  # Pixels. JPEG's ringing fills no square of this side.


class PictureLabels(NamedTuple):
    array: NDArray[Any]  # (channels, z, y, x)
    colours: dict[int, str]  # Of each value, as #rrggbb. Empty for a grey picture.
    by_colour: bool = False  # The values only number this file's colours.


def labels_of(pages: Sequence[Page], path: Path) -> PictureLabels:
    if all(page.palette is not None for page in pages):
        return _through_palettes(pages, path)
    planes = np.stack([_drawn(page, path) for page in pages])
    if planes.shape[-1] != 3:
        return PictureLabels(np.moveaxis(planes, -1, 0), {})
    if not (planes != planes[..., :1]).any():  # A grey picture that was saved in colour.
        greys = np.unique(planes[..., 0]).tolist() if planes.dtype == np.uint8 else []
        return PictureLabels(planes[None, ..., 0], {grey: _spelt([grey] * 3) for grey in greys})
    if planes.dtype == np.uint16:
        planes = (planes >> 8).astype(np.uint8)
    if planes.dtype != np.uint8:
        return PictureLabels(np.moveaxis(planes, -1, 0), {})
    packed = planes @ np.array([2**16, 2**8, 1], np.int32)
    found = np.unique(packed)
    if len(found) > _MOST_COLOURS:
        raise NotLabels(
            f"{path} is an image, or a mask with smoothed edges: it has {len(found):,} colours",
            remedy="point data.labels at masks with one colour for each class.",
        )
    numbers = np.searchsorted(found, packed).astype(np.uint8)
    colours = {number: f"#{colour:06x}" for number, colour in enumerate(found.tolist())}
    return PictureLabels(numbers[None], colours, by_colour=True)


def _spelt(colour: Sequence[int]) -> str:
    return f"#{bytes(colour).hex()}"


def _through_palettes(pages: Sequence[Page], path: Path) -> PictureLabels:
    """A palette of colours gives its indices, and one of greys these greys."""
    planes, colours = [], dict[int, str]()
    for page in pages:
        indices, palette = page.pixels[..., 0], np.asarray(page.palette)
        if not palette.any():  # It was saved with no palette, so the indices are all that it holds.
            planes.append(indices)
            continue
        used = np.flatnonzero(np.bincount(indices.ravel()))
        # A grey is its own value, unless that would merge two indices.
        by_grey = not np.ptp(palette, axis=1).any() and len(set(palette[used, 0])) == len(used)
        values = palette[:, 0] if by_grey else np.arange(256, dtype=np.uint8)
        for index in used:
            colour = _spelt(palette[index].tolist())
            if colours.setdefault(int(values[index]), colour) != colour:
                raise UserError(
                    f"the pages of {path} give one index different colours",
                    remedy="save all its pages with one palette.",
                )
        planes.append(values[indices])
    return PictureLabels(np.stack(planes)[None], colours)


def _drawn(page: Page, path: Path) -> NDArray[Any]:
    """(y, x, channels)."""
    if page.palette is not None:
        return np.asarray(page.palette[page.pixels[..., 0]])
    if page.is_lossy:
        return _two_levels(page.pixels, path)
    return page.pixels if page.alpha is None else _on_black(page.pixels, page.alpha)


def _on_black(pixels: NDArray[Any], alpha: NDArray[Any]) -> NDArray[Any]:
    """What is transparent is background, whatever colour it hides."""
    is_plain = bool((pixels == pixels[0, 0]).all())
    if alpha.min() > 0 and not (is_plain and np.ptp(alpha)):
        return pixels
    if not alpha.any():  # Some programs leave the channel empty.
        return np.zeros_like(pixels) if is_plain else pixels
    opacities, counts = np.unique(alpha, return_counts=True)
    is_soft = len(opacities) > _MOST_OPACITIES
    visible = alpha > (opacities[1:][counts[1:].argmax()] / 2 if is_soft else opacities[0])
    if pixels[visible].any():
        return np.asarray(pixels * visible[..., None])
    rim = np.concatenate([visible[0], visible[-1], visible[:, 0], visible[:, -1]])
    if not is_plain and rim.mean() > 0.5:  # A black ground, and the structure cut out of it.
        return pixels
    # It is drawn in black, or in the transparency alone.
    levels = np.where(visible, alpha if is_plain and not is_soft else alpha.max(), 0)
    return np.broadcast_to(levels.astype(pixels.dtype)[..., None], pixels.shape)


def _two_levels(pixels: NDArray[Any], path: Path) -> NDArray[Any]:
    """Black, and white or one pure colour."""
    if not pixels.any():
        return pixels
    light = pixels @ _LUMA if pixels.shape[-1] == 3 else pixels[..., 0]
    inside = light > np.median(light[light > light.max() / 2]) / 2
    core = ndimage.minimum_filter(inside, _REGION)
    level = np.median(pixels[core if core.any() else inside], axis=0)
    pure = np.take([0, 128, 255], np.rint(level / 127.5).clip(0, 2).astype(int))
    is_grey = np.ptp(level) <= _NOISE / 4
    # JPEG smears colour over two pixels, so only what fills a region can be a third level.
    values = pixels.astype(np.int16)
    astray = np.minimum(values.max(axis=-1), np.abs(values - level).max(axis=-1)) > _NOISE
    ground = light[~inside]
    if (
        level.max() <= 2 * _NOISE
        or (ground.size and np.median(ground) > _NOISE / 8)
        or not (is_grey or np.abs(level - pure).max() <= _NOISE)
        or ndimage.minimum_filter(astray, _REGION, mode="constant").any()
    ):
        raise NotLabels(
            f"{path} is an image, or a mask whose classes JPEG has blurred: it is not black with "
            "one other clear level",
            remedy="point data.labels at the drawn masks, saved without loss, as in PNG.",
        )
    notice("JPEG masks have two levels and noise, and are cut halfway between the two", path)
    return np.asarray(inside[..., None] * (np.full_like(pure, 255) if is_grey else pure), np.uint8)
