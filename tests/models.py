"""Models with weights by hand or by chance, and the plain way to run them."""

import itertools
import math
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from segnet.inference.limits import USUAL_LIMITS
from segnet.inference.predictor import Ensemble, Predictor
from segnet.inference.sliding_window import Member, probability_slabs
from segnet.inference.tiling import Tiling
from segnet.inference.windows import overlap_of
from segnet.stored.run import ModelCard
from segnet.transforms.preprocess import preprocess
from segnet.volumes.orientation import oriented, oriented_like
from segnet.volumes.volume import Image
from tests.plans import CPU, plan_of

AS_IT_IS = "data.normalisation={whiten: false}"


class Counting(nn.Module):
    def __init__(self, logits):
        super().__init__()
        self.logits, self.windows = logits, 0

    def forward(self, image):
        self.windows += len(image)
        return self.logits(image)


def random_network(classes=2, seed=0, channels=1):
    """It has no symmetry, so a window that is turned or flipped shows."""
    torch.manual_seed(seed)
    return nn.Conv3d(channels, classes, 3, padding=1).requires_grad_(False)


def ensemble_of(network, *settings, classes=2, limits=USUAL_LIMITS, allow_unlike=False, **changes):
    if isinstance(classes, int):
        classes = {"background": (0,)} | {str(n): (n,) for n in range(1, classes)}
    plan = plan_of(*settings, single_pieces=()).model.model_copy(
        update={"classes": classes} | changes
    )
    card = ModelCard(model=plan, training_checksums=(), steps=0, record={})
    return Ensemble([Predictor(card, network, CPU, allow_unlike)], limits=limits)


def predicted(ensemble, scan):
    """The mask's array, and the probabilities as (classes, z, y, x)."""
    found = ensemble.run(ensemble.preprocess(scan), Path.cwd())
    slices = np.stack(list(found.probabilities.slices(scan.geometry)))
    return found.mask.array, slices.reshape(-1, *scan.geometry.shape)


def probabilities(image, model, window, overlap, mirror=()):
    tiling = Tiling.of(image, window[::-1], window[::-1], overlap)
    return torch.cat(list(probability_slabs(tiling, [Member(model, mirror)])), dim=1).cpu()


def plain_probabilities(ensemble, scan):
    """Every window, all sums at once, and one resampling."""
    how, shape = ensemble.plan.preprocessing, ensemble.plan.window_voxels[::-1]
    image = torch.from_numpy(preprocess(scan, how).array)
    sizes = image.shape[1:]
    spare = [max(side - size, 0) for side, size in zip(shape, sizes, strict=True)]
    image = functional.pad(image, [end for n in spare[::-1] for end in (n // 2, n - n // 2)])
    starts, bells = [], []
    for size, side in zip(image.shape[1:], shape, strict=True):
        steps = math.ceil((size - side) / max(int(side * (1 - overlap_of(ensemble.plan))), 1))
        starts.append([round(start) for start in np.linspace(0, size - side, steps + 1)])
        bells.append(np.exp(-0.5 * ((np.arange(side) - (side - 1) / 2) / (side / 8)) ** 2))
    weight = torch.from_numpy(np.einsum("z,y,x->zyx", *bells))
    total = torch.zeros(len(ensemble.scheme), *image.shape[1:], dtype=torch.float64)
    for corner in itertools.product(*starts):
        box = (..., *(slice(first, first + n) for first, n in zip(corner, shape, strict=True)))
        total[box] += weight * ensemble.predictors[0].model(image[box][None])[0].softmax(0)
    total = total[:, *(slice(n // 2, n // 2 + s) for n, s in zip(spare, sizes, strict=True))]
    grid = oriented(scan, how.orientation).geometry
    whole = filtered((total / total.sum(0)).log(), grid.shape, spline).softmax(0)
    return oriented_like(Image(whole.float().numpy(), grid), scan.geometry).array


def tent(d):
    return np.maximum(1 - d, 0)


def spline(d):
    inner, outer = 1.5 * d**3 - 2.5 * d**2 + 1, -0.5 * d**3 + 2.5 * d**2 - 4 * d + 2
    return np.select([d < 1, d < 2], [inner, outer])


def filtered(values, shape, kernel):
    for dimension, (before, after) in enumerate(zip(values.shape[1:], shape, strict=True), start=1):
        distances = (np.arange(after)[:, None] + 0.5) * before / after - (np.arange(before) + 0.5)
        weights = kernel(np.abs(distances) / max(before / after, 1))
        weights = torch.from_numpy(weights / weights.sum(axis=1, keepdims=True)).to(values.dtype)
        values = torch.tensordot(weights, values, ([1], [dimension])).movedim(0, dimension)
    return values
