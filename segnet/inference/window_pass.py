"""One pass of sliding windows over a scan, for all the networks that take the same windows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from segnet.errors import UserError
from segnet.inference.limits import MemoryLimits
from segnet.inference.slabs import cropped, resized_probabilities, turned
from segnet.inference.sliding_window import Member, probability_slabs
from segnet.inference.tiling import Place, Tiling
from segnet.inference.uniform import uniform_windows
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
    tiling: Tiling
    uniform: Sequence[Sequence[Place]]
    members: Sequence[Member]
    class_order: list[int]  # For each class of the result, the networks' index.

    @classmethod
    def of(
        cls,
        reoriented: Image,
        how: Preprocessing,
        window: Triple,
        overlap: float,
        members: Sequence[Member],
        class_order: list[int],
    ) -> "WindowPass":
        grid = working_grid(reoriented.geometry, how)
        _check_size(reoriented.geometry, grid)
        image, shape = torch.from_numpy(preprocess(reoriented, how).array), window[::-1]
        padding = 0 if how.size_voxels else padding_voxels(grid.size, how.padding)
        tiling = Tiling.of(image, shape, members[0].model.output_shape(shape), overlap, padding)
        return cls(grid, how, tiling, uniform_windows(tiling), members, class_order)

    @property
    def share(self) -> float:
        return sum(member.share for member in self.members)

    def held_bytes(self, frame: Geometry) -> int:
        """Of its sums, while it advances along the frame's z."""
        axis = Turn.between(self.grid.axes, frame.axes).order[2]
        return 4 * len(self.class_order) * self.tiling.held_voxels(2 - axis)

    def slabs(self, frame: Geometry, limits: MemoryLimits) -> Iterator[Tensor]:
        """Probabilities on the `frame`, which is the scan's grid with its axes in any order."""
        turn = Turn.between(self.grid.axes, frame.axes)
        order, scheme = list(turn.order), self.members[0].model.scheme
        found = probability_slabs(
            self.tiling, self.members, self.uniform, 2 - order[2], turn.reverse[2], limits
        )
        if self.class_order != sorted(self.class_order):
            found = (slab[self.class_order] for slab in found)
        found = (turned(slab, turn) for slab in found)
        size = as_triple([self.tiling.sides[2 - axis].size for axis in order])
        padding = padding_voxels(self.grid.size, self.how.padding)[order]
        if self.how.size_voxels and padding.any():  # The padding was resized along with the scan.
            inner = turn.of_geometry(self.grid).size
            found = resized_probabilities(
                found, size, as_triple(padding.sum(axis=1) + inner), scheme
            )
            start = np.where(turn.reverse, padding[:, 1], padding[:, 0]).tolist()
            found, size = cropped(found, start, inner), inner
        return resized_probabilities(found, size, frame.size, scheme)


def _check_size(scan: Geometry, grid: Geometry) -> None:
    if math.prod(grid.size) > max(_MOST_VOXELS, _MOST_GROWTH * math.prod(scan.size)):
        raise UserError(
            f"the scan spans {format_shape(scan.extent_mm)} mm, which is "
            f"{format_shape(grid.size)} voxels at the model's spacing",
            remedy="correct the spacing in its header; is it in another unit than millimetres?",
        )
