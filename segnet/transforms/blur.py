"""Blur, as a matrix along each axis: on a patch that is faster than a convolution."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from segnet.runtime.devices import Device
from segnet.volumes.geometry import Floats, Triple

_NEGLIGIBLE = 1e-8  # Far smaller weights are denormal, which slows a CPU.


@dataclass(frozen=True)
class Blur:
    matrices: dict[int, Sequence[Tensor]]  # Those that act in turn along a dimension.

    def of(self, values: Tensor) -> Tensor:
        """(..., z, y, x)"""
        for dimension, matrices in self.matrices.items():
            # Not in NumPy, whose threads would spin on while the network needs the cores.
            matrix = torch.linalg.multi_dot(matrices) if len(matrices) > 1 else matrices[0]
            values = (values.movedim(dimension, -1) @ matrix).movedim(-1, dimension)
        return values


def gaussian_blur(
    patch: Triple, axes: Sequence[int], sigma: float, device: Device, coarser: float = 1
) -> Blur:
    """And then a way through voxels that are `coarser` times as long, and back."""
    matrices: dict[int, Sequence[Tensor]] = {}
    for axis in axes:
        steps = [_gaussian(patch[axis], sigma)]
        if coarser > 1:
            tents = _tents(patch[axis], coarser)
            steps += [tents, tents.T]
        weights = (own / own.sum(axis=1, keepdims=True) for own in steps)
        matrices[-1 - axis] = [device.send(own.T.astype(np.float32)) for own in weights]
    return Blur(matrices)


def _gaussian(side: int, sigma: float) -> Floats:
    places = np.arange(side)
    weights: Floats = np.exp(-0.5 * ((places[:, None] - places) / max(sigma, 1e-3)) ** 2)
    weights[weights < _NEGLIGIBLE] = 0
    return weights


def _tents(side: int, coarser: float) -> Floats:
    samples = np.linspace(0, side - 1, max(round(side / coarser), 2))
    tents: Floats = np.maximum(
        1 - np.abs(samples[:, None] - np.arange(side)) / max(samples[1], 1), 0
    )
    return tents
