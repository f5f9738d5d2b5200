"""Probabilities for a whole image, from overlapping windows."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from segnet.config.plan import Triple
from segnet.config.values import AXES, Axis
from segnet.model.networks import Scorer

_BATCH_VOXELS = 2**18


def window_starts(size: int, window: int, overlap: float) -> list[int]:
    """Evenly spread, from one end to the other, and overlapping by at least that fraction."""
    steps = math.ceil((size - window) / max(math.floor(window * (1 - overlap)), 1))
    return [round(start) for start in np.linspace(0, size - window, steps + 1)]


def probabilities(
    image: Tensor, scorer: Scorer, window: Triple, overlap: float, mirror: Sequence[Axis] = ()
) -> Tensor:
    """From (channels, z, y, x) to (classes, z, y, x), both in the host's memory."""
    shape = window[::-1]
    lacking = [max(side - size, 0) for side, size in zip(shape, image.shape[1:], strict=True)]
    kept = [slice(n // 2, n // 2 + size) for n, size in zip(lacking, image.shape[1:], strict=True)]
    image = functional.pad(image, [end for n in lacking[::-1] for end in (n // 2, n - n // 2)])
    spans = [
        [slice(start, start + side) for start in window_starts(size, side, overlap)]
        for side, size in zip(shape, image.shape[1:], strict=True)
    ]
    boxes = [(slice(None), *box) for box in itertools.product(*spans)]
    weight = _gaussian(shape)
    total = torch.zeros(scorer.classes, *image.shape[1:])
    batches = max(len(boxes) // max(_BATCH_VOXELS // math.prod(shape), 2), 1)
    for number in range(batches):
        own = boxes[number::batches]
        windows = torch.stack([image[box] for box in own])
        for box, found in zip(own, _window_probabilities(windows, scorer, mirror), strict=True):
            total[box].addcmul_(found, weight)
    total = total[:, *kept]
    # Each window's probabilities add up to 1, so the sum over classes is the sum of weights.
    return total / total.sum(dim=0)


def _window_probabilities(windows: Tensor, scorer: Scorer, mirror: Sequence[Axis]) -> Tensor:
    count = len(windows)
    windows = scorer.device.send(windows)
    if count == 1 and windows.is_cpu:  # torch convolves one window several times slower than two.
        windows = torch.cat([windows, windows])
    dimensions = [-1 - AXES.index(axis) for axis in mirror]
    flips = [f for n in range(len(mirror) + 1) for f in itertools.combinations(dimensions, n)]
    views = [scorer(windows.flip(flip)).softmax(dim=1).flip(flip) for flip in flips]
    return torch.stack(views).mean(dim=0)[:count].cpu()


def _gaussian(shape: Triple) -> Tensor:
    """A network sees least at a window's edges, so they count least. Sigma is an eighth."""
    z, y, x = (torch.exp(-32 * ((torch.arange(n) + 0.5) / n - 0.5) ** 2) for n in shape)
    return z[:, None, None] * y[:, None] * x
