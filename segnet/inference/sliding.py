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
from segnet.devices import Device
from segnet.model.networks import Scorer

_BATCH_VOXELS, _BATCH_VOXELS_ON_CUDA = 2**18, 2**20
_SHARE_OF_FREE_MEMORY = 0.25  # For the scan and its sums; the network needs the rest.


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
    image = image.to(_where_to_sum(image, scorer.classes, scorer.device))
    weight = _gaussian(shape).to(image.device)
    total = image.new_zeros(scorer.classes, *image.shape[1:])
    voxels = _BATCH_VOXELS_ON_CUDA if scorer.device.is_cuda else _BATCH_VOXELS
    batches = max(len(boxes) // max(voxels // math.prod(shape), 2), 1)
    for number in range(batches):
        own = boxes[number::batches]
        windows = torch.stack([image[box] for box in own])
        found = _window_probabilities(windows, scorer, mirror).to(total.device)
        for box, one in zip(own, found, strict=True):
            total[box].addcmul_(one, weight)
    total = total[:, *kept]
    # Each window's probabilities add up to 1, so the sum over classes is the sum of weights.
    return total.div_(total.sum(dim=0)).contiguous().cpu()


def _where_to_sum(image: Tensor, classes: int, device: Device) -> torch.device:
    """On a CUDA card if there is room, so that no window travels; else on the host."""
    if not device.is_cuda:
        return image.device
    needed = (len(image) + classes + 1) * image[0].nbytes
    cached = torch.cuda.memory_reserved(device.where) - torch.cuda.memory_allocated(device.where)
    free = torch.cuda.mem_get_info(device.where)[0] + cached
    return device.where if needed <= _SHARE_OF_FREE_MEMORY * free else image.device


def _window_probabilities(windows: Tensor, scorer: Scorer, mirror: Sequence[Axis]) -> Tensor:
    count = len(windows)
    windows = windows.to(scorer.device.where)
    if count == 1 and windows.is_cpu:  # torch convolves one window several times slower than two.
        windows = torch.cat([windows, windows])
    dimensions = [-1 - AXES.index(axis) for axis in mirror]
    flips = [f for n in range(len(mirror) + 1) for f in itertools.combinations(dimensions, n)]
    views = [scorer(windows.flip(flip)).softmax(dim=1).flip(flip) for flip in flips]
    return torch.stack(views).mean(dim=0)[:count]


def _gaussian(shape: Triple) -> Tensor:
    """A network sees least at a window's edges, so they count least. Sigma is an eighth."""
    z, y, x = (torch.exp(-32 * ((torch.arange(n) + 0.5) / n - 0.5) ** 2) for n in shape)
    return z[:, None, None] * y[:, None] * x
