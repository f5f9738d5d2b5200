import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import torch

import segnet
from segnet import UserError
from segnet.stored.format import FORMAT
from tests.hooked import HOOKED
from tests.scans import assert_same_grid, dice, edit_voxels, make_case, on_grid, voxels, write_cases


@pytest.fixture
def model(trained):
    return trained.parent / "run"


@pytest.fixture
def copied(trained, tmp_path):
    shutil.copytree(trained.parent, tmp_path, dirs_exist_ok=True)
    return tmp_path / "config.yaml"


@pytest.mark.parametrize("suffix", [".mhd", ".mha", ".nii", ".nii.gz", ".nrrd"])
def test_a_mask_has_the_inputs_name_format_and_grid_and_the_users_values(model, suffix):
    scan, labels = make_case(99)
    sitk.WriteImage(scan, f"new{suffix}")
    masks = segnet.infer(model=model, inputs=f"new{suffix}", output="out")
    assert masks == {"new": Path.cwd() / f"out/new{suffix}"}
    mask = sitk.ReadImage(masks["new"])
    assert_same_grid(mask, scan)
    assert set(np.unique(voxels(mask))) == {0, 850}
    assert dice(mask, labels) > 0.9


def test_one_scan_in_three_axis_orders_gets_one_mask_in_patient_space(model):
    scan = sitk.Resample(  # On another spacing than the model's, so that resampling takes part.
        make_case(99)[0],
        on_grid(np.zeros((13, 25, 29)), spacing=(0.73, 0.81, 1.8)),
    )
    stored = {"LPS": "a.mhd", "SAR": "b.nii.gz", "PIL": "c.nrrd"}
    for code, name in stored.items():
        sitk.WriteImage(sitk.DICOMOrient(scan, code), name)
    segnet.infer(model=model, inputs=list(stored.values()), output="out")
    assert voxels("out/a.mhd").any()
    for name in stored.values():
        mask = sitk.ReadImage(f"out/{name}")
        assert_same_grid(mask, sitk.ReadImage(name))
        np.testing.assert_array_equal(voxels(sitk.DICOMOrient(mask, "LPS")), voxels("out/a.mhd"))


def test_predict_takes_paths_images_and_dicts_and_leaves_no_trace(model, capfd):
    scan = make_case(99)[0]
    scan.SetMetaData("0010|0010", "A patient's name")
    sitk.WriteImage(scan, "a.mha")
    before = torch.get_rng_state(), torch.get_num_threads()
    loaded = segnet.Model.load(model, ["device=cpu"])
    masks = [loaded.predict(given) for given in (scan, "a.mha", {"image": Path("a.mha")})]
    assert all(np.array_equal(voxels(mask), voxels(masks[0])) for mask in masks)
    assert not masks[0].GetMetaDataKeys()
    assert torch.equal(before[0], torch.get_rng_state()) and before[1] == torch.get_num_threads()
    assert capfd.readouterr() == ("", "")


def test_two_files_are_a_whole_model_and_name_no_case_or_path(model):
    Path("handed_on").mkdir()
    for name in ("model.json", "weights.safetensors"):
        shutil.copy(model / name, "handed_on")
    scan, labels = make_case(99)
    assert dice(segnet.Model.load("handed_on").predict(scan), labels) > 0.9
    card = Path("handed_on/model.json").read_text()
    assert "Case0" not in card and model.parent.name not in card
    assert [json.loads(card)[key] for key in ("format", "steps", "world_size")] == [FORMAT, 60, 1]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("model.json", lambda data: data.replace(b'"format": ', b'"format": 9'), "newer segnet"),
        ("model.json", lambda data: data[:50], "model.json is damaged"),
        ("weights.safetensors", lambda data: data[:-1] + bytes([data[-1] ^ 1]), "is damaged"),
    ],
)
def test_a_damaged_or_newer_model_is_refused(copied, name, change, message):
    Path("run", name).write_bytes(change(Path("run", name).read_bytes()))
    with pytest.raises(UserError, match=message):
        segnet.Model.load("run")


def test_infer_takes_test_cases_else_validation_cases_else_all(cli, copied):
    (held_out,) = json.loads(Path("run/split.json").read_text())["validation"]
    result = cli("infer", "-c", copied)
    assert "Segmenting the validation cases (1)" in result.stdout
    score = dice(f"run/predictions/validation/{held_out}.mhd", f"scans/{held_out}_segmentation.mhd")
    assert f"Mean Dice on 1 held-out case: {score:.3f}" in result.stdout
    assert not result.stderr

    write_cases(Path("test"), count=2, first=20, suffix=".mha", value=850)
    test = "data.test={images: 'test/{case}.mha', labels: 'test/{case}_segmentation.mha'}"
    assert "Segmenting the test cases (2)" in cli("inference", "-c", copied, "--set", test).stdout
    assert sorted(f.name for f in Path("run/predictions/test").glob("C*")) == [
        "Case20.mha",
        "Case21.mha",
    ]

    result = cli("infer", "-c", copied, "--cases", "all")
    assert "Warning: the model trained on 4 of these 5 scans" in result.stderr
    assert "Mean Dice on 1 held-out case" in result.stdout


