"""The surfaces of masks, and the distances between two of them."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from segnet.volumes.geometry import Floats, Geometry

Mask = NDArray[np.bool_]  # (z, y, x)


@dataclass(frozen=True, eq=False)
class Distances:
    """In the grid's unit, from each surface voxel of one mask to the nearest of the other."""

    outward: Floats
    back: Floats

    @property
    def pooled(self) -> Floats:
        return np.concatenate([self.outward, self.back])

    @property
    def hd95(self) -> float:
        return float(max(np.percentile(self.outward, 95), np.percentile(self.back, 95)))


def surface(mask: Mask, grid: Geometry, ignored: Mask | None = None) -> Mask:
    """The voxels with a face neighbour outside the mask. `mask` may be a box cut from `grid`.

    An ignored voxel is not known to be outside, and a 2D picture has nothing above or below.
    """
    not_outside = np.pad(mask if ignored is None else mask | ignored, 1)
    inner = np.ones_like(mask)
    for axis in (axis for axis in range(3) if grid.shape[axis] > 1):
        for start in (0, 2):
            shifted = [slice(1, -1)] * 3
            shifted[axis] = slice(start, start + mask.shape[axis])
            inner &= not_outside[*shifted]
    return mask & ~inner


def distances(one: Mask, other: Mask, grid: Geometry) -> Distances:
    """Between two surfaces, neither of them empty.

    A tree of the surface's points is exact on skewed grids too, and unlike a distance map it costs
    no more when a stray piece lies far away.
    """

    def places_mm(voxels: Mask) -> Floats:
        indices = np.unravel_index(np.flatnonzero(voxels), voxels.shape)
        places: Floats = np.stack(indices[::-1], axis=1) @ grid.affine[:3, :3].T
        return places

    def directed(source: Mask, target: Mask) -> Floats:
        tree = KDTree(places_mm(target), leafsize=32, balanced_tree=False, compact_nodes=False)
        apart = tree.query(places_mm(source & ~target))[0]
        return np.concatenate([apart, np.zeros(np.count_nonzero(source & target))])

    return Distances(directed(one, other), directed(other, one))


def measuring_grid(grid: Geometry) -> Geometry:
    """Where a voxel's size was only assumed, lengths are in voxels."""
    return grid if grid.spacing_known else replace(grid, spacing_mm=(1.0, 1.0, 1.0))


def diagonal_mm(grid: Geometry) -> float:
    return float(np.linalg.norm(grid.extent_mm[np.array(grid.size) > 1]))
