"""One pass of sliding windows over a scan, for all the networks that take the same windows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from segnet.errors import UserError
from segnet.inference.limits import MemoryLimits
from segnet.inference.search import focused
from segnet.inference.slabs import Box, contested_parts, cropped, resized_probabilities, turned
from segnet.inference.sliding_window import Member, probability_slabs
from segnet.inference.tiling import Tiling
from segnet.inference.uniform import uniform_windows
from segnet.inference.windows import Windows
from segnet.labels.scheme import LabelScheme
from segnet.stored.plan import Preprocessing
from segnet.text import format_shape
from segnet.transforms.padding import padding_voxels
from segnet.transforms.preprocess import preprocess, working_grid
from segnet.volumes.geometry import Geometry, Triple, as_triple
from segnet.volumes.orientation import Turn
from segnet.volumes.volume import Image

_MOST_VOXELS, _MOST_GROWTH = 2**30, 100  # Beyond both, a header is wrong.


@dataclass(frozen=True)
class WindowPass:
    grid: Geometry  # The scan's field of view, in the networks' orientation and spacing.
    how: Preprocessing
    windows: Windows
    tiling: Tiling  # Over all of the scan.
    members: Sequence[Member]
    class_order: list[int]  # For each class of the result, the networks' index.
    scheme: LabelScheme  # Of the result.

    @classmethod
    def of(
        cls,
        reoriented: Image,
        how: Preprocessing,
        windows: Windows,
        members: Sequence[Member],
        class_order: list[int],
        scheme: LabelScheme,
    ) -> "WindowPass":
        grid = working_grid(reoriented.geometry, how)
        _check_size(reoriented.geometry, grid)
        image, shape = torch.from_numpy(preprocess(reoriented, how).array), windows.voxels[::-1]
        padding = 0 if how.size_voxels else padding_voxels(grid.size, how.padding)
        scored = members[0].model.output_shape(shape)
        tiling = Tiling.of(image, shape, scored, windows.overlap, padding)
        return cls(grid, how, windows, tiling, members, class_order, scheme)

    @property
    def share(self) -> float:
        return sum(member.share for member in self.members)

    def held_bytes(self, frame: Geometry) -> int:
        """Of its sums, while it advances along the frame's z."""
        axis = Turn.between(self.grid.axes, frame.axes).order[2]
        return 4 * len(self.class_order) * self.tiling.held_voxels(2 - axis)

    def slabs(self, frame: Geometry, limits: MemoryLimits) -> Iterator[Tensor]:
        """Probabilities on the `frame`, which is the scan's grid with its axes in any order."""
        return resized_probabilities(*self._turned(frame, limits), frame.size, self.scheme)

    def contested(self, frame: Geometry, limits: MemoryLimits) -> Iterator[tuple[Box, Tensor]]:
        """The same, but only in boxes outside which all is background."""
        return contested_parts(*self._turned(frame, limits), frame.size, self.scheme)

    def _turned(self, frame: Geometry, limits: MemoryLimits) -> tuple[Iterator[Tensor], Triple]:
        """Probabilities with the frame's axes and field of view, and their size."""
        turn = Turn.between(self.grid.axes, frame.axes)
        order = list(turn.order)
        found = self._slabs(2 - order[2], turn.reverse[2], limits)
        if self.class_order != sorted(self.class_order):
            found = (slab[self.class_order] for slab in found)
        found = (turned(slab, turn) for slab in found)
        size = as_triple([self.tiling.sides[2 - axis].size for axis in order])
        padding = padding_voxels(self.grid.size, self.how.padding)[order]
        if self.how.size_voxels and padding.any():  # The padding was resized along with the scan.
            inner = turn.of_geometry(self.grid).size
            found = resized_probabilities(
                found, size, as_triple(padding.sum(axis=1) + inner), self.scheme
            )
            start = np.where(turn.reverse, padding[:, 1], padding[:, 0]).tolist()
            found, size = cropped(found, start, inner), inner
        return found, size

    def _slabs(self, dimension: int, backwards: bool, limits: MemoryLimits) -> Iterator[Tensor]:
        tiling = focused(self.tiling, self.members, self.windows, limits)
        uniform = uniform_windows(tiling) if tiling.chosen is None else ()
        yield from probability_slabs(tiling, self.members, uniform, dimension, backwards, limits)


def _check_size(scan: Geometry, grid: Geometry) -> None:
    if math.prod(grid.size) > max(_MOST_VOXELS, _MOST_GROWTH * math.prod(scan.size)):
        raise UserError(
            f"the scan spans {format_shape(scan.extent_mm)} mm, which is "
            f"{format_shape(grid.size)} voxels at the model's spacing",
            remedy="correct the spacing in its header; is it in another unit than millimetres?",
        )
