"""The arithmetic of spacing, window and U-Net levels. Arrays are x, y, z."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from segnet.config.plan import Level, Triple
from segnet.model.networks import stride_product
from segnet.planning.summary import DataSummary
from segnet.volumes.geometry import Floats, as_triple

Flags = NDArray[np.bool_]

THICK = 1.5  # An axis this much coarser than the finest is neither convolved nor halved.
VERY_THICK = 3  # Nor is anything interpolated along such an axis.
_CONTEXT = 0.85  # Of the structures' typical side.
_VOXELS_ACROSS = 5  # A path through the thinnest class keeps this many, on average.
_SMALLEST_SIDE = 4  # Of the deepest feature map.
_FEWEST_SLICES = 4  # Across which a network can learn anything.
_BATCH, _FLAT_BATCH = 2, 8


@dataclass(frozen=True)
class Capacity:
    window_voxels: int
    widths: tuple[int, ...]
    blocks: tuple[int, ...] = ()  # Residual ones, for each level.

    def voxels_in_window(self, flat: bool) -> int:
        return self.window_voxels * _BATCH // (_FLAT_BATCH if flat else _BATCH)


def flat_axes(data: DataSummary) -> Flags:
    """Those along which a window is one voxel: single slices, or a few very thick ones."""
    own = np.array(data.spacing_mm)
    slices = np.rint(data.extent_mm / own)
    flat: Flags = (slices <= 1) | ((slices < _FEWEST_SLICES) & (own > VERY_THICK * own.min()))
    return flat


def fine_axes(spacing: Floats, flat: Flags) -> Flags:
    fine: Flags = ~flat & (spacing <= THICK * min(spacing[~flat], default=0))
    return fine


def wanted_field_mm(data: DataSummary, flat: Flags) -> Floats:
    """The structures, and equal room round them along the fine axes.

    Across thick slices it is only their own length: context pays less there.
    """
    own, drawn = np.array(data.spacing_mm), np.array(data.foreground_mm)
    fine = fine_axes(own, flat)
    typical = drawn[fine].prod() ** (1 / max(fine.sum(), 1))
    roomy = drawn + fine * _CONTEXT * typical
    field: Floats = np.where(flat, own, np.minimum(roomy, data.extent_mm))
    return field


def spacing_for(data: DataSummary, window_voxels: int, flat: Flags) -> Floats:
    """The scans' own spacing, with its finest axes coarsened until the field fits a window."""
    own, field = np.array(data.spacing_mm), wanted_field_mm(data, flat)
    coarsest = np.where(flat, own, np.maximum(own, np.divide(data.thinnest_mm, _VOXELS_ACROSS)))
    finest = own[~flat].min(initial=own.max())
    while finest < coarsest[~flat & (own <= finest)].min(initial=math.inf) < math.inf:
        if np.prod(np.maximum(field / np.maximum(own, finest), 1)) <= window_voxels:
            break
        finest *= 1.02
    # A few per cent are not worth the blur of resampling.
    spacing: Floats = np.where(flat | (finest < 1.1 * own), own, float(f"{finest:.2g}"))
    return spacing


def window_for(data: DataSummary, spacing: Floats, capacity: Capacity, multiple: int) -> Triple:
    """The window within the capacity that shows most of the wanted field, then of the scan."""
    flat = flat_axes(data)
    voxels = capacity.voxels_in_window(bool(flat.any()))
    scan = np.where(flat, 1, np.maximum(np.rint(data.extent_mm / spacing), 1))
    field = np.maximum(wanted_field_mm(data, flat) / spacing, 1)
    ideal = _scaled_to(field, multiple, np.maximum(scan, multiple), voxels)
    unit = np.array(stride_product(levels_for(as_triple(np.rint(ideal)), spacing, capacity)))
    unit = np.maximum(unit, multiple)
    sides = [
        {max(int(rounding(side / step)), 1) * step for rounding in (np.floor, np.ceil)}
        for side, step in zip(ideal, unit, strict=True)
    ]
    options = sorted(itertools.product(*sides), key=math.prod)
    fitting = [o for o in options if math.prod(o) <= 1.2 * voxels] or options[:1]
    return as_triple(min(fitting, key=lambda option: np.square(np.log(option / ideal)).sum()))


def batch_for(window: Triple, capacity: Capacity) -> int:
    if 1 not in window:
        return _BATCH
    return min(
        max(math.ceil(_BATCH * capacity.window_voxels / math.prod(window)), _BATCH), _FLAT_BATCH
    )


def levels_for(window: Triple, spacing: Floats, capacity: Capacity) -> tuple[Level, ...]:
    size, spacing = np.array(window), spacing.copy()
    stride = np.ones(3, dtype=int)
    levels = []
    for width, blocks in itertools.zip_longest(capacity.widths, capacity.blocks, fillvalue=0):
        kernel = as_triple(np.where(fine_axes(spacing, size == 1) | (stride > 1), 3, 1))
        levels.append(Level(width=width, kernel=kernel, stride=as_triple(stride), blocks=blocks))
        roomy = size >= 2 * _SMALLEST_SIDE
        if not roomy.any():
            break
        stride = np.where(fine_axes(spacing, ~roomy), 2, 1)
        size, spacing = -(-size // stride), spacing * stride
    return tuple(levels)


def _scaled_to(shape: Floats, least: int, most: Floats, voxels: int) -> Floats:
    """Grow or shrink a shape to a number of voxels, with each side kept within its limits."""
    scaled = np.clip(shape * np.geomspace(1e3, 1e-3, 2000)[:, None], least, most)
    too_large = int(np.count_nonzero(scaled[:-1].prod(axis=1) > voxels))
    found: Floats = scaled[too_large]
    return found
