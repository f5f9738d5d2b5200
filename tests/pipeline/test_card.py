"""What a model tells of itself, and what it gives a program."""

import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

import segnet
from tests.hooked import HOOKED, write_model
from tests.scans import assert_same_grid, dice, make_case, voxels

ABOUT = """\
card:
  purpose: |
    Bright ellipsoids,
    for tests
  authors: ["Lovelace, Ada", Zoë]
"""


def test_the_card_goes_into_the_zip_with_the_scores_of_these_very_weights(project, caplog):
    settings = [HOOKED, "data.validation=[Case00, Case03]"]
    segnet.train(project, overrides=settings)
    assert "Purpose: not stated" in (first := segnet.check(model="run"))
    assert "Held-out Dice: none is recorded" in first
    project.write_text(project.read_text() + ABOUT, "utf-8")
    segnet.train(project, overrides=settings)  # A finished run takes it up.
    masks = segnet.infer(project, overrides=[*settings, "inference.mirror=true"])
    scores = [dice(mask, f"scans/{name}_segmentation.mhd") for name, mask in masks.items()]
    segnet.export("run", "model.zip", overrides=["card.licence=CC BY 4.0"])
    text = segnet.check(model="model.zip")
    assert text.startswith(
        "Purpose: Bright ellipsoids, for tests\nAuthors: Lovelace, Ada; Zoë\nLicence: CC BY 4.0\n"
        "Trained: 4 steps on 3 scans of 3 patients\n"
        "Held-out Dice, on 2 validation cases of 2 patients:\n"
        f"  1: {np.mean(scores):.3f} (SD {np.std(scores, ddof=1):.3f})\n"
        "  Those masks had other settings of inference: {mirror: true}\n"
        "Modality: MR, or another scan with no fixed scale\n"
        "Spacing of the training scans: 1 x 1.2 x 2.5 mm\n"
        "Their field of view: 22 x 22 x 25 mm\n"
    )
    with zipfile.ZipFile("model.zip") as packed:
        assert packed.read("card.txt").decode() == text + "\n"
        assert not any(b"Case0" in packed.read(name) for name in packed.namelist())
    assert str(segnet.Model.load("model.zip", [HOOKED]).card) == text

    segnet.train(project, overrides=[*settings, "training.steps=6"])
    assert "none is recorded" in segnet.check(model="run")
    shutil.rmtree("run/predictions")
    segnet.evaluate(project, overrides=settings)
    assert "Held-out Dice, on 2 validation cases" in segnet.check(model="run")
    Path("run/held-out.json").write_text("mine")
    segnet.infer(project, overrides=settings)
    assert Path("run/held-out.json").read_text() == "mine" and "not segnet's" in caplog.text


def test_a_model_of_the_first_release_gives_what_it_can():
    model = segnet.Model.load(Path(__file__).parents[1] / "fixtures/format-1/run")
    (member,) = model.card.members
    assert model.classes == {"background": 0, "Drüse": 850}
    assert (member.steps, member.scans, member.patients, model.card.licence) == (150, 2, None, None)
    assert model.card.spacing_mm == ((1, 1), (1.2, 1.2), (2.5, 2.5))
    assert "Trained: 150 steps on 2 scans\n" in str(model.card)


def test_probabilities_lie_on_the_scans_grid_and_decide_the_mask():
    model, scan = segnet.Model.load(write_model("m"), [HOOKED]), make_case(0)[0]
    scan = sitk.PermuteAxes(sitk.Flip(scan, (True, False, False)), (2, 0, 1))
    found = model.segment(scan, probabilities=True)
    assert (
        list(found.probabilities) == list(model.classes)
        and model.segment(scan).probabilities is None
    )
    background, inside = found.probabilities.values()
    assert_same_grid(inside, scan)
    np.testing.assert_allclose(voxels(background) + voxels(inside), 1, atol=1e-5)
    assert dice(inside > 0.5, found.mask) > 0.99 and 0.8 < found.confidence["1"] <= 1
    assert [path.name for path in Path().iterdir()] == ["m"]


def test_a_batch_gives_what_succeeded_beside_what_failed():
    Path("in").mkdir()
    sitk.WriteImage(make_case(0)[0], "in/good.mha")
    shutil.copy(write_model("m") / "model.json", "in/bad.nii.gz")
    call = {"model": "m", "inputs": "in", "output": "out", "overrides": [HOOKED]}
    with pytest.warns(segnet.ScanWarning, match="bad failed"):
        masks = segnet.infer(**call, keep_going=True)
    assert masks == {"good": Path.cwd() / "out/good.mha"} == pickle.loads(pickle.dumps(masks))
    assert list(masks.failed) == ["bad"] and "bad.nii.gz" in masks.failed["bad"].what
    assert list(masks.confidence["good"]) == ["1"]
