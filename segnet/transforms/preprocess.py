"""Preprocessing: what is done to a scan once, the same for training and for inference."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from segnet.labels.scheme import LabelScheme
from segnet.stored.plan import Preprocessing
from segnet.transforms.normalise import normalised
from segnet.transforms.padding import padded
from segnet.volumes.geometry import Floats, Geometry, apply_map
from segnet.volumes.orientation import oriented
from segnet.volumes.resampling import resized
from segnet.volumes.volume import Image, LabelMap

_POINTS_PER_CLASS = 2000


@dataclass(frozen=True, eq=False)
class PreprocessedCase:
    name: str
    image: Image
    labels: LabelMap  # The scheme's targets, on the scan's own, finer grid; background outside it.
    points: Sequence[Floats]  # For each class, some of its voxels as x, y, z indices of `image`.
    ignored: int | None = None  # The target that marks ignored voxels; one for all cases of a run.
    weights: Image | None = None  # On the grid of `image`.
    centres: Floats | None = None  # Drawn from a sampling map, as x, y, z indices of `image`.
    mistakes: Floats | None = None  # Where a teacher's false pieces lay, likewise.
    voxel_mm: float = 1.0  # The finest spacing, before any resizing to the patch.
    not_drawn: tuple[int, ...] = ()  # Indices of the classes that may lie in its background.
    sparse: bool = False  # Most voxels are ignored, and so is all outside `labels`.


def preprocess(scan: Image, how: Preprocessing) -> Image:
    image = padded(on_grid(oriented(scan, how.orientation), how), how.padding)
    return _at_size(normalised(image, how.normalisation), how)


def preprocess_weights(weights: Image, how: Preprocessing) -> Image:
    return _at_size(padded(on_grid(weights, how), how.padding), how)


def working_grid(scan: Geometry, how: Preprocessing) -> Geometry:
    """At the network's spacing, with no padding yet."""
    return scan.at_spacing(how.spacing_mm) if how.spacing_mm else scan


def _at_size(image: Image, how: Preprocessing) -> Image:
    return resized(image, how.size_voxels) if how.size_voxels else image


def on_grid(scan: Image, how: Preprocessing) -> Image:
    return resized(scan, working_grid(scan.geometry, how).size)


def class_points(
    labels: LabelMap, classes: LabelScheme, grid: Geometry, sparse: bool = False
) -> list[Floats]:
    """In `sparse` labels the background is drawn like any class."""
    random = np.random.default_rng(0)
    to_grid = np.linalg.inv(grid.affine) @ labels.geometry.affine
    points = [] if sparse else [_background_points(labels, grid, random)]
    for index in range(len(points), len(classes)):
        voxels = np.flatnonzero(classes.encoding.holds(labels.array, index))
        chosen = random.choice(voxels, min(len(voxels), _POINTS_PER_CLASS), replace=False)
        indices = np.stack(np.unravel_index(chosen, labels.array.shape)[::-1], axis=1)
        points.append(apply_map(to_grid, indices))
    return points


def _background_points(labels: LabelMap, grid: Geometry, random: np.random.Generator) -> Floats:
    from_grid = labels.geometry.to_indices @ grid.affine
    # The label map may cover only part of the grid, so background is sought all over the grid.
    anywhere = random.integers(grid.size, size=(_POINTS_PER_CLASS, 3)).astype(np.float64)
    x, y, z = np.clip(
        np.rint(apply_map(from_grid, anywhere)) + 1,
        0,
        np.array(labels.geometry.size) + 1,
    ).T.astype(int)
    points: Floats = anywhere[np.pad(labels.array, 1)[z, y, x] == 0]
    return points