def test_a_run_without_validation_infers_all_and_scores_none(cli, project):
    cli("train", "-c", project, "--set", "data.validation=0", "--set", HOOKED)
    result = cli("infer", "-c", project, "--set", HOOKED)
    assert len(list(Path("run/predictions/all").glob("*.mhd"))) == 5
    assert "trained on 5 of these 5" in result.stderr
    assert "Dice" not in result.stdout


def test_inputs_and_corrected_masks_are_never_written_over(cli, model):
    sitk.WriteImage(make_case(99)[0], "a.mhd")
    call = ("infer", "--model", model, "a.mhd")
    for more in ((), ("--format", "nhdr")):  # The second would take a.raw.
        assert "over their inputs" in cli(*call, "-o", ".", "--overwrite", *more).stderr
    assert [cli(*call, "-o", "out").exit_code for _ in range(2)] == [0, 0]
    header = Path("out/a.mhd").read_bytes()
    edit_voxels("out/a.mhd", np.s_[0, 0, 0], 850)
    Path("out/a.mhd").write_bytes(header)
    refused = cli(*call, "-o", "out")
    assert refused.exit_code == 2
    assert "a.raw" in refused.stderr and voxels("out/a.mhd")[0, 0, 0] == 850
    assert cli(*call, "-o", "out", "--overwrite").exit_code == 0
    assert voxels("out/a.mhd")[0, 0, 0] == 0


def test_one_bad_scan_does_not_stop_the_others(cli, model):
    Path("in").mkdir()
    Path("in/a.mha").write_text("no scan")
    sitk.WriteImage(make_case(99)[0], "in/b.mha")
    result = cli("infer", "--model", model, "in", "-o", "out", "--format", "nii.gz")
    assert result.exit_code == 2
    assert "1 of 2 cases cannot be used" in result.stderr
    assert Path("out/b.nii.gz").exists()


def test_several_channels_go_by_name_not_by_order(cli, project):
    for number in range(5):
        scan = make_case(number)[0]
        sitk.WriteImage(sitk.DICOMOrient(scan * -1, "RAS"), f"scans/Case0{number}_adc.nii.gz")
    t2, adc = "t2=scans/{case}.mhd", "adc=scans/{case}_adc.nii.gz"
    settings = [f"data.images.{t2}", f"data.images.{adc}", HOOKED]
    segnet.train(project, overrides=settings)
    for labels in Path("scans").glob("*_segmentation.*"):
        labels.unlink()
    call = ("infer", "--model", "run", "-o", "out", "--set", HOOKED)
    assert cli(*call, "--images", adc, "--images", t2).exit_code == 0
    assert dice("out/Case04.mhd", make_case(4)[1]) > 0.9
    assert "--images 'adc=" in cli(*call, "scans/Case00.mhd").stderr


def test_2d_pictures_train_and_get_2d_masks(project):
    for path in Path("scans").glob("*.mhd"):
        sitk.WriteImage(on_grid(voxels(path)[5], (1, 1.2), (3, 4), (1, 0, 0, 1)), path)
    (mask,) = segnet.infer(project).values() if segnet.train(project) else ()
    assert_same_grid(sitk.ReadImage(mask), sitk.ReadImage("scans/Case00.mhd"))


@pytest.mark.parametrize(
    ("suffix", "names"), [(None, ["a.mha", "a.nrrd"]), ("nrrd", ["a.mha.nrrd", "a.nrrd"])]
)
def test_scans_that_differ_only_in_format_get_a_mask_each(model, suffix, names):
    for seed, name in enumerate(["a.mha", "a.nrrd"]):
        sitk.WriteImage(make_case(seed)[0], name)
    masks = segnet.infer(model=model, inputs=".", output="out", format=suffix)
    assert [mask.name for mask in masks.values()] == names
    assert all(dice(mask, make_case(seed)[1]) > 0.9 for seed, mask in enumerate(masks.values()))


def test_label_maps_are_not_taken_for_scans_without_a_word(cli, copied):
    write_cases(Path("test"), count=1, first=20, value=850)
    assert list(segnet.infer(copied, overrides=["data.test.images=test/{case}.mhd"])) == ["Case20"]
    warnings = cli("infer", "--model", "run", "test", "-o", "out").stderr
    assert warnings.startswith("Warning: Case20_segmentation has so few different values")


def test_inference_needs_no_label_maps_and_survives_damaged_side_files(cli, copied):
    cli("infer", "-c", copied)
    Path("run/predictions/validation/.segnet-masks.jsonl").write_text("")
    assert [cli("infer", "-c", copied, *more).exit_code for more in ((), ["--overwrite"])] == [2, 0]
    Path("run/split.json").write_text("{")
    assert "split.json is damaged" in cli("infer", "-c", copied).stderr
    Path("run/split.json").unlink()
    cli("train", "-c", copied)
    for labels in Path("scans").glob("*_segmentation.*"):
        labels.unlink()
    assert "the validation cases (1)" in cli("infer", "-c", copied).stdout
