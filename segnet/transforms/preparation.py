"""What is done to a scan once: the same for training and for inference."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from segnet.cases.classes import Classes
from segnet.config.plan import Preparation
from segnet.transforms.intensity import normalised
from segnet.transforms.resampling import resized
from segnet.volumes.geometry import Floats, Geometry, apply_map
from segnet.volumes.orientation import oriented
from segnet.volumes.volume import Image, LabelMap

_POINTS_PER_CLASS = 2000


@dataclass(frozen=True, eq=False)
class PreparedCase:
    name: str
    image: Image
    labels: LabelMap  # Class indices, on the scan's own, finer grid; background outside it.
    points: Sequence[Floats]  # For each class, some of its voxels as x, y, z indices of `image`.
    checksum: str = ""  # Of the scan.
    ignored: int | None = None  # The index that marks ignored voxels; one for all cases of a run.


def prepare(scan: Image, how: Preparation) -> Image:
    image = normalised(on_grid(oriented(scan, how.orientation), how), how.normalisation)
    return resized(image, how.size_voxels) if how.size_voxels else image


def on_grid(scan: Image, how: Preparation) -> Image:
    return resized(scan, scan.geometry.at_spacing(how.spacing_mm).size) if how.spacing_mm else scan


def class_points(labels: LabelMap, classes: Classes, grid: Geometry) -> list[Floats]:
    random = np.random.default_rng(0)
    to_grid = np.linalg.inv(grid.affine) @ labels.geometry.affine
    # The label map may cover only part of the grid, so background is sought all over the grid.
    anywhere = random.integers(grid.size, size=(_POINTS_PER_CLASS, 3)).astype(np.float64)
    x, y, z = np.clip(
        np.rint(apply_map(np.linalg.inv(to_grid), anywhere)) + 1,
        0,
        np.array(labels.geometry.size) + 1,
    ).T.astype(int)
    points = [anywhere[np.pad(labels.array, 1)[z, y, x] == 0]]
    for index in range(1, len(classes)):
        voxels = np.flatnonzero(labels.array == index)
        chosen = random.choice(voxels, min(len(voxels), _POINTS_PER_CLASS), replace=False)
        indices = np.stack(np.unravel_index(chosen, labels.array.shape)[::-1], axis=1)
        points.append(apply_map(to_grid, indices))
    return points
