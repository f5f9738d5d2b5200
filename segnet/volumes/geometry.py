"""Where a grid of voxels lies in the patient."""

import itertools
import math
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from segnet.text import format_shape

Triple = tuple[int, int, int]
Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Geometry:
    """A grid in ITK's terms: x, y, z order, and patient coordinates that grow towards L, P, S."""

    size: Triple
    spacing_mm: tuple[float, ...]
    origin_mm: tuple[float, ...] = (0.0, 0.0, 0.0)  # The centre of the first voxel.
    direction: tuple[float, ...] = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0)  # Row by row.
    planar: bool = False  # The file is 2D, and so must its mask be.
    spacing_known: bool = True  # False where a size was only assumed: it then gives no millimetres.
    # Where a scan's own slices begin, if these lean or lie unevenly. See `slices.py`.
    slices_mm: tuple[tuple[float, ...], ...] = ()
    # False where the direction was only assumed, so that left and right are in doubt.
    orientation_known: bool = field(default=True, compare=False)

    @property
    def shape(self) -> Triple:
        """The shape of its array: z, y, x."""
        return self.size[::-1]

    @property
    def axes(self) -> Floats:
        """Column n is the direction in which index n grows."""
        return np.reshape(self.direction, (3, 3))

    @property
    def extent_mm(self) -> Floats:
        return np.array(self.spacing_mm, np.float64) * np.array(self.size, np.float64)

    @property
    def acquired_mm(self) -> tuple[float, ...]:
        """The spacing, but for uneven slices their mean distance. The grid is finer than that."""
        if not self.slices_mm:
            return self.spacing_mm
        span_mm = np.abs(np.subtract(self.slices_mm[-1], self.slices_mm[0]) @ self.axes)
        spacing, along = list(self.spacing_mm), int(span_mm.argmax())
        spacing[along] = float(span_mm[along]) / (len(self.slices_mm) - 1)
        return tuple(spacing)

    @property
    def affine(self) -> Floats:
        """The 4 x 4 map from a voxel's x, y, z index to its place in the patient."""
        return affine_map(self.axes * self.spacing_mm, self.origin_mm)

    @property
    def to_indices(self) -> Floats:
        """The inverse of `affine`."""
        return np.linalg.inv(self.affine).astype(np.float64)

    @property
    def voxel_mm3(self) -> float:
        leaning = abs(float(np.linalg.det(self.axes))) if self.skew > 1e-4 else 1
        return math.prod(self.spacing_mm) * leaning

    @property
    def skew(self) -> float:
        """The cosine of the angle between two axes that is furthest from a right angle."""
        return float(np.abs(np.triu(self.axes.T @ self.axes, 1)).max())

    def resized(self, size: Triple) -> "Geometry":
        """The same field of view, edge to edge, in another number of voxels."""
        spacing = self.extent_mm / size
        origin = self.origin_mm + self.axes @ ((spacing - self.spacing_mm) / 2)
        return replace(self, size=size, spacing_mm=as_floats(spacing), origin_mm=as_floats(origin))

    def at_spacing(self, spacing_mm: ArrayLike) -> "Geometry":
        """The same field of view in whole voxels, as near to the spacing as they come."""
        # The extra hundredth keeps a header's rounding noise from deciding an exact half.
        size = np.floor(self.extent_mm / np.asarray(spacing_mm) + 0.51)
        return self.resized(as_triple(np.maximum(size, 1)))

    def matches(self, other: "Geometry", tolerance_voxels: float = 0.25) -> bool:
        """Whether each voxel lies where the other's does, rounding noise aside."""
        if self.size != other.size:
            return False
        corners = box_corners(self.size)
        moved = apply_map(self.to_indices @ other.affine, corners)
        return bool(np.abs(moved - corners).max() <= tolerance_voxels)

    def __str__(self) -> str:
        origin, direction = (
            ", ".join(f"{number + 0:.5g}" for number in np.round(numbers, 4))
            for numbers in (self.origin_mm, self.direction)
        )
        return (
            f"{format_shape(self.size)} voxels of {format_shape(self.spacing_mm)} mm, "
            f"origin ({origin}), direction ({direction})"
        )


def affine_map(matrix: ArrayLike, shift: ArrayLike) -> Floats:
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = matrix, shift
    return affine


def apply_map(affine: Floats, points: ArrayLike) -> Floats:
    """Map points whose last axis is x, y, z."""
    moved: Floats = np.asarray(points) @ affine[:3, :3].T + affine[:3, 3]
    return moved


def box_corners(size: Triple) -> Floats:
    """The indices of a grid's eight corner voxels."""
    return np.array(list(itertools.product(*((0.0, n - 1.0) for n in size))))


def as_floats(numbers: ArrayLike) -> tuple[float, ...]:
    return tuple(float(number) for number in np.ravel(numbers))


def as_triple(numbers: ArrayLike) -> Triple:
    x, y, z = (int(number) for number in np.ravel(numbers))
    return x, y, z
