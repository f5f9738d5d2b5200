"""Pairing a picture with a mask whose EXIF orientation is another, or which has none.

Some programs draw on a picture as it is shown, and others on its pixels as they are stored.
Neither says so in the mask. The sizes tell, or else which way its outline follows the picture.
"""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from segnet.errors import UserError
from segnet.io import exif
from segnet.io.formats import is_picture
from segnet.io.reading import read_image, read_turn
from segnet.volumes.notices import notice

_SMOOTHING = 1.5  # Pixels. A drawn outline misses an edge by about as much.
# How much steeper the picture must be along one outline than along the other. A short outline meets
# edges by chance: on slices of the hippocampus, the wrong one was up to 1.7 times as steep.
_CLEARLY, _CLEARLY_IF_LONG, _LONG_PIXELS = 2.0, 1.5, 2000


def turned_like_scan(
    array: NDArray[Any], path: Path, scan: Path, drawn_on: str | None
) -> NDArray[Any]:
    """`array` was read from `path`, and ends in z, y, x. `drawn_on` is data.exif."""
    if drawn_on == "shown" or not is_picture(scan):
        return array
    own, wanted = read_turn(path), read_turn(scan)
    if own == wanted:
        return array
    stored = exif.as_shown(exif.as_stored(array, own), wanted)
    if drawn_on == "stored" or np.array_equal(stored, array):
        return stored
    picture = read_image(scan).array
    if stored.shape[-3:] != picture.shape[-3:]:
        return array
    if stored.shape == array.shape:
        slope = _slope(picture)
        if _follows_better(slope, array, stored):
            return array
        if not _follows_better(slope, stored, array):
            raise UserError(
                f"{path.name} and {scan.name} differ in their EXIF orientation, and the mask fits "
                f"the picture both as that is shown and as it is stored  {path}",
                remedy="set data.exif to shown if masks and pictures overlay in a photo viewer, "
                "or to stored if they do as arrays of pixels.",
            )
    notice("Masks that fit their picture's stored pixels are turned with it, by its EXIF tag", path)
    return stored


def _slope(picture: NDArray[Any]) -> NDArray[Any]:
    from scipy import ndimage

    slopes = [[ndimage.gaussian_gradient_magnitude(z, _SMOOTHING) for z in own] for own in picture]
    return np.asarray(np.sum(slopes, axis=0))


def _follows_better(slope: NDArray[Any], one: NDArray[Any], other: NDArray[Any]) -> bool:
    """By the picture's slope along each mask's outline, where the other's does not run."""
    first, second = (_outline(own.reshape(-1, *slope.shape)[0]) for own in (one, other))
    parts = (slope[first & ~second], slope[second & ~first])
    if not (length := min(map(len, parts))):
        return False
    # The root keeps a few hard edges, such as the rim of the field of view, from deciding.
    own, others = (np.sqrt(part).mean() ** 2 for part in parts)
    return bool(own > others * (_CLEARLY_IF_LONG if length >= _LONG_PIXELS else _CLEARLY))


def _outline(labels: NDArray[Any]) -> NDArray[np.bool_]:
    edges = np.zeros(labels.shape, bool)
    for axis in (1, 2):
        along, marks = np.moveaxis(labels, axis, 0), np.moveaxis(edges, axis, 0)
        changes = along[1:] != along[:-1]
        marks[1:] |= changes
        marks[:-1] |= changes
    return edges
