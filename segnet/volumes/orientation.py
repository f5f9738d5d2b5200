"""Swapping and reversing axes. No voxel changes its value or its place in the patient."""

import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from segnet.volumes.geometry import Floats, Geometry, apply_map, as_floats, as_triple
from segnet.volumes.volume import Volume


@dataclass(frozen=True)
class Turn:
    """For each new axis of x, y and z: the old axis that it is, and whether that is reversed."""

    order: tuple[int, ...] = (0, 1, 2)
    reverse: tuple[bool, ...] = (False, False, False)

    @classmethod
    def between(cls, old_axes: Floats, wanted_axes: Floats) -> "Turn":
        cosines = wanted_axes.T @ old_axes
        orders = itertools.permutations(range(3))
        order = max(orders, key=lambda order: np.abs(cosines[range(3), order]).sum())
        return cls(order, tuple((cosines[range(3), order] < 0).tolist()))

    @property
    def dimensions(self) -> list[int]:
        """The old dimensions of an array in their new order. Axis n is dimension -1 - n."""
        return [-1 - axis for axis in self.order[::-1]]

    @property
    def flipped(self) -> list[int]:
        """The new dimensions that are reversed."""
        return [-1 - axis for axis in range(3) if self.reverse[axis]]

    def of_array(self, array: NDArray[Any]) -> NDArray[Any]:
        """A view."""
        return np.flip(np.moveaxis(array, self.dimensions, [-3, -2, -1]), tuple(self.flipped))

    def of_geometry(self, old: Geometry) -> Geometry:
        order, first_voxel = list(self.order), np.zeros(3)
        first_voxel[order] = np.where(self.reverse, np.array(old.size)[order] - 1, 0)
        return replace(
            old,
            size=as_triple(np.array(old.size)[order]),
            spacing_mm=as_floats(np.array(old.spacing_mm)[order]),
            origin_mm=as_floats(apply_map(old.affine, first_voxel)),
            direction=as_floats(old.axes[:, order] * np.where(self.reverse, -1, 1)),
        )


def oriented(volume: Volume, orientation: str) -> Volume:
    """Store the volume so that its indices grow towards a code's letters, such as LPS."""
    if orientation == "file":
        return volume
    columns = [
        [(letter == towards) - (letter == away) for towards, away in ("LR", "PA", "SI")]
        for letter in orientation
    ]
    return _along(volume, np.array(columns, dtype=np.float64).T)


def oriented_like(volume: Volume, geometry: Geometry) -> Volume:
    """Store the volume in the axis order of another grid."""
    return _along(volume, geometry.axes)


def _along(volume: Volume, wanted_axes: Floats) -> Volume:
    turn = Turn.between(volume.geometry.axes, wanted_axes)
    if turn == Turn():
        return volume
    array = turn.of_array(volume.array).copy()
    return replace(volume, array=array, geometry=turn.of_geometry(volume.geometry))
