"""What a step of the default U-Net costs, by arithmetic alone. docs/planning.md has its errors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from segnet.config.plan import Level, Triple
from segnet.devices import Device

# Work that is no convolution, in the operations that a convolution would do in that time.
_PER_VOXEL, _PER_SCORE, _PER_WEIGHT = 12_000, 2_000, 2_400
_SHORTEST_STEP = 0.012  # Seconds. An accelerator then waits for the host's windows.
_BYTES_PER_FEATURE, _BYTES_PER_SCORE, _BYTES_PER_WEIGHT = 10, 32, 28  # Features in float32.


@dataclass(frozen=True)
class Cost:
    operations: float
    weights: int
    gib: float

    def seconds_on(self, device: Device) -> float:
        shortest = 0.0 if device.where.type == "cpu" else _SHORTEST_STEP
        return max(self.operations / device.throughput, shortest)


def cost_of(
    levels: Sequence[Level], window: Triple, batch_size: int, channels: int, classes: int
) -> Cost:
    size, above = np.array(window), channels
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
    voxels = batch_size * math.prod(window)
    others = voxels * (_PER_VOXEL + classes * _PER_SCORE) + weights * _PER_WEIGHT
    held = features * _BYTES_PER_FEATURE + voxels * classes * _BYTES_PER_SCORE
    # A product is two operations, and the backward pass takes twice the forward one's.
    return Cost(6.0 * products + others, weights, (held + weights * _BYTES_PER_WEIGHT) / 2**30)
