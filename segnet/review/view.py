"""A scan as the page shows it: its own voxels, with the axes turned the way radiologists read.

Array axes 0, 1 and 2 run towards inferior, posterior and left. So a slice across any of them can
be drawn as it is, and the page needs no geometry but sizes.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from segnet.data.modality import guess_modality, sampled_values
from segnet.stored.plan import Modality, channel_names
from segnet.volumes.geometry import Floats
from segnet.volumes.orientation import Turn
from segnet.volumes.volume import Image

_TOWARDS = np.diag([1.0, 1.0, -1.0])
_ENDS = (("R", "L"), ("A", "P"), ("I", "S"))  # Of the patient's x, y and z.
_PLANES = ("Sagittal", "Coronal", "Axial")  # Across these.
_THICKER = 1.1
_LEVELS = 2**16 - 1


class AxisInfo(BaseModel):
    size: int
    spacing: float
    ends: tuple[str, str] | None  # Such as R and L, where the orientation is known.
    plane: str  # What a slice across it is called.
    is_reversed: bool  # Against the file, whose numbers the page shows.
    tilt_degrees: int


class ChannelInfo(BaseModel):
    name: str
    kind: Modality | Literal["colour"]
    usual: tuple[float, float]  # A window to start with.


class ScanInfo(BaseModel):
    axes: list[AxisInfo]
    main_axis: int  # Across the slices that were acquired.
    has_millimetres: bool
    channels: list[ChannelInfo]


class ScanView:
    def __init__(
        self, scan: Image, files: Mapping[str, int], said: Mapping[str, Modality], is_picture: bool
    ) -> None:
        """`files` has the number of channels in each, and `said` their modality, if known."""
        self.grid = grid = scan.geometry
        is_placed = grid.orientation_known and not grid.planar and not is_picture
        self._turn = Turn.between(grid.axes, _TOWARDS) if is_placed else Turn()
        self._array = self.turned(scan.array)
        self.shape = self._array.shape[1:]
        channels = _channels(sampled_values(scan), files, said, is_picture)
        self._parts = [part for part, _ in channels]
        axes = [self._axis(number, is_placed) for number in range(3)]
        self.info = ScanInfo(
            axes=axes,
            main_axis=_main_axis(axes, 2 - self._turn.order.index(2)),
            has_millimetres=grid.spacing_known,
            channels=[info for _, info in channels],
        )

    def turned(self, array: NDArray[Any]) -> NDArray[Any]:
        """A view of an array that lies on the scan's grid."""
        return self._turn.of_array(array)

    def slice_bytes(self, channel: int, axis: int, index: int) -> bytes:
        """Its lowest value and a step as float32, and then uint16 steps: one plane, or RGB's three.

        Whole numbers, such as Hounsfield units, stay exact.
        """
        planes = np.ascontiguousarray(
            np.moveaxis(self._array, axis + 1, 0)[index][self._parts[channel]]
        )
        low, high = float(planes.min()), float(planes.max())
        step = 2.0 ** np.ceil(np.log2((high - low) / _LEVELS)) if high > low else 1.0
        steps = np.rint((planes - low) / step).astype("<u2")
        return b"".join([np.array([low, step], "<f4").tobytes(), steps.tobytes()])

    def _axis(self, number: int, is_placed: bool) -> AxisInfo:
        grid, own = self._turn.of_geometry(self.grid), 2 - number
        direction = grid.axes[:, own]
        ends = _ENDS[own] if direction[own] > 0 else _ENDS[own][::-1]
        tilt = np.degrees(np.arccos(min(abs(direction[own]), 1)))
        return AxisInfo(
            size=grid.size[own],
            spacing=grid.spacing_mm[own],
            ends=ends if is_placed else None,
            plane=_PLANES[own] if is_placed else ("YZ", "XZ", "XY")[own],
            is_reversed=self._turn.reverse[own],
            tilt_degrees=round(tilt) if is_placed else 0,
        )


def _main_axis(axes: Sequence[AxisInfo], stored_last: int) -> int:
    if flat := [number for number, axis in enumerate(axes) if axis.size == 1]:
        return stored_last if stored_last in flat else flat[0]
    *_, second, thickest = sorted(range(3), key=lambda number: axes[number].spacing)
    return thickest if axes[thickest].spacing > _THICKER * axes[second].spacing else 0


def _channels(
    values: Floats, files: Mapping[str, int], said: Mapping[str, Modality], is_picture: bool
) -> list[tuple[slice, ChannelInfo]]:
    """A file in colour comes whole, and then by its parts."""
    found, first = [], 0
    for file, count in files.items():
        names = channel_names({file: count})
        is_colour = count == 3 and said.get(file, "colour" if is_picture else None) == "colour"
        if is_colour:
            own = values[first : first + 3]
            span = (min(own.min(), 0), own.max() or 1)
            found.append(
                (slice(first, first + 3), ChannelInfo(name=file, kind="colour", usual=span))
            )
            names = [f"{file}: {part}" for part in ("red", "green", "blue")]
        for number, name in enumerate(names, first):
            kind = "mr" if is_colour else said.get(file) or guess_modality(values[number])
            info = ChannelInfo(name=name, kind=kind, usual=_usual(values[number], kind))
            found.append((slice(number, number + 1), info))
        first += count
    return found


def _usual(values: Floats, kind: Modality) -> tuple[float, float]:
    if kind == "ct":
        return -160, 240
    low, high = np.percentile(values, (0, 99.9) if kind == "pet" else (0.5, 99.5))
    return (low, high) if high > low else (low, max(values.max(), low + 1))
