"""A loss for voxels that nobody drew: neighbours that look alike should get the same class.

Strokes say nothing of where an outline runs, and this puts it on the scan's edges. It is the Potts
model, relaxed to probabilities (arXiv 1803.09569).
"""

from collections.abc import Sequence

import torch
from torch import Tensor

_DISTANCES = (1, 3)  # Voxels between neighbours.
_ALIKE = 0.5  # Of the usual step from one voxel to the next.
# Every outline costs something. Beyond this the loss flattens, or vessels would be smoothed away.
_KNEE = 0.1


def potts(
    probabilities: Tensor, image: Tensor, undrawn: Tensor, dims: Sequence[int], weight: float
) -> Tensor:
    """The first three are (patches, any, z, y, x). Neighbours lie along the `dims`."""
    terms = []
    for dim in dims:
        usual = _squared_steps(image, dim, 1).mean((1, 2, 3), keepdim=True)
        spread = 2 * _ALIKE**2 * usual + 1e-6
        for distance in (own for own in _DISTANCES if own < image.shape[dim]):
            alike = torch.exp(-_squared_steps(image, dim, distance) / spread)
            here, there = _pairs(probabilities, dim, distance)
            counts = torch.maximum(*_pairs(undrawn, dim, distance))[:, 0]
            terms.append((alike * counts * (1 - (here * there).sum(1))).mean())
    return _KNEE * torch.log1p(weight * torch.stack(terms).mean() / _KNEE)


def _squared_steps(image: Tensor, dim: int, distance: int) -> Tensor:
    return torch.sub(*_pairs(image, dim, distance)).square().sum(1)


def _pairs(values: Tensor, dim: int, distance: int) -> tuple[Tensor, Tensor]:
    length = values.shape[dim] - distance
    return values.narrow(dim, 0, length), values.narrow(dim, distance, length)
