"""Labels are never shrunk onto a coarser grid."""

from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

import segnet
from tests.data.projects import refusal_of
from tests.exports import save, write_segmentation
from tests.plans import setup_of
from tests.scans import GRID, assert_same_grid, make_case, on_grid, voxels

THICK = GRID.resized((22, 18, 2))


@pytest.fixture
def config():
    for number in range(3):
        scan, labels = make_case(number)
        thick = on_grid(voxels(scan)[2::5], THICK.spacing_mm, THICK.origin_mm)
        for name, volume in {"t1": scan, "seg": labels, "flair": thick}.items():
            save(volume, Path(f"data/c{number}/{name}.mha"))
    Path("c.yaml").write_text(
        "model_dir: run\nthreads: 1\ntraining: {steps: 1}\ndata:\n  labels: data/{case}/seg.mha\n"
        "  images: {flair: 'data/{case}/flair.mha', t1: 'data/{case}/t1.mha'}\n"
    )
    return "c.yaml"


def test_the_channel_that_the_labels_lie_on_comes_first_and_gives_the_masks_grid(config):
    assert list(segnet.load_config(segnet.init("data")).data.images) == ["t1", "flair"]
    segnet.train(config)
    resumed = setup_of(config, "training.steps=2")
    assert not resumed.is_new and list(resumed.run.plan.model.channels) == ["t1", "flair"]
    (mask,) = segnet.infer(config).values()
    assert_same_grid(sitk.ReadImage(mask), make_case(0)[0])
    segnet.evaluate(config)


def test_channels_that_the_user_has_numbered_are_not_reordered_unasked(config):
    assert "put 't1' first" in refusal_of(config, "data.normalisation.fixed={0: [0, 300]}")


@pytest.mark.parametrize("labels", ["seg.mha", "own.seg.nrrd"])
def test_labels_that_are_finer_than_every_channel_keep_their_voxels(config, labels):
    drawn = make_case(0)[1]
    for number in range(3):
        path = Path(f"data/c{number}/own.seg.nrrd")
        write_segmentation(path, [drawn[2:20, 2:17, :]], {"gland": (0, 1)})
    settings = ["data.images=data/{case}/flair.mha", "data.labels=data/{case}/" + labels]
    found = setup_of(config, *settings, "data.validation=0").loader.cases[0].labels
    np.testing.assert_allclose(found.geometry.spacing_mm, GRID.spacing_mm)
    assert found.array.sum() == voxels(drawn).sum()
