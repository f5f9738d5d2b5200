import csv
import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import segnet
from segnet.model.model_dir import SavedModel
from segnet.model.networks import build_network, stride_product
from segnet.stored.run import ModelCard
from segnet.training.finetune import load_pretrained
from tests.plans import plan_of
from tests.scans import write_project


def weights(folder):
    return safetensors.torch.load_file(Path(folder) / "weights.safetensors")


def card(folder):
    return json.loads((Path(folder) / "model.json").read_text())


def taken_over(old, new, *settings):
    old, new = (plan_of(*settings, **data).model for data in (old, new))
    before, network = build_network(old).state_dict(), build_network(new)
    fresh = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    source = ModelCard(model=old, training_checksums=(), steps=7, record={})
    load_pretrained(network, new, SavedModel(source, before), None)
    return before, fresh, network.state_dict()


def classes(*names):
    return {"classes": {name: (n,) for n, name in enumerate(("background", *names))}}


def test_classes_and_channels_are_matched_by_name(caplog):
    caplog.set_level("INFO")
    old = classes("liver", "spleen") | {"channels": {"t1": 1, "t2": 1}}
    new = classes("spleen", "tumour") | {"channels": {"t2": 1, "adc": 1, "t1": 1}}
    before, fresh, after = taken_over(old, new)
    for name in ("head.weight", "head.bias"):
        assert torch.equal(after[name][:2], before[name][[0, 2]])
        assert torch.equal(after[name][2], fresh[name][2])
    stem = "stem.0.weight"
    assert torch.equal(after[stem][:, [2, 0]], before[stem])
    assert torch.equal(after[stem][:, 1], fresh[stem][:, 1])
    assert torch.equal(after["down.0.0.0.weight"], before["down.0.0.0.weight"])
    assert "classes, which start anew: tumour" in caplog.text
    assert "channels, which start anew: adc" in caplog.text
    assert "layers" not in caplog.text


def test_as_many_channels_of_other_names_are_matched_in_order():
    before, _, after = taken_over({"channels": {"t2": 1}}, {"channels": {"image": 1}})
    assert all(torch.equal(after[name], before[name]) for name in before)


@pytest.mark.parametrize(
    "network", ["monai_unet", "monai_segresnet", "niftynet_highres3dnet_small"]
)
def test_other_networks_take_other_classes(network):
    before, _, after = taken_over(classes("a"), classes("b", "a"), f"network.name={network}")
    alike = [name for name in before if before[name].shape == after[name].shape]
    assert len(before) / 2 < len(alike) < len(before)
    assert all(torch.equal(after[name], before[name]) for name in alike)


def test_a_run_starts_from_the_model_keeps_frozen_layers_and_remembers_its_scans(
    cli, trained, tmp_path
):
    first, config = trained.parent / "run", write_project(tmp_path, steps=3, value=850)
    known = json.loads((first / "split.json").read_text())["training"][0]
    settings = [f"training.init_from={first}", "training.freeze=[stem, 'down.*']"]
    settings += [f"data.validation=[{known}]"]
    result = cli("train", "-c", config, *(f"--set={setting}" for setting in settings))
    assert result.exit_code == 0, result.output
    assert f"count as training cases: {known}" in result.stderr
    before, after = weights(first), weights("run")
    for name in before:
        assert torch.equal(before[name], after[name]) == name.startswith(("stem", "down")), name
    assert (after["head.weight"] - before["head.weight"]).abs().max() < 0.01
    assert card("run")["model"]["preparation"] == card(first)["model"]["preparation"]
    assert len(card("run")["training_checksums"]) == 5
    segnet.infer(config, overrides=settings)
    segnet.evaluate(config, overrides=settings)
    with Path("run/evaluation/validation/cases.csv").open(encoding="utf-8-sig") as table:
        assert {row["set"] for row in csv.DictReader(table)} == {"training"}


