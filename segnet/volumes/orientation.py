"""Swapping and reversing axes. No voxel changes its value or its place in the patient."""

import itertools
from dataclasses import replace

import numpy as np

from segnet.volumes.geometry import Floats, Geometry, apply_map, as_floats, as_triple
from segnet.volumes.volume import Volume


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
    old = volume.geometry
    cosines = wanted_axes.T @ old.axes
    order = list(
        max(itertools.permutations(range(3)), key=lambda o: np.abs(cosines[range(3), o]).sum())
    )
    reverse = cosines[range(3), order] < 0
    if order == [0, 1, 2] and not reverse.any():
        return volume
    first_voxel = np.zeros(3)
    first_voxel[order] = np.where(reverse, np.array(old.size)[order] - 1, 0)
    geometry = replace(
        old,
        size=as_triple(np.array(old.size)[order]),
        spacing_mm=as_floats(np.array(old.spacing_mm)[order]),
        origin_mm=as_floats(apply_map(old.affine, first_voxel)),
        direction=as_floats(old.axes[:, order] * np.where(reverse, -1, 1)),
    )
    # Axis n of a geometry is axis -1 - n of its array.
    array = np.moveaxis(volume.array, [-1 - axis for axis in order], [-1, -2, -3])
    array = np.flip(array, tuple(-1 - axis for axis in range(3) if reverse[axis]))
    return type(volume)(array.copy() if reverse.any() else np.ascontiguousarray(array), geometry)
