"""Whether labels that pair voxel by voxel lie on their scan's edges, or would if mirrored."""

import itertools

import numpy as np

from segnet.volumes.volume import Image, LabelMap

MIRRORINGS = tuple("".join(axes) for n in range(4) for axes in itertools.combinations("xyz", n))
_SAMPLED = 5000


def edge_strengths(scan: Image, labels: LabelMap) -> tuple[float, ...]:
    """For each of `MIRRORINGS`, the first channel's mean step across the labels' borders."""
    image, last = scan.array[0], np.array(labels.array.shape)[:, None] - 1
    starts, ends = [], []
    for axis, step in enumerate(np.eye(3, dtype=int)[:, :, None]):
        borders = np.diff(labels.array, axis=axis) != 0
        found = np.flatnonzero(borders)
        before = np.array(np.unravel_index(found[:: len(found) // _SAMPLED + 1], borders.shape))
        # A voxel further on each side, since neither edges nor contours are sharp.
        starts.append(np.maximum(before - step, 0))
        ends.append(np.minimum(before + 2 * step, last))
    pairs = np.hstack(starts), np.hstack(ends)
    if not pairs[0].size:
        return ()
    strengths = []
    for axes in MIRRORINGS:
        mirrored = np.flip(image, tuple("zyx".index(axis) for axis in axes))
        one, other = (mirrored[*places] for places in pairs)
        strengths.append(float(np.abs(one - other).mean()))
    return tuple(strengths)
