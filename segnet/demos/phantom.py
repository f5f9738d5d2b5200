"""Synthetic scans that resemble prostate MRI enough to need a network, and not a threshold."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial.transform import Rotation

from segnet.io import itk
from segnet.runtime.files import atomic_write
from segnet.volumes.geometry import Floats, Geometry, apply_map, as_floats, as_triple
from segnet.volumes.volume import LabelMap

_FIELD_MM = np.array([128, 112, 72])
_GLAND = 0.62  # Its brightness, which the look-alikes share.


def write_phantoms(folder: Path, numbers: range) -> None:
    """A number always gives the same phantom. Those that are there already are left alone."""

    def write(number: int) -> None:
        paths = [folder / f"Phantom{number:02}{end}.mhd" for end in ("", "_segmentation")]
        if all(path.exists() for path in paths):
            return
        for volume, path in zip(make_phantom(number), paths, strict=True):
            with atomic_write(path) as staged:
                sitk.WriteImage(volume, staged)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, numbers))


def make_phantom(seed: int) -> tuple[sitk.Image, sitk.Image]:
    """An int16 scan and its label map, oblique and with thick slices."""
    random = np.random.default_rng(seed)
    grid = _grid(random)
    indices = np.moveaxis(np.indices(grid.shape)[::-1], 0, -1)
    middle = apply_map(grid.affine, (np.array(grid.size) - 1) / 2)
    places = apply_map(grid.affine, indices) - middle + random.uniform(-1, 1, 3) * (12, 9, 6)

    def waves(size_mm: float) -> Floats:
        noise = random.normal(size=grid.shape)
        smooth: Floats = ndimage.gaussian_filter(noise, size_mm / np.array(grid.spacing_mm[::-1]))
        return smooth / float(smooth.std())

    def blob(
        centre: Floats | tuple[float, ...], radii: Floats | tuple[float, ...]
    ) -> NDArray[np.bool_]:
        distance: Floats = np.linalg.norm((places - centre) / radii, axis=-1)
        return distance + 0.05 * waves(8) < 1

    radii = np.array([23, 17, 19]) * random.uniform(0.8, 1.2) * random.uniform(0.9, 1.1, 3)
    tissue = 0.45 + 0.1 * waves(5)
    for side in (-1, 1):  # Hips and nodes, as bright and as grainy as the gland.
        tissue[blob((side * 54, 0, 8), (17, 19, 20))] = _GLAND
        node = random.uniform((32, -45, -25), (44, 45, 25)) * (side, 1, 1)
        tissue[blob(node, random.uniform(7, 12, 3))] = _GLAND
    tissue[blob((0, -radii[1] - 10, radii[2] + 6), (27, 18, 15))] = random.uniform(
        0.6, 1
    )  # Bladder.
    tissue[blob((0, radii[1] + 14, 0), (14, 12, 60))] = 0.1  # Rectum.
    gland = blob((0, 0, 0), radii)
    tissue[gland] = _GLAND
    tissue[gland & ~blob((0, -5, 2), 0.85 * radii)] = 0.8  # Peripheral zone.
    tissue = ndimage.gaussian_filter(tissue * (1 + 0.1 * waves(1.5)), (0.3, 0.8, 0.8))
    bias = np.exp(places / _FIELD_MM @ random.uniform(-0.8, 0.8, 3) + 0.08 * waves(25))
    noise = random.normal(0, 0.06, (2, *grid.shape))
    signal = np.hypot(tissue * bias + noise[0], noise[1]) * random.uniform(300, 1500)  # Rician.
    labels = itk.from_label_map(LabelMap(gland.astype(np.uint8), grid))
    scan = sitk.GetImageFromArray(signal.astype(np.int16))
    scan.CopyInformation(labels)
    return scan, labels


def _grid(random: np.random.Generator) -> Geometry:
    in_plane = random.uniform(1.1, 1.5)
    spacing = np.round([in_plane, in_plane, random.uniform(3.2, 4)], 2)
    tilt = Rotation.from_euler("xyz", random.uniform(-1, 1, 3) * (12, 4, 6), degrees=True)
    return Geometry(
        size=as_triple(_FIELD_MM / spacing),
        spacing_mm=as_floats(spacing),
        origin_mm=as_floats(np.round(random.uniform(-90, -40, 3), 2)),
        direction=as_floats(tilt.as_matrix()),
    )
