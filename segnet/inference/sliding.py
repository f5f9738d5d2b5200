"""Probabilities for a whole image, from overlapping windows."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from torch.nn import functional

from segnet.config.plan import Triple
from segnet.config.values import AXES, Axis
from segnet.devices import Device
from segnet.model.networks import Scorer
from segnet.volumes.geometry import as_triple

_BATCH_VOXELS, _BATCH_VOXELS_ON_CUDA = 2**18, 2**20
_LARGE_VOXELS = 2**21  # Such a window goes alone, to spare memory.
_SHARE_OF_FREE_MEMORY = 0.25  # For the scan and its sums; the network needs the rest.


def window_starts(size: int, window: int, overlap: float) -> list[int]:
    """Evenly spread, from one end to the other, and overlapping by at least that fraction."""
    steps = math.ceil((size - window) / max(math.floor(window * (1 - overlap)), 1))
    return [round(start) for start in np.linspace(0, size - window, steps + 1)]


def probabilities(
    image: Tensor,
    scorer: Scorer,
    window: Triple,
    overlap: float,
    mirror: Sequence[Axis] = (),
    rim: ArrayLike = 0,
) -> Tensor:
    """From (channels, z, y, x) to (classes, z, y, x), both in the host's memory.

    The `rim`, in voxels before and after each of x, y and z, is context and is not returned.
    """
    shape = window[::-1]
    scored = scorer.output_shape(shape)
    image, covered, kept = _framed(image, shape, scored, np.broadcast_to(rim, (3, 2))[::-1])
    starts = (window_starts(*sides, overlap) for sides in zip(covered, scored, strict=True))
    corners = list(itertools.product(*starts))
    image = image.to(_where_to_sum(image, scorer.classes, scorer.device))
    weight = _gaussian(scored).to(image.device)
    total = image.new_zeros(scorer.classes, *covered)
    voxels = _BATCH_VOXELS_ON_CUDA if scorer.device.is_cuda else _BATCH_VOXELS
    batch = max(voxels // math.prod(shape), 1 if math.prod(shape) > _LARGE_VOXELS else 2)
    batches = max(len(corners) // batch, 1)
    for number in range(batches):
        own = corners[number::batches]
        windows = torch.stack([_box(image, corner, shape) for corner in own])
        found = _window_probabilities(windows, scorer, mirror).to(total.device)
        for corner, one in zip(own, found, strict=True):
            _box(total, corner, scored).addcmul_(one, weight)
    total = total[:, *kept]
    # Each window's probabilities add up to 1, so the sum over classes is the sum of weights.
    return total.div_(total.sum(dim=0)).contiguous().cpu()


def _framed(
    image: Tensor, shape: Triple, scored: Triple, rim: NDArray[np.int_]
) -> tuple[Tensor, Triple, list[slice]]:
    """The image, cut or filled up to all that windows see; the size that their scores cover; and
    the scan's place in that."""
    sizes = np.array(image.shape[1:]) - rim.sum(axis=1)
    # Windows reach a little into the rim, so that the scan's edge is not theirs too.
    margins = np.minimum(rim.min(axis=1), np.array(scored) // 8)
    covered = np.where(sizes <= scored, scored, sizes + 2 * margins)
    spare, unscored = covered - sizes, np.subtract(shape, scored)
    before = spare // 2 + unscored // 2
    added = np.stack([before, spare + unscored - before], axis=1) - rim
    kept = list(map(slice, (spare // 2).tolist(), (spare // 2 + sizes).tolist()))
    return functional.pad(image, added[::-1].ravel().tolist()), as_triple(covered), kept


def _box(values: Tensor, corner: Sequence[int], shape: Triple) -> Tensor:
    return values[:, *(slice(start, start + n) for start, n in zip(corner, shape, strict=True))]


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
    # On a CPU, torch convolves one small window several times slower than two.
    if count == 1 and windows.is_cpu and windows[0, 0].numel() <= _LARGE_VOXELS:
        windows = torch.cat([windows, windows])
    dimensions = [-1 - AXES.index(axis) for axis in mirror]
    flips = [f for n in range(len(mirror) + 1) for f in itertools.combinations(dimensions, n)]
    views = [scorer(windows.flip(flip)).softmax(dim=1).flip(flip) for flip in flips]
    return torch.stack(views).mean(dim=0)[:count]


def _gaussian(shape: Triple) -> Tensor:
    """A network sees least at a window's edges, so they count least. Sigma is an eighth."""
    z, y, x = (torch.exp(-32 * ((torch.arange(n) + 0.5) / n - 0.5) ** 2) for n in shape)
    return z[:, None, None] * y[:, None] * x
