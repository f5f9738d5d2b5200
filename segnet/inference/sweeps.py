"""A sweep moves windows through a prepared scan, for all the networks that take the same ones."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from segnet.config.plan import Preparation, Triple
from segnet.errors import UserError, crossed
from segnet.inference import streams
from segnet.inference.skipping import Alike, alike_windows
from segnet.inference.sliding import Voter, probability_slabs
from segnet.inference.tiling import Tiling
from segnet.transforms.padding import rim_voxels
from segnet.transforms.preparation import prepare, working_grid
from segnet.volumes.geometry import Geometry, as_triple
from segnet.volumes.orientation import Turn
from segnet.volumes.resampling import resized_probabilities
from segnet.volumes.volume import Image

_MOST_VOXELS, _MOST_GROWTH = 2**30, 100  # Beyond both, a header is wrong.


@dataclass(frozen=True)
class Sweep:
    grid: Geometry  # The scan's field of view, in the networks' orientation and spacing.
    how: Preparation
    tiling: Tiling
    alike: Alike
    voters: Sequence[Voter]
    class_order: list[int]  # For each class of the result, the networks' index.

    @classmethod
    def of(
        cls,
        upright: Image,
        how: Preparation,
        window: Triple,
        overlap: float,
        voters: Sequence[Voter],
        class_order: list[int],
    ) -> "Sweep":
        grid = working_grid(upright.geometry, how)
        _check_size(upright.geometry, grid)
        image, shape = torch.from_numpy(prepare(upright, how).array), window[::-1]
        rim = 0 if how.size_voxels else rim_voxels(grid.size, how.padding)
        tiling = Tiling.of(image, shape, voters[0].scorer.output_shape(shape), overlap, rim)
        alike = alike_windows(tiling, None if how.padding else torch.from_numpy(upright.array))
        return cls(grid, how, tiling, alike, voters, class_order)

    @property
    def share(self) -> float:
        return sum(voter.share for voter in self.voters)

    def held_bytes(self, frame: Geometry) -> int:
        """Of its sums, while it advances along the frame's z."""
        axis = Turn.between(self.grid.axes, frame.axes).order[2]
        return 4 * len(self.class_order) * self.tiling.held_voxels(2 - axis)

    def slabs(self, frame: Geometry) -> Iterator[Tensor]:
        """Probabilities on the `frame`, which is the scan's grid with its axes in any order."""
        turn = Turn.between(self.grid.axes, frame.axes)
        order = list(turn.order)
        found = probability_slabs(
            self.tiling, self.voters, self.alike, 2 - order[2], turn.reverse[2]
        )
        if self.class_order != sorted(self.class_order):
            found = (slab[self.class_order] for slab in found)
        found = (streams.turned(slab, turn) for slab in found)
        size = as_triple([self.tiling.sides[2 - axis].size for axis in order])
        rim = rim_voxels(self.grid.size, self.how.padding)[order]
        if self.how.size_voxels and rim.any():  # The rim was resized along with the scan.
            inner = turn.of_geometry(self.grid).size
            found = resized_probabilities(found, size, as_triple(rim.sum(axis=1) + inner))
            start = np.where(turn.reverse, rim[:, 1], rim[:, 0]).tolist()
            found, size = streams.cropped(found, start, inner), inner
        return resized_probabilities(found, size, frame.size)


def _check_size(scan: Geometry, grid: Geometry) -> None:
    if math.prod(grid.size) > max(_MOST_VOXELS, _MOST_GROWTH * math.prod(scan.size)):
        raise UserError(
            f"the scan spans {crossed(scan.extent_mm)} mm, which is {crossed(grid.size)} voxels at "
            "the model's spacing",
            remedy="correct the spacing in its header; is it in another unit than millimetres?",
        )
