"""Where the windows of an image lie, and how much each of their voxels counts."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from segnet.volumes.geometry import Triple

Place = tuple[int, ...]  # A window's number along z, y and x.


@dataclass(frozen=True)
class AxisTiling:
    """The windows along one axis. Their logits cover a little more than the scan."""

    size: int  # Of the scan.
    window: int
    scored: int  # The middle of a window that gets logits.
    starts: tuple[int, ...]  # Of windows in the framed image, and of their logits in the cover.
    covered: int
    margin: int  # Where the scan starts in the cover.
    added: tuple[int, int]  # What frames the image, before and after; less than 0 cuts it.

    @classmethod
    def of(
        cls, length: int, window: int, scored: int, overlap: float, padding: list[int]
    ) -> "AxisTiling":
        size = length - sum(padding)
        # Windows reach a little into the padding, so that the scan's edge is not theirs too.
        covered = scored if size <= scored else size + 2 * min(*padding, scored // 8)
        spare, unscored = covered - size, window - scored
        before = spare // 2 + unscored // 2
        added = (before - padding[0], spare + unscored - before - padding[1])
        starts = window_starts(covered, scored, longest_step(scored, overlap))
        return cls(size, window, scored, starts, covered, spare // 2, added)

    def weights(self) -> Tensor:
        """A network sees least at a window's edges, so they count least. Sigma is an eighth."""
        return torch.exp(-32 * ((torch.arange(self.scored) + 0.5) / self.scored - 0.5) ** 2)


@dataclass(frozen=True)
class Tiling:
    image: Tensor  # (channels, z, y, x), cut or filled up to all that the windows see.
    sides: tuple[AxisTiling, ...]  # z, y, x
    chosen: Sequence[Place] | None = None  # The only windows, if not all are taken.

    @classmethod
    def of(
        cls, image: Tensor, shape: Triple, scored: Triple, overlap: float, padding: ArrayLike = 0
    ) -> "Tiling":
        """`shape` and `scored` are a window's z, y and x.

        The `padding`, in voxels before and after each of x, y and z, is context and gets no logits.
        """
        paddings = np.broadcast_to(padding, (3, 2))[::-1].tolist()
        sides = [
            AxisTiling.of(image.shape[1 + n], shape[n], scored[n], overlap, paddings[n])
            for n in range(3)
        ]
        added = [end for side in sides[::-1] for end in side.added]
        return cls(functional.pad(image, added) if any(added) else image, tuple(sides))

    @property
    def places(self) -> Sequence[Place]:
        if self.chosen is not None:
            return self.chosen
        return list(itertools.product(*(range(len(side.starts)) for side in self.sides)))

    @property
    def work(self) -> int:
        """The voxels that go through the network."""
        return len(self.places) * math.prod(side.window for side in self.sides)

    def at(self, corners: Sequence[Place]) -> "Tiling":
        """With only the windows that start at these voxels."""
        starts = [tuple(sorted({corner[n] for corner in corners})) for n in range(3)]
        sides = (replace(side, starts=own) for side, own in zip(self.sides, starts, strict=True))
        chosen = [tuple(map(tuple.index, starts, corner)) for corner in corners]
        return Tiling(self.image, tuple(sides), chosen)

    def box(self, place: Place) -> tuple[slice, ...]:
        pairs = zip(self.sides, place, strict=True)
        return tuple(slice(s.starts[n], s.starts[n] + s.window) for s, n in pairs)

    def window(self, place: Place) -> Tensor:
        return self.image[:, *self.box(place)]

    def held_voxels(self, dimension: int) -> int:
        """How many voxels have unfinished sums while the windows advance along z, y or x."""
        across = (side.covered for n, side in enumerate(self.sides) if n != dimension)
        return self.sides[dimension].scored * math.prod(across)


def longest_step(window: int, overlap: float) -> int:
    return max(math.floor(window * (1 - overlap)), 1)


def window_starts(size: int, window: int, step: int) -> tuple[int, ...]:
    """Evenly spread, from one end to the other, and at most a `step` apart."""
    steps = math.ceil((size - window) / step)
    return tuple(round(start) for start in np.linspace(0, size - window, steps + 1))
