"""Training patches per second beside MONAI and TorchIO, and the share of a step spent on data.

A patch is 128 x 128 x 16 with its labels, from a scan of 512 x 512 x 24 that is in memory. Each
library rotates it in plane, scales it and flips it. The peers crop first, which is their fastest
order. TorchIO is no dependency of segnet: `pip install torchio`.

The step is that of the task's default plan. Its patches are drawn in turn and not ahead, so that
none of their cost is hidden. All is CPU time on one thread.
"""

import argparse
import importlib.metadata
import importlib.util
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import monai
import numpy as np
import SimpleITK as sitk
import torch

from benchmarks import arguments, runs
from benchmarks.measuring import print_header, print_row, seconds_of
from segnet.labels.scheme import LabelScheme
from segnet.runtime.devices import choose_device
from segnet.stored.plan import PatchPlan
from segnet.transforms.loader import PatchLoader
from segnet.transforms.preprocess import PreprocessedCase, class_points
from segnet.transforms.spatial import NO_AUGMENTATION
from segnet.volumes.geometry import Geometry
from segnet.volumes.volume import Image, LabelMap

SMOKE = {"steps": 1, "patches": 1, "time": "10s"}
_PATCH, _DEGREES, _SCALES, _WARM_UP = (128, 128, 16), 17, (0.8, 1.25), 3

Draw = Callable[[int], object]  # It is given a count.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_cases(parser)
    parser.add_argument("--time", default="5m", help="budget to plan for (default: %(default)s)")
    parser.add_argument("--steps", type=int, default=20, help="how many are timed")
    parser.add_argument("--patches", type=int, default=100, help="likewise, with each library")


def run(options: argparse.Namespace, scratch: Path) -> None:
    cases = arguments.cases_of(options, scratch)
    config = runs.write_fold_config(scratch / "run", cases, 0, options.time)
    with runs.before_first_step(config, ["device=cpu"]) as setup:
        runs.print_share_of_data(setup, options.steps)

    grid = Geometry((512, 512, 24), (0.4, 0.4, 3.3))
    image = Image(np.random.default_rng(0).standard_normal((1, *grid.shape), np.float32), grid)
    labels = LabelMap(np.zeros(grid.shape, np.uint8), grid)
    labels.array[6:18, 190:320, 190:320] = 1
    print_header("Library", "Patches per second")
    with _fastest_on_one_thread():
        print_row("segnet", _rate(_with_segnet(image, labels), options.patches))
        for name, maker in (("MONAI", _with_monai), ("TorchIO", _with_torchio)):
            if importlib.util.find_spec(name.lower()):
                version = importlib.metadata.version(name)
                print_row(f"{name} {version}", _rate(maker(image, labels), options.patches))
            else:
                print_row(name, "not installed")


@contextmanager
def _fastest_on_one_thread() -> Iterator[None]:
    threads = sitk.ProcessObject.GetGlobalDefaultNumberOfThreads()
    torch.set_num_threads(1)
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)  # TorchIO resamples with it.
    monai.data.set_track_meta(False)  # Plain tensors are faster.
    try:
        yield
    finally:
        monai.data.set_track_meta(True)
        sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(threads)


def _rate(draw: Draw, patches: int) -> str:
    def draw_all(numbers: range) -> None:
        for number in numbers:
            draw(number)

    draw_all(range(_WARM_UP))
    seconds = seconds_of(lambda: draw_all(range(_WARM_UP, _WARM_UP + patches)), time.process_time)
    return f"{patches / seconds:.1f}"


def _with_segnet(image: Image, labels: LabelMap) -> Draw:
    points = class_points(labels, LabelScheme({"background": (0,), "gland": (1,)}), image.geometry)
    moves = {"rotation": {"z": (-_DEGREES, _DEGREES)}, "scaling": dict.fromkeys("xy", _SCALES)}
    loader = PatchLoader(
        [PreprocessedCase("scan", image, labels, points)],
        PatchPlan(voxels=_PATCH, batch_size=1, sampling="foreground"),
        NO_AUGMENTATION.model_copy(update=moves | {"flip": ("x",), "probability": 1}),
        seed=0,
        device=choose_device("cpu", threads=1),
    )
    return loader.draw


def _with_monai(image: Image, labels: LabelMap) -> Draw:
    pair = {"image": torch.from_numpy(image.array), "label": torch.from_numpy(labels.array[None])}
    keys, scales = list(pair), tuple(scale - 1 for scale in _SCALES)
    crop = monai.transforms.RandSpatialCropd(keys, _PATCH[::-1])
    affine = monai.transforms.RandAffined(
        keys,
        prob=1,
        spatial_size=_PATCH[::-1],
        rotate_range=(np.radians(_DEGREES), 0, 0),
        scale_range=(0, scales, scales),
        mode=("bilinear", "nearest"),
        padding_mode="zeros",
        cache_grid=True,
    )
    flip = monai.transforms.RandFlipd(keys, prob=0.5, spatial_axis=2)
    return lambda _: flip(affine(crop(pair)))


def _with_torchio(image: Image, labels: LabelMap) -> Draw:
    torchio = importlib.import_module("torchio")
    grid = np.diag([*image.geometry.spacing_mm, 1])
    subject = torchio.Subject(
        image=torchio.ScalarImage(tensor=image.array[0].T[None], affine=grid),
        label=torchio.LabelMap(tensor=labels.array.T[None], affine=grid),
    )
    crops = torchio.UniformSampler(_PATCH)(subject)
    affine = torchio.RandomAffine(
        (*_SCALES, *_SCALES, 1, 1), (0, 0, _DEGREES), default_pad_value=0, copy=False
    )
    flip = torchio.RandomFlip(copy=False)
    return lambda _: flip(affine(next(crops)))
