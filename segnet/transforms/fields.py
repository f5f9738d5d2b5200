"""Smooth random fields over a patch: the elastic warp's shifts, and a scanner's uneven gain.

A field that is drawn for the whole scan is worked out only where the patch lies.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from segnet.runtime.devices import Device
from segnet.stored.plan import AXES, Axis, BiasFieldPlan, ElasticPlan
from segnet.volumes.geometry import Floats, Geometry, Triple, apply_map

_LENS_RADII = (0.08, 0.22)  # Of the patch.


@dataclass(frozen=True)
class Field:
    coefficients: Tensor  # (components, z terms, y terms, x terms)
    bases: Sequence[Tensor]  # For x, y and z: (voxels of the patch, terms)
    bound: float = 0.0  # Of a warp: no shift is longer, in millimetres.

    def values(self) -> Tensor:
        """(components, z, y, x)"""
        x, y, z = self.bases
        return y @ torch.einsum("zk,ckji->czji", z, self.coefficients) @ x.T


def shares_of_scan(scan: Geometry, patch_affine: Floats, patch: Triple) -> list[Floats]:
    """For x, y and z, where the patch's voxels lie between the scan's ends, from 0 to 1."""
    half = (np.array(patch) - 1) / 2
    first = apply_map(scan.to_indices @ patch_affine, half) - half
    return [
        np.clip((start + np.arange(side) + 0.5) / size, 0, 1)
        for start, side, size in zip(first, patch, scan.size, strict=True)
    ]


def shares_of_patch(patch: Triple) -> list[Floats]:
    """For a field that spans only the patch."""
    return [(np.arange(side, dtype=np.float64) + 0.5) / side for side in patch]


def draw_warp(
    how: ElasticPlan,
    scan: Geometry,
    voxel_mm: float,
    shares: Sequence[Floats],
    random: np.random.Generator,
    device: Device,
    along: Sequence[Axis] = AXES,
) -> Field:
    """Shifts in the patient's millimetres, as a cubic B-spline. A single slice keeps its plane."""
    knots = np.arange(-1, how.cells + 2)
    bases = [_cubic_spline(share[:, None] * how.cells - knots) for share in shares]
    bases = [basis[:, basis.any(axis=0)] for basis in bases]
    terms = [basis.shape[1] for basis in bases[::-1]]
    along_axes = random.normal(0, how.sigma_voxels * voxel_mm, (3, *terms))
    moving = (np.array(scan.size) > 1) & np.isin(AXES, along)
    shifts = np.tensordot(scan.axes * moving, along_axes, 1)
    # A B-spline stays within its coefficients.
    return _sent(shifts, bases, device, float(np.linalg.norm(shifts, axis=0).max()))


def draw_lens(
    centre: Floats,
    magnification: float,
    patch_affine: Floats,
    patch: Triple,
    along: Sequence[Axis],
    random: np.random.Generator,
    device: Device,
) -> Field:
    """Shifts that shrink or enlarge, up to that many times, what lies round a voxel of the patch.

    So structures change in proportion to each other: a cavity closes, and its wall grows thick.
    """
    moving = np.isin(AXES, along)
    radius = random.uniform(*_LENS_RADII) * np.array(patch)[moving].min()
    gain = magnification ** random.uniform(-1, 1) - 1
    bases, shifts = [], np.zeros((3, 2, 2, 2))
    for axis, side in enumerate(patch):
        offsets = (np.arange(side) - centre[axis]) * moving[axis]
        bell = np.exp(-0.5 * (offsets / radius) ** 2)
        bases.append(np.stack([bell, offsets * bell], axis=1))
        shifts[:, *np.eye(3, dtype=int)[2 - axis]] = gain * patch_affine[:3, axis] * moving[axis]
    return _sent(shifts, bases, device, radius * float(np.linalg.norm(shifts, axis=0).max()))


def draw_bias(
    how: BiasFieldPlan,
    channels: int,
    shares: Sequence[Floats],
    random: np.random.Generator,
    device: Device,
) -> Field:
    """The logarithm of each channel's gain: a polynomial in coordinates from -1 to 1."""
    terms = (how.order + 1,) * 3
    coefficients = random.uniform(*how.coefficients, (channels, *terms))
    coefficients *= np.indices(terms).sum(axis=0) <= how.order
    bases = [np.vander(2 * share - 1, how.order + 1, increasing=True) for share in shares]
    return _sent(coefficients, bases, device)


def _cubic_spline(offsets: Floats) -> Floats:
    outer, inner = (np.maximum(reach - np.abs(offsets), 0) ** 3 for reach in (2, 1))
    weights: Floats = (outer - 4 * inner) / 6
    return weights


def _sent(coefficients: Floats, bases: Sequence[Floats], device: Device, bound: float = 0) -> Field:
    first, *others = (device.send(part.astype(np.float32)) for part in (coefficients, *bases))
    return Field(first, others, bound)
