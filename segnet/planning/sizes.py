"""Candidate sizes of patch and network, what a step of each costs, and the largest that fits.

Costs are those of the default U-Net, by arithmetic alone.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from segnet.config.values import Spacing
from segnet.planning.choices import Request
from segnet.planning.fingerprint import Fingerprint
from segnet.planning.geometry import (
    Capacity,
    Flags,
    batch_for,
    flat_axes,
    levels_for,
    over_whole_scans,
    patch_for_network,
    spacing_for,
    thick_axes,
)
from segnet.runtime.devices import Device
from segnet.stored.plan import Level
from segnet.volumes.geometry import Floats, Triple, as_floats

_LEAN, _WIDE = (16, 32, 64, 128, 128), (32, 64, 128, 256, 320, 320)
_LEAN_3D = tuple(Capacity(round(2 ** (half / 2)), _LEAN) for half in range(26, 37))
_WIDE_3D = tuple(Capacity(round(2 ** (half / 2)), _WIDE) for half in range(36, 43))
# In 2D, widths that doubled would make each level as costly as the first, which draws the outline.
_LEAN_2D = tuple(Capacity(round(2 ** (half / 2)), (16, 32, 48, 64, 96)) for half in range(25, 34))
_WIDE_2D = tuple(Capacity(round(2 ** (half / 2)), _WIDE) for half in range(32, 43))
_RESIDUAL = (
    Capacity(2**21, _WIDE, blocks=(0, 1, 2, 2, 2, 2)),
    Capacity(2**21, _WIDE, blocks=(0, 3, 4, 6, 6, 6)),  # nnU-Net's residual encoder.
)
_CASES_FOR_3D = 32  # With thick slices and fewer, whole volumes are too few to learn from.
# Under a step budget no clock may have a say, so the kind of device sets the operations of a step.
_STEP_OPERATIONS = {"cpu": 36e9, "mps": 150e9, "cuda": 3e12}
_LONG_RUN = 50_000  # Steps, from which each may be four times as large.
# With this much work a run should take this many steps. More work buys more and larger steps.
_WORK, _STEPS, _FLAT_STEPS, _GROWTH = 7e13, 2000, 4000, 0.4
_WEIGHTS_PER_VOXEL = 100  # Of a batch.
_HOST_GIB, _SHARE_OF_CARD = 4.0, 0.7  # The host's memory is shared with all else.
# Work that is no convolution, in the operations that a convolution would do in that time.
_PER_STEP, _PER_VOXEL, _PER_SCORE, _PER_FEATURE, _PER_WEIGHT = 7e8, 10_000, 1_700, 300, 1_000
_SHORTEST_STEP = 0.012  # Seconds. An accelerator then waits for the host's patches.
# Seconds for imports and a cached data set; on a card also for its start and the choice of kernels.
_START = {"cpu": 8, "mps": 20, "cuda": 20}
# Where compiling wins back its time on an H200; see docs/benchmarks.md.
_COMPILING_SECONDS, _LEAST_VOXELS_TO_COMPILE, _LEAST_SECONDS_TO_COMPILE = 50, 2**20, 240
_BYTES_PER_FEATURE, _BYTES_PER_SCORE, _BYTES_PER_WEIGHT = 10, 32, 28  # Features in float32.


@dataclass(frozen=True)
class Cost:
    operations: float
    voxels: int  # Of a batch.
    weights: int
    gib: float

    def seconds_on(self, device: Device) -> float:
        shortest = 0.0 if device.where.type == "cpu" else _SHORTEST_STEP
        return max(self.operations / device.throughput, shortest)


@dataclass(frozen=True)
class ModelSize:
    spacing_mm: tuple[float, ...]  # That the network will usually see.
    patch: Triple
    batch_size: int
    levels: tuple[Level, ...]
    cost: Cost


def sizes_for(
    data: Fingerprint, request: Request, network: str, levels: tuple[Level, ...]
) -> list[ModelSize]:
    """From small to large. Each keeps to the config, and to the `levels` if there are any."""
    ladder = _ladder(data, request, network)
    sizes = [_size(data, request, network, levels, *rung) for rung in ladder]
    # Where the patch stops growing with the scans, a far larger network would only lose steps.
    lean = sizes[0].levels[0].width
    return [
        size
        for size in sizes
        if size.levels[0].width == lean
        or size.cost.weights <= _WEIGHTS_PER_VOXEL * size.cost.voxels
    ]


def _ladder(data: Fingerprint, request: Request, network: str) -> list[tuple[Capacity, Flags]]:
    """Each capacity, with the axes along which its patch is one voxel."""
    patch, spacing = request.training.window_voxels, given_spacing(request)
    flat = np.equal(patch, 1) if patch else flat_axes(data)
    if flat.any():
        return [(own, flat) for own in (*_LEAN_2D, *_WIDE_2D, *_RESIDUAL)]
    thick = thick_axes(data, np.array(spacing if isinstance(spacing, tuple) else data.spacing_mm))
    if patch or network != "unet" or request.training.sampling == "resize" or not thick.any():
        return [(own, flat) for own in (*_LEAN_3D, *_WIDE_3D, *_RESIDUAL)]
    # Slices teach far more for their cost. Only with a GPU's work do their neighbours add to it.
    if data.cases - data.sparse < _CASES_FOR_3D:
        return [(own, thick) for own in (*_LEAN_2D, *_WIDE_2D, *_RESIDUAL)]
    slices = [(own, thick) for own in (*_LEAN_2D, *_WIDE_2D[:4])]
    return slices + [(own, flat) for own in (*_WIDE_3D, *_RESIDUAL)]


def largest_affordable(
    sizes: Sequence[ModelSize], device: Device, steps: int | None, seconds: float | None
) -> ModelSize:
    room = _SHARE_OF_CARD * device.memory_gib if device.is_cuda else _HOST_GIB
    fitting = [size for size in sizes if size.cost.gib <= room]
    if seconds is None:
        most = _STEP_OPERATIONS[device.where.type] * (4 if (steps or 0) >= _LONG_RUN else 1)
        quick = [size for size in fitting if size.cost.operations <= most]
    else:
        quick = [size for size in fitting if _leaves_enough_steps(size, sizes[0], device, seconds)]
    return (quick or sizes[:1])[-1]


def _leaves_enough_steps(
    size: ModelSize, smallest: ModelSize, device: Device, seconds: float
) -> bool:
    """Or no fewer than the smallest would, as when a card waits for the host."""
    growth = (seconds * device.throughput / _WORK) ** _GROWTH
    wanted = (_FLAT_STEPS if 1 in size.patch else _STEPS) * growth
    longest = seconds_for_steps(size.cost, device, seconds) / wanted
    return bool(size.cost.seconds_on(device) <= max(longest, smallest.cost.seconds_on(device)))


def worth_compiling(batch_voxels: int, seconds: float | None) -> bool:
    """On a CUDA card. Smaller batches wait for the host, not the card."""
    is_long = seconds is None or seconds >= _LEAST_SECONDS_TO_COMPILE
    return is_long and batch_voxels >= _LEAST_VOXELS_TO_COMPILE


def seconds_for_steps(cost: Cost, device: Device, seconds: float) -> float:
    """What a time budget leaves after the start."""
    left = max(seconds - _START[device.where.type], seconds / 4)
    return (
        left - _COMPILING_SECONDS if device.is_cuda and worth_compiling(cost.voxels, left) else left
    )


def given_spacing(request: Request) -> Spacing | None:
    """Scans that are resized to the patch keep their own spacing until then."""
    return request.data.spacing_mm or ("file" if request.training.sampling == "resize" else None)


def _size(
    data: Fingerprint,
    request: Request,
    network: str,
    levels: tuple[Level, ...],
    capacity: Capacity,
    flat: Flags,
) -> ModelSize:
    training, args = request.training, request.network.args
    patch, whole_scan = training.window_voxels, training.sampling == "resize"
    voxels = int(np.prod(patch or 0)) or capacity.voxels_in_patch(bool(flat.any()))
    spacing_mm = given_spacing(request)
    spacing: Floats = (
        np.round(spacing_for(data, voxels, flat), 5)
        if spacing_mm is None
        else np.array(data.spacing_mm if spacing_mm == "file" else spacing_mm)
    )
    patch = patch or patch_for_network(data, spacing, capacity, flat, network, args)
    if 0 in patch:
        patch = over_whole_scans(patch, data, spacing_mm or spacing, network, args)
    batch_size = training.batch_size or batch_for(patch, capacity)
    seen = np.array(data.extent_mm) / patch if whole_scan else spacing
    levels = levels or levels_for(patch, seen, capacity)
    cost = cost_of(levels, patch, batch_size, sum(data.channels.values()), len(data.classes))
    return ModelSize(as_floats(spacing), patch, batch_size, levels, cost)


def cost_of(
    levels: Sequence[Level], patch: Triple, batch_size: int, channels: int, classes: int
) -> Cost:
    size, above = np.array(patch), channels
    products = features = weights = 0
    for depth, level in enumerate(levels):
        size = -(-size // level.stride)
        voxels = batch_size * int(size.prod())
        encoding = (2 * level.blocks or 1) if depth else 0
        inner = encoding + (depth < len(levels) - 1)
        own = math.prod(level.kernel) * level.width * (above + inner * level.width)
        own += math.prod(level.stride) * level.width * above * (depth > 0)  # The way back up.
        weights += own
        products += own * voxels
        features += voxels * level.width * (inner + 2)
        above = level.width
    voxels = batch_size * math.prod(patch)
    others = _PER_STEP + voxels * (_PER_VOXEL + classes * _PER_SCORE)
    others += features * _PER_FEATURE + weights * _PER_WEIGHT
    held = features * _BYTES_PER_FEATURE + voxels * classes * _BYTES_PER_SCORE
    # A product is two operations, and the backward pass takes twice the forward one's.
    gib = (held + weights * _BYTES_PER_WEIGHT) / 2**30
    return Cost(6.0 * products + others, voxels, weights, gib)
