"""The two kinds of volume. The kind, and nothing else, decides how one is resampled."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from segnet.volumes.geometry import Geometry, apply_map, as_floats, as_triple

Box = tuple[slice, ...]  # z, y, x
_FEW = 10  # So many numbers are quicker to compare with than to look up.


@dataclass(frozen=True, eq=False)
class Image:
    """Measurements or scores: float32, shaped (channels, z, y, x)."""

    array: NDArray[np.float32]
    geometry: Geometry

    def __post_init__(self) -> None:
        if self.array.dtype != np.float32 or self.array.shape[1:] != self.geometry.shape:
            raise TypeError(f"{self.array.dtype} {self.array.shape} is no image on {self.geometry}")


@dataclass(frozen=True, eq=False)
class LabelMap:
    """Names of regions: integers, shaped (z, y, x).

    Where regions overlap, the array holds a code that stands for all their values, and means that
    only in this map. So ask `inside` for a region, and make a changed map with `replace`.
    """

    array: NDArray[np.integer[Any]]
    geometry: Geometry
    overlaps: Mapping[int, tuple[int, ...]] = field(default_factory=dict)  # The values, by code.

    def __post_init__(self) -> None:
        if self.array.dtype.kind not in "iu" or self.array.shape != self.geometry.shape:
            raise TypeError(
                f"{self.array.dtype} {self.array.shape} is no label map on {self.geometry}"
            )

    def inside(self, values: Collection[int], box: Box = ()) -> NDArray[np.bool_]:
        """Where a voxel has any of these values."""
        return self.where(self.codes_of(values), box)

    def codes_of(self, values: Collection[int]) -> list[int]:
        """What the array holds where a voxel has any of these values."""
        shared = (code for code, own in self.overlaps.items() if any(v in values for v in own))
        return [*(value for value in values if value not in self.overlaps), *shared]

    def where(self, codes: Collection[int], box: Box = ()) -> NDArray[np.bool_]:
        """Where the array holds any of these numbers."""
        array, wanted = self.array[box], list(codes)
        if len(wanted) < _FEW:
            return np.isin(array, wanted, kind="sort")
        return np.stack([np.isin(plane, wanted) for plane in array])  # A look-up widens it.


Volume = TypeVar("Volume", Image, LabelMap)


def label_type(lowest: int, highest: int) -> np.dtype[np.integer[Any]]:
    """The smallest type that holds these values and that torch and every format support."""
    for kind in (np.uint8, np.int16, np.int32):
        if np.iinfo(kind).min <= lowest and highest <= np.iinfo(kind).max:
            return np.dtype(kind)
    return np.dtype(np.int64)


def content_checksum(volume: Image | LabelMap) -> str:
    """Tells volumes apart by their voxels, whatever their file's name or format."""
    found = hashlib.sha256(np.ascontiguousarray(volume.array).data)
    if isinstance(volume, LabelMap) and volume.overlaps:
        found.update(repr(sorted(volume.overlaps.items())).encode())
    return found.hexdigest()[:32]


def box_of(array: NDArray[Any]) -> tuple[slice, ...] | None:
    """The z, y and x outside which all is 0; None if all is."""
    rows = np.asarray(array.any(axis=2))
    y, z = np.flatnonzero(rows.any(axis=0)), np.flatnonzero(rows.any(axis=1))
    if not z.size:
        return None
    x = np.flatnonzero(array[z[0] : z[-1] + 1, y[0] : y[-1] + 1].any(axis=(0, 1)))
    return tuple(slice(int(along[0]), int(along[-1]) + 1) for along in (z, y, x))


def drawn_part(labels: LabelMap, margin: int = 0) -> LabelMap:
    """A view of the box outside which all is 0."""
    return in_box(labels, box_of(labels.array) or (slice(0, 1),) * 3, margin)


def in_box(volume: Volume, box: tuple[slice, ...], margin: int = 0) -> Volume:
    z, y, x = box
    start, stop = np.array([[x.start, y.start, z.start], [x.stop, y.stop, z.stop]])
    return cropped(volume, start - margin, stop + margin)


def cropped(volume: Volume, start: ArrayLike, stop: ArrayLike) -> Volume:
    """A view of a box of voxels, given in x, y, z. It is kept inside the grid and never empty."""
    old = volume.geometry
    first = np.clip(np.asarray(start, dtype=int), 0, np.array(old.size) - 1)
    end = np.clip(np.asarray(stop, dtype=int), first + 1, old.size)
    x, y, z = map(slice, first, end)
    origin = as_floats(apply_map(old.affine, first))
    geometry = replace(old, size=as_triple(end - first), origin_mm=origin)
    return replace(volume, array=volume.array[..., z, y, x], geometry=geometry)