def test_resuming_needs_the_first_model_no_longer(trained, project):
    segnet.export(trained.parent / "run", "first.zip")
    settings = ["training.init_from=first.zip", "training.freeze=stem"]
    segnet.train(project, overrides=settings)
    Path("first.zip").unlink()
    segnet.train(project, overrides=[*settings, "training.steps=6"])
    assert card("run")["steps"] == 6
    for name in ("stem.0.weight", "stem.1.running_mean"):
        assert torch.equal(weights("run")[name], weights(trained.parent / "run")[name])


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("training.freeze=encoder", "choose among stem, stem.0"),
        ("training.freeze='*'", "leaves nothing to train"),
        ("network.name=monai_unet", "set network.name: unet"),
        ("data.orientation=RAS", "set data.orientation: LPS"),
        ("training.init_from=nowhere", "nowhere holds no finished model"),
    ],
)
def test_mistakes_show_before_training(refusal, trained, setting, said):
    assert said in refusal(f"training.init_from={trained.parent / 'run'}", setting)


def test_random_layers_are_not_frozen(refusal):
    assert "needs training.init_from" in refusal("training.freeze=stem")


def test_a_spacing_that_does_not_suit_the_new_scans_is_not_taken_over():
    first = plan_of("data.spacing_mm=[1.5, 1.5, 3]", "training.window_voxels=[8, 8, 8]").model
    near, far = (
        plan_of(first=first, spacing_mm=(mm, mm, mm), thinnest_mm=(1, 1, 1)) for mm in (2, 9)
    )
    assert (near.model.preprocessing.spacing_mm, near.warnings) == ((1.5, 1.5, 3), ())
    finer = plan_of(first=first, spacing_mm=(1, 1, 3), thinnest_mm=(1, 1, 1))
    assert (finer.model.preprocessing.spacing_mm, finer.warnings) == ((1, 1, 3), ())
    assert far.model.preprocessing.spacing_mm == (9, 9, 9)
    assert "less of what it has learnt" in far.warnings[0]
    assert far.model.network == first.network


THICK = {
    "cases": 10,
    "spacing_mm": (1, 1, 5),
    "extent_mm": (200, 200, 120),
    "foreground_mm": (50, 50, 65),
    "thinnest_mm": (9, 9, 9),
}


def test_a_patch_from_thick_slices_is_planned_anew_for_thin_ones():
    first, thin = plan_of("training.steps=9", **THICK).model, THICK | {"spacing_mm": (1, 1, 1)}
    assert first.window_voxels[2] <= 16
    for given in ([], ["data.spacing_mm=[1.5, 1.5, 1]"]):
        fresh, tuned = (
            plan_of("training.steps=9", *given, first=own, **thin).model for own in (None, first)
        )
        assert tuned.network == first.network
        assert tuned.preprocessing.spacing_mm == fresh.preprocessing.spacing_mm
        np.testing.assert_allclose(tuned.window_voxels, fresh.window_voxels, atol=8)
        assert not np.mod(tuned.window_voxels, stride_product(first.network.levels)).any()


def test_a_3d_model_stays_3d_for_cases_so_few_that_a_new_one_would_be_2d():
    first, few = plan_of("training.time=5m", **THICK).model, THICK | {"cases": 2}
    assert plan_of("training.time=5m", **few).model.window_voxels[2] == 1
    assert plan_of("training.time=5m", first=first, **few).model.window_voxels[2] > 8


def test_a_patch_stays_while_it_fits_and_a_flat_one_stays_flat():
    first = plan_of("training.time=20m", **THICK).model
    assert (
        plan_of("training.time=1m", first=first, **THICK).model.window_voxels == first.window_voxels
    )
    short = THICK | {"extent_mm": (200, 200, 25), "foreground_mm": (50, 50, 20)}
    assert plan_of(first=first, **short).model.window_voxels[2] < first.window_voxels[2]
    flat = plan_of("training.window_voxels=[16, 16, 1]", **THICK).model
    x, y, z = plan_of(first=flat, **THICK).model.window_voxels
    assert min(x, y) > 16 and z == 1
