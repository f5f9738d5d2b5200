"""Generated scans: ellipsoids in a noisy body."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from benchmarks.tasks import Cases, Task

MIDDLE = (0, 0, 0)


@dataclass(frozen=True)
class Organ:
    centre: tuple[float, float, float]  # This and the radii are shares of half the scan.
    radii: tuple[float, float, float]
    values: tuple[float, ...]  # In each channel.


@dataclass(frozen=True)
class Anatomy:
    size: tuple[int, int, int]
    spacing_mm: tuple[float, float, float]
    organs: tuple[Organ, ...]  # Their label values count from 1.
    tissue: tuple[float, ...] = (100,)  # The body's value in each channel.
    air: float = 5  # With 0 the background is empty, and the noise is a share of the value.
    noise: float = 15
    wander: float = 0.1  # How far the organs move from case to case.


TINY = Anatomy((24, 20, 12), (1.6, 1.6, 3.6), (Organ(MIDDLE, (0.45, 0.45, 0.6), (200,)),))


def around_patch(patch: tuple[int, ...]) -> Anatomy:
    """Two nested organs, in a scan twice as wide as a patch."""
    x, y, z = patch
    organs = Organ(MIDDLE, (0.4, 0.4, 0.4), (200,)), Organ(MIDDLE, (0.2, 0.2, 0.2), (300,))
    return Anatomy((2 * x, 2 * y, 3 * z // 2), (1, 1, 1), organs)


def write_cases(anatomy: Anatomy, count: int, folder: Path, suffix: str = ".mha") -> Cases:
    values = tuple(range(1, len(anatomy.organs) + 1))
    task = Task("Generated", 1, f"{{case}}_image{suffix}", f"{{case}}_labels{suffix}", values)
    return write_cases_as(task, anatomy, count, folder)


def write_cases_as(task: Task, anatomy: Anatomy, count: int, folder: Path) -> Cases:
    """Under the file names of a task."""
    names = [f"Case{number:02}" for number in range(count)]

    def write(number: int) -> None:
        volumes = make_case(anatomy, number)
        for volume, pattern in zip(volumes, (task.images, task.labels), strict=True):
            path = folder / pattern.format(case=names[number])
            path.parent.mkdir(parents=True, exist_ok=True)
            sitk.WriteImage(volume, path)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write, range(count)))
    return Cases(task, folder, tuple(sorted(names)))


def make_case(anatomy: Anatomy, seed: int) -> tuple[sitk.Image, sitk.Image]:
    """A scan and its label map. With one slice, they are pictures of 8 bits."""
    random, is_2d = np.random.default_rng(seed), anatomy.size[2] == 1
    shift, growth = random.uniform(-1, 1, 3) * anatomy.wander, random.uniform(0.85, 1.15, 3)
    body = _ellipsoid(anatomy.size, MIDDLE, (0.9, 0.8, 9))
    labels = np.zeros(body.shape, np.uint8)
    for value, organ in enumerate(anatomy.organs, start=1):
        labels[_ellipsoid(anatomy.size, organ.centre + shift, organ.radii * growth)] = value

    channels = []
    for values in np.array([anatomy.tissue, *(organ.values for organ in anatomy.organs)], "f4").T:
        clean = np.where(body, values[labels], np.float32(anatomy.air))
        noise = anatomy.noise * random.standard_normal(labels.shape, np.float32)
        if anatomy.air:
            channels.append(ndimage.uniform_filter1d(clean, 3) + noise)
        else:
            channels.append(clean * (1 + noise))
    scan = np.stack(channels, axis=-1) if len(channels) > 1 else channels[0]
    if is_2d:
        scan, labels = scan[0].clip(0, 255).astype(np.uint8), labels[0]

    pair = (
        sitk.GetImageFromArray(scan, isVector=len(channels) > 1),
        sitk.GetImageFromArray(labels, isVector=False),
    )
    for image in pair:
        image.SetSpacing(anatomy.spacing_mm[: image.GetDimension()])
    return pair


def _ellipsoid(size: tuple[int, ...], centre: ArrayLike, radii: ArrayLike) -> NDArray[np.bool_]:
    z, y, x = np.ix_(*((np.arange(side, dtype="f4") + 0.5) / side * 2 - 1 for side in size[::-1]))
    axes = zip((x, y, z), np.asarray(centre).tolist(), np.asarray(radii).tolist(), strict=True)
    across, along, up = (((axis - middle) / radius) ** 2 for axis, middle, radius in axes)
    inside: NDArray[np.bool_] = across + along < (1 if size[2] == 1 else 1 - up)
    return inside
