"""Every released format keeps opening. `scripts/make-fixtures` makes that of the present one."""

import json
import shutil
from pathlib import Path

import pytest
import SimpleITK as sitk

import segnet
from segnet.stored.format import FORMAT
from tests.scans import assert_same_grid, dice, voxels


@pytest.fixture(params=range(1, FORMAT + 1))
def old_run(request, tmp_path):
    source = Path(__file__).parent / f"fixtures/format-{request.param}"
    shutil.copytree(source, tmp_path, dirs_exist_ok=True)


def assert_gives_its_masks():
    model = segnet.Model.load("run", ["device=cpu"])
    for name in ("Case00.nii.gz", "Case01.nii.gz", "Case02.nii.gz"):
        mask, kept = model.predict(f"scans/{name}"), sitk.ReadImage(f"masks/{name}")
        assert_same_grid(mask, kept)
        assert voxels(kept).max() == 850
        assert (voxels(mask) != voxels(kept)).sum() <= 2  # Another processor may tip a tie.


def test_an_old_model_gives_its_masks(old_run):
    shutil.rmtree("run/checkpoints")
    assert_gives_its_masks()


def test_an_old_checkpoint_gives_its_model_and_trains_on(old_run, cli):
    weights = Path("run/weights.safetensors").read_bytes()
    for name in ("model.json", "weights.safetensors"):
        Path("run", name).unlink()
    assert "This run is finished" in cli("train", "-c", "config.yaml").stdout
    assert Path("run/weights.safetensors").read_bytes() == weights
    assert_gives_its_masks()
    result = cli("train", "-c", "config.yaml", "--set", "training.steps=155")
    assert "Resuming from step 150" in result.stdout
    assert json.loads(Path("run/model.json").read_text("utf-8"))["steps"] == 155
    mask = segnet.Model.load("run", ["device=cpu"]).predict("scans/Case02.nii.gz")
    assert dice(mask, "masks/Case02.nii.gz") > 0.9
