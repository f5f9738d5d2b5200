"""The arithmetic of spacing, window and U-Net levels. Arrays are x, y, z."""

import itertools
from dataclasses import dataclass

import numpy as np

from segnet.config.plan import Level, Triple
from segnet.devices import Device
from segnet.model.networks import stride_product
from segnet.planning.summary import DataSummary
from segnet.volumes.geometry import Floats, as_triple

THICK = 1.5  # An axis this much coarser than the finest is neither convolved nor halved.
_CONTEXT = 1.6  # A window should span this many times the structures.
_VOXELS_ACROSS = 5  # A path through the thinnest class keeps this many, on average.
_SMALLEST_SIDE = 4  # Of the deepest feature map.


@dataclass(frozen=True)
class Capacity:
    """How much network a device can train in the time given."""

    window_voxels: int
    widths: tuple[int, ...]


def capacity_of(device: Device, seconds: float | None) -> Capacity:
    if device.where.type == "cuda":
        voxels = int(np.clip(device.memory_gib * 2**17, 2**17, 2**21))
        return Capacity(voxels, (32, 64, 128, 256, 320, 320))
    widths = (16, 32, 64, 128, 128)
    if device.where.type == "mps":
        return Capacity(2**18, widths)
    if seconds is None:
        return Capacity(2**16, widths)
    # Two cores take some 800 steps of 2**16 voxels in five minutes. More work buys both more
    # steps and larger windows.
    work = seconds * device.threads / 600
    return Capacity(int(np.clip(2**16 * work**0.6, 2**14, 2**19)), widths)


def wanted_field_mm(data: DataSummary) -> Floats:
    """Room round the structures, equal along the axes that rotation mixes.

    Across thick slices it is only the structures' own length: context pays less there.
    """
    own, drawn = np.array(data.spacing_mm), np.array(data.foreground_mm)
    fine = own <= THICK * own.min()
    field: Floats = np.minimum(np.where(fine, _CONTEXT * drawn[fine].max(), drawn), data.extent_mm)
    return field


def spacing_for(data: DataSummary, window_voxels: int) -> Floats:
    """The scans' own spacing, with its finest axes coarsened until the field fits a window."""
    own, field = np.array(data.spacing_mm), wanted_field_mm(data)
    finest, thinnest = own.min(), np.array(data.thinnest_mm)
    while np.prod(np.maximum(field / np.maximum(own, finest), 1)) > window_voxels:
        if finest * 1.02 > thinnest[own <= finest].min() / _VOXELS_ACROSS:
            break
        finest *= 1.02
    spacing: Floats = np.maximum(own, float(f"{finest:.2g}") if finest > own.min() else 0)
    return spacing


def window_for(data: DataSummary, spacing: Floats, capacity: Capacity, multiple: int) -> Triple:
    """The window within the capacity that shows most of the wanted field, then of the scan."""
    scan = np.maximum(np.rint(data.extent_mm / spacing), 1)
    field = np.maximum(wanted_field_mm(data) / spacing, 1)
    ideal = _scaled_to(field, multiple, np.maximum(scan, multiple), capacity.window_voxels)
    unit = np.array(stride_product(levels_for(as_triple(np.rint(ideal)), spacing, capacity)))
    unit = np.maximum(unit, multiple)
    sides = [
        {max(int(rounding(side / step)), 1) * step for rounding in (np.floor, np.ceil)}
        for side, step in zip(ideal, unit, strict=True)
    ]
    options = sorted(itertools.product(*sides), key=np.prod)
    fitting = [o for o in options if np.prod(o) <= 1.2 * capacity.window_voxels] or options[:1]
    return as_triple(min(fitting, key=lambda option: np.square(np.log(option / ideal)).sum()))


def levels_for(window: Triple, spacing: Floats, capacity: Capacity) -> tuple[Level, ...]:
    size, spacing = np.array(window), spacing.copy()
    stride = np.ones(3, dtype=int)
    levels = []
    for width in capacity.widths:
        fine = (size > 1) & (spacing <= THICK * spacing[size > 1].min(initial=np.inf))
        kernel = np.where(fine | (stride > 1), 3, 1)
        levels.append(Level(width=width, kernel=as_triple(kernel), stride=as_triple(stride)))
        roomy = size >= 2 * _SMALLEST_SIDE
        if not roomy.any():
            break
        stride = np.where(roomy & (spacing <= THICK * spacing[roomy].min()), 2, 1)
        size, spacing = -(-size // stride), spacing * stride
    return tuple(levels)


def _scaled_to(shape: Floats, least: int, most: Floats, voxels: int) -> Floats:
    """Grow or shrink a shape to a number of voxels, with each side kept within its limits."""
    for factor in np.geomspace(1e3, 1e-3, 2000):
        scaled: Floats = np.clip(shape * factor, least, most)
        if scaled.prod() <= voxels:
            break
    return scaled
