"""All of segnet's metrics, beside MONAI's Dice, HD95 and surface distance, on one core.

The masks are generated glands on a 512 x 512 x 24 grid, as in PROMISE12. MONAI gets its one-hot
tensors ready made.
"""

import argparse
import time
import warnings
from pathlib import Path
from statistics import median

import numpy as np
import torch
from monai import metrics
from numpy.typing import NDArray
from scipy import ndimage

from benchmarks.measuring import print_header, print_row
from segnet.config.schema import Evaluation
from segnet.evaluation.scoring import score_pair
from segnet.labels.scheme import LabelScheme
from segnet.volumes.geometry import Geometry
from segnet.volumes.volume import LabelMap

SMOKE = {"side": 64, "pairs": 1}
_FIELD_MM = 512 * 0.39
_SCHEME = LabelScheme({"background": (0,), "gland": (1,)})

Mask = NDArray[np.uint8]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--side", type=int, default=512, choices=(64, 256, 512), help="of a slice")
    parser.add_argument("--pairs", type=int, default=7, help="the median counts")


def run(options: argparse.Namespace, scratch: Path) -> None:
    side = options.side
    grid = Geometry((side, side, 24), (_FIELD_MM / side, _FIELD_MM / side, 3.3))
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", category=FutureWarning, module="monai")
    print_header("Prediction", "segnet", "MONAI", "Ratio", "Largest difference")
    for name, stray in (("One piece", 0), ("With a stray piece", 1)):
        random, results = np.random.default_rng(0), []
        for _ in range(options.pairs):
            predicted, reference = _gland(grid, random), _gland(grid, random)
            rows, columns = (slice(n * side // 512, (n + 10) * side // 512) for n in (40, 440))
            predicted[1:3, rows, columns] = stray
            results.append(_compare(predicted, reference, grid))
        own, peer, apart = zip(*results, strict=True)
        times = (f"{1000 * median(seconds):.0f} ms" for seconds in (own, peer))
        print_row(name, *times, f"{median(peer) / median(own):.1f}", f"{max(apart):.0e}")


def _gland(grid: Geometry, random: np.random.Generator) -> Mask:
    """Of about 45 ml, with a wavy surface."""
    places = np.indices(grid.shape, np.float32).T - np.array(grid.shape) / 2
    places = places * grid.spacing_mm[::-1] + random.uniform(-2, 2, 3)
    coarse = random.normal(size=(6, 16, 16))
    waves = ndimage.zoom(coarse, np.divide(grid.shape, coarse.shape), order=1)
    distance = np.linalg.norm(places / (22, 19, 26), axis=-1).T + 0.08 * waves
    return np.asarray(distance < 1, np.uint8)


def _compare(one: Mask, other: Mask, grid: Geometry) -> tuple[float, float, float]:
    """segnet's seconds, MONAI's, and the largest difference between their values."""
    tensors = [torch.from_numpy(mask[None, None]).float() for mask in (one, other)]
    how = {"include_background": True, "spacing": grid.spacing_mm[::-1]}
    began = time.perf_counter()
    ours = score_pair(LabelMap(one, grid), LabelMap(other, grid), _SCHEME, Evaluation())["gland"]
    between = time.perf_counter()
    theirs = {
        "dice": metrics.compute_dice(*tensors),
        "hd95_mm": metrics.compute_hausdorff_distance(*tensors, percentile=95, **how),
        "assd_mm": metrics.compute_average_surface_distance(*tensors, symmetric=True, **how),
    }
    ended = time.perf_counter()
    apart = max(abs(ours.values[name] - value.item()) for name, value in theirs.items())
    return between - began, ended - between, apart
