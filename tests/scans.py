"""Tiny generated scans. They are oblique, anisotropic and not cubic, since cubes hide mistakes."""

import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from segnet.volumes.geometry import Geometry

SIZE = (22, 18, 10)
SPACING = (1.0, 1.2, 2.5)
ORIGIN = (-31.5, 12.25, 104.0)
TILT = tuple(Rotation.from_euler("xyz", (11, -6, 17), degrees=True).as_matrix().ravel().tolist())
GRID = Geometry(SIZE, SPACING, ORIGIN, TILT)


def on_grid(array, spacing=SPACING, origin=ORIGIN, direction=TILT):
    image = sitk.GetImageFromArray(array)
    image.SetSpacing(spacing)
    image.SetOrigin(origin)
    image.SetDirection(direction)
    return image


def make_case(seed, value=1):
    """A bright ellipsoid in noise, and its label map."""
    random = np.random.default_rng(seed)
    z, y, x = np.indices(SIZE[::-1])
    cz, cy, cx = np.array([4.5, 8.5, 10.5]) + random.uniform(-1, 1, 3) * (1, 2, 2)
    inside = ((x - cx) / 6) ** 2 + ((y - cy) / 4.5) ** 2 + ((z - cz) / 2.6) ** 2 < 1
    scan = 100 + 200 * inside + random.normal(0, 20, inside.shape)
    return on_grid(scan.astype(np.int16)), on_grid((inside * value).astype(np.int16))


def write_cases(folder, count=5, suffix=".mhd", value=1, first=0):
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(first, first + count):
        scan, labels = make_case(number, value)
        sitk.WriteImage(scan, folder / f"Case{number:02}{suffix}")
        sitk.WriteImage(labels, folder / f"Case{number:02}_segmentation{suffix}")


def write_project(folder, steps=4, more="", value=1):
    """Five cases and their config. `more` continues the data section."""
    write_cases(folder / "scans", value=value)
    config = folder / "config.yaml"
    config.write_text(
        f"model_dir: run\ndevice: cpu\nthreads: 1\ntraining:\n  steps: {steps}\n"
        "data:\n  images: scans/{case}.mhd\n  labels: scans/{case}_segmentation.mhd\n" + more
    )
    return config


def voxels(image):
    return sitk.GetArrayFromImage(image if isinstance(image, sitk.Image) else sitk.ReadImage(image))


def edit_voxels(path, where, value):
    image = sitk.ReadImage(path)
    array = voxels(image)
    array[where] = value
    edited = sitk.GetImageFromArray(array)
    edited.CopyInformation(image)
    sitk.WriteImage(edited, path)


def assert_same_grid(one, other):
    assert one.GetSize() == other.GetSize()
    for part in ("GetSpacing", "GetOrigin", "GetDirection"):
        np.testing.assert_allclose(getattr(one, part)(), getattr(other, part)(), atol=1e-4)


def dice(one, other):
    one, other = voxels(one) > 0, voxels(other) > 0
    return 2 * (one & other).sum() / (one.sum() + other.sum())
