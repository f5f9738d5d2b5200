"""Padding, shrinking networks and other windows must all put each voxel back in its place."""

from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from torch import nn

import segnet
from segnet.inference.windows import window_for
from segnet.io import itk
from tests.models import AS_IT_IS, ensemble_of
from tests.scans import make_case, voxels


class Middle(nn.Module):
    """A threshold, on all of a window but its rim."""

    def output_shape(self, shape):
        return shape[0] - 2, shape[1] - 4, shape[2] - 5

    def forward(self, image):
        middle = image[:, :, 1:-1, 2:-2, 2:-3]
        return torch.cat([200 - middle, middle - 200], dim=1)


def middle_of(*settings):
    return ensemble_of(Middle(), AS_IT_IS, "data.spacing_mm=file", *settings)


@pytest.mark.parametrize(
    "setting",
    [
        "data.padding={}",
        "data.padding={voxels: [3, 0, 2], mode: maximum}",
        "data.padding={up_to_voxels: [25, 3, 15]}",
        "inference.window_voxels=[0, 40, 3]",
    ],
)
def test_every_voxel_is_predicted_in_its_place(setting):
    scan = itk.to_image(make_case(0)[0], "scan")
    scan.array[0, 0, 0, 0] = scan.array[0, -1, -1, -1] = 300
    settings = ("training.window_voxels=[12, 9, 5]", setting)
    mask = middle_of(*settings, "data.orientation=ARI").predict(scan).mask
    np.testing.assert_array_equal(mask.array, scan.array[0] > 200)


def test_padding_is_undone_after_resizing():
    scan, drawn = make_case(0)
    resized = ("training.sampling=resize", "training.window_voxels=[40, 40, 24]")
    mask = middle_of(*resized, "data.padding.voxels=[6, 1, 3]").predict(itk.to_image(scan, "")).mask
    assert (mask.array != voxels(drawn)).sum() < 0.15 * voxels(drawn).sum()


@pytest.mark.parametrize(
    ("trained", "asked", "taken"),
    [
        ([16, 16, 16], [0, 20, 3], (112, 32, 16)),
        ([16, 16, 1], [500, 16, 9], (112, 16, 1)),
    ],
)
def test_the_window_for_inference_suits_network_and_scan(trained, asked, taken):
    sides = (f"training.window_voxels={trained}", f"inference.window_voxels={asked}")
    (predictor,) = middle_of("network.name=niftynet_vnet", *sides).predictors
    assert window_for(predictor.plan, (100, 90, 80)) == taken


def test_probabilities_lie_beside_the_masks(trained):
    scan = trained.parent / "scans/Case00.mhd"
    settings = ["inference.probabilities=true", "inference.largest_component=false"]
    segnet.infer(model=trained.parent / "run", inputs=scan, output="out", overrides=settings)
    found = voxels(sitk.ReadImage(Path("out/Case00_probabilities.nii.gz")))
    np.testing.assert_array_equal(850 * found.argmax(axis=0), voxels("out/Case00.mhd"))
