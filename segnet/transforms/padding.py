"""A rim round a scan, so that its edges can lie in the middle of a patch."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from segnet.stored.plan import PaddingPlan
from segnet.volumes.geometry import Geometry, Triple, apply_map, as_floats, as_triple
from segnet.volumes.volume import Image, LabelMap, Volume

_COPYING = ("edge", "reflect", "symmetric", "wrap")  # These modes put anatomy into the rim.


def padding_voxels(size: Triple, padding: PaddingPlan | None) -> NDArray[np.int_]:
    """Before and after each of x, y and z, shaped (3, 2). A single slice stays one."""
    if padding is None:
        return np.zeros((3, 2), int)
    added = np.maximum(2 * np.array(padding.voxels), np.subtract(padding.up_to_voxels, size))
    added *= np.array(size) > 1
    return np.stack([added // 2, added - added // 2], axis=1)


def padded(image: Image, padding: PaddingPlan | None) -> Image:
    return (
        _grown(image, padding_voxels(image.geometry.size, padding), padding) if padding else image
    )


def padded_labels(labels: LabelMap, image: Geometry, padding: PaddingPlan | None) -> LabelMap:
    """What is mirrored in the image is so in its labels, which may be finer than that `image`."""
    if padding is None or padding.mode not in _COPYING:
        return labels  # All is background outside a label map.
    finer = np.divide(labels.geometry.size, image.size)[:, None]
    return _grown(labels, np.ceil(padding_voxels(image.size, padding) * finer).astype(int), padding)


def _grown(volume: Volume, rim: NDArray[np.int_], padding: PaddingPlan) -> Volume:
    old = volume.geometry
    widths = [(0, 0)] * (volume.array.ndim - 3) + [tuple(ends) for ends in rim[::-1]]
    origin = as_floats(apply_map(old.affine, -rim[:, 0]))
    grid = replace(old, size=as_triple(rim.sum(axis=1) + old.size), origin_mm=origin)
    return replace(volume, array=np.pad(volume.array, widths, padding.mode), geometry=grid)
