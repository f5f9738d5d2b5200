"""Generated cases as files, and the plan that they get."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from tests.plans import setup_of
from tests.scans import on_grid

SHAPE = (12, 30, 40)
BOX = np.s_[3:9, 10:20, 15:25]


def drawn(*boxes):
    labels = np.zeros(SHAPE, np.uint8)
    for value, box in enumerate(boxes, start=1):
        labels[box] = value
    return labels


def planned(cases, *settings):
    """The plan and the preprocessed cases, for pairs of arrays."""
    for number, arrays in enumerate(cases):
        for array, end in zip(arrays, ("", "_gt"), strict=True):
            sitk.WriteImage(on_grid(array, direction=np.eye(3).ravel()), f"{number}{end}.mha")
    data = "{images: '{case}.mha', labels: '{case}_gt.mha', validation: 0}"
    Path("config.yaml").write_text(f"model_dir: run\ndata: {data}\ntraining: {{time: 10m}}\n")
    setup = setup_of("config.yaml", *settings)
    return setup.run.plan, setup.loader.cases


def noisy(values, seed=0, deviation=5):
    return (values + np.random.default_rng(seed).normal(0, deviation, values.shape)).astype("f4")


def in_body(labels, values, outside):
    scan = noisy(np.array(values)[labels])
    scan[:, :, :8] = scan[:, :, -8:] = outside
    return scan
