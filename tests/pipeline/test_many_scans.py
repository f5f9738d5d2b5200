import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import torch

import segnet
from tests.hooked import HOOKED, Hooked, write_model
from tests.scans import dice, edit_voxels, make_case, voxels
from tests.tables import table


@pytest.fixture
def model(trained):
    return trained.parent / "run"


@pytest.fixture
def infer(cli, model):
    save("in/a.mha", 90)
    save("in/b.mha", 91)
    return lambda *more, scans="in": cli("infer", "--model", model, scans, "-o", "out", *more)


@pytest.fixture(scope="module")
def other_model(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("other") / "run"
    settings = [f"model_dir={folder}", "data.orientation=SAR", "data.spacing_mm=[2.5, 1.6, 1.5]"]
    return segnet.train(trained, overrides=[*settings, HOOKED, "training.steps=1"])


def save(path, seed):
    Path(path).parent.mkdir(exist_ok=True)
    sitk.WriteImage(make_case(seed)[0], path)


def redone(call):
    """The masks that a call writes."""

    def stamps():
        return {file.name: file.stat().st_ino for file in Path("out").glob("*.mha")}

    before, result = stamps(), call()
    assert result.exit_code == 0, result.output
    return sorted(name for name, _ in stamps().items() - before.items())


def test_a_second_run_does_only_what_has_changed(infer, other_model):
    both = ["a.mha", "b.mha"]
    assert redone(infer) == both
    assert redone(infer) == []
    assert "Skipped 2 scans" in infer().stdout
    edit_voxels("in/a.mha", np.s_[0, 0, 0], 7)
    assert redone(infer) == ["a.mha"]
    moved = sitk.ReadImage("in/b.mha")
    moved.SetOrigin((0, 0, 0))
    sitk.WriteImage(moved, "in/b.mha")
    assert redone(infer) == ["b.mha"]
    Path("out/a.mha").unlink()
    assert redone(infer) == ["a.mha"]
    assert redone(lambda: infer(scans=shutil.copytree("in", "copy"))) == []
    assert redone(lambda: infer("--overwrite")) == both
    assert redone(lambda: infer("--set", "inference.mirror=true")) == both
    assert redone(lambda: infer("--model", other_model, "--set", HOOKED)) == both


def test_other_weights_in_the_same_folder_are_another_model(cli, project):
    call = ("infer", "-c", project, "-o", "out", "--format", "mha", "--set", HOOKED)
    for steps in (4, 6):
        segnet.train(project, overrides=[HOOKED, f"training.steps={steps}"])
        assert len(redone(lambda: cli(*call))) == 1


def test_a_kept_mask_keeps_its_dice_unless_the_labels_change(cli, trained):
    shutil.copytree(trained.parent, ".", dirs_exist_ok=True)

    def mean():
        return cli("infer", "-c", "config.yaml").stdout.split("held-out case: ")[1][:5]

    first = mean()
    assert mean() == first
    (held_out,) = json.loads(Path("run/split.json").read_text())["validation"]
    edit_voxels(f"scans/{held_out}_segmentation.mhd", np.s_[:5], 0)
    assert float(mean()) < float(first) - 0.1


@pytest.mark.parametrize(
    ("first", "second", "more"),
    [
        ("x/a.mha", "y/a.mha", ()),
        ("x/a.mhd", "y/a.nhdr", ()),  # Both have an a.raw.
        ("x/a.mha", "y/a.nrrd", ("--set", "inference.probabilities=true")),
    ],
)
def test_the_mask_of_another_scan_of_the_same_name_stays(infer, first, second, more):
    save(first, 1)
    save(second, 2)
    assert infer(*more, scans=first).exit_code == 0
    before = {file: file.read_bytes() for file in Path("out").glob("a*")}
    refused = infer(*more, scans=second)
    assert refused.exit_code == 2 and "it is from another scan" in refused.stderr
    assert before == {file: file.read_bytes() for file in Path("out").glob("a*")}
    assert infer(*more, "--overwrite", scans=second).exit_code == 0


def test_failures_are_listed_at_the_end_and_stop_nothing(infer):
    infer()
    edit_voxels("out/a.mha", np.s_[0, 0, 0], 850)
    Path("in/c.mha").write_text("no scan")
    save("in/d.mha", 92)
    result = infer("missing.mha", "--set", "inference.overlap=0.6")
    assert result.exit_code == 2 and "3 of 5 cases" in result.stderr
    assert "a.mha is in the way: it was changed" in result.stderr
    assert "missing.mha does not exist" in result.stderr
    assert voxels("out/a.mha")[0, 0, 0] == 850
    assert [row["case"] for row in table("out/volumes.csv") if row["voxels"]] == ["b", "d"]


def test_a_mask_that_is_corrected_while_the_network_runs_stays(cli, monkeypatch):
    save("a.mha", 90)
    call = ("infer", "--model", write_model("m"), "--set", HOOKED, "a.mha", "-o", "out")
    assert cli(*call).exit_code == 0
    monkeypatch.setattr(Hooked, "hooks", [lambda: edit_voxels("out/a.mha", (0, 0, 0), 7)])
    assert cli(*call, "--set", "inference.overlap=0.6").exit_code == 2
    assert voxels("out/a.mha")[0, 0, 0] == 7


def test_a_scan_that_is_too_large_for_the_memory_stops_no_other(cli, monkeypatch):
    save("in/a.mha", 90)
    save("in/b.mha", 91)
    monkeypatch.setattr(Hooked, "hooks", [lambda: torch.empty(2**60)])
    result = cli("infer", "--model", write_model("m"), "--set", HOOKED, "in", "-o", "out")
    assert "a  there is not enough memory" in result.stderr
    assert Path("out/b.mha").exists()


def test_the_table_has_millilitres_of_all_runs_and_names_stay_text(infer):
    infer()
    save("=1+1.mha", 92)
    infer(scans="=1+1.mha")
    rows = table("out/volumes.csv")
    assert [(row["case"], row["class"]) for row in rows] == [
        (n, "850") for n in ("'=1+1", "a", "b")
    ]
    count = np.count_nonzero(voxels("out/a.mha"))
    assert int(rows[1]["voxels"]) == count > 100
    assert float(rows[1]["volume_ml"]) == pytest.approx(count * 1.0 * 1.2 * 2.5 / 1000)


def test_an_unlike_scan_is_marked_each_time_and_the_others_go_on(infer):
    scan = make_case(90)[0]
    scan.SetSpacing((2.2, 1.2, 2.5))
    sitk.WriteImage(scan, "in/a.mha")
    for _ in range(2):
        assert infer().stderr.startswith("Warning: a is unlike the training")
        assert [row["note"][:9] for row in table("out/volumes.csv")] == ["is unlike", ""]


def test_several_models_give_the_mean_of_their_probabilities(model, other_model):
    save("a.nii.gz", 90)
    found = []
    for number, models in enumerate([model, other_model, [model, other_model]]):
        wanted = ["inference.probabilities=true", HOOKED]
        segnet.infer(model=models, inputs="a.nii.gz", output=f"out{number}", overrides=wanted)
        found.append(voxels(f"out{number}/a_probabilities.nii.gz"))
    assert np.abs(found[0] - found[1]).max() > 0.05
    np.testing.assert_allclose(found[2], (found[0] + found[1]) / 2, atol=1e-5)
    mask = segnet.Model.load([model, other_model], [HOOKED]).predict("a.nii.gz")
    np.testing.assert_array_equal(voxels(mask), voxels("out2/a.nii.gz"))
    assert dice(mask, make_case(90)[1]) > 0.85


def test_threads_load_and_predict_side_by_side_and_change_no_setting(model):
    def settings():
        switches = torch.backends.cudnn.benchmark, torch.is_grad_enabled()
        return torch.get_rng_state().tolist(), torch.get_num_threads(), *switches

    scans, before = [make_case(seed)[0] for seed in range(8)], settings()
    with ThreadPoolExecutor(4) as pool:
        loaded, *_ = pool.map(lambda _: segnet.Model.load(model, ["threads=3"]), range(4))
        masks = list(pool.map(loaded.predict, scans))
    assert settings() == before
    for scan, mask in zip(scans, masks, strict=True):
        np.testing.assert_array_equal(voxels(mask), voxels(loaded.predict(scan)))


@pytest.mark.slow
def test_with_no_logging_set_up_python_shows_each_doubt_once():
    save("a.mha", 90)
    script = (
        f"import segnet; model = {str(write_model('m', threshold=100.0))!r}; own = [{HOOKED!r}]; "
        "segnet.Model.load(model, own).predict('a.mha'); "
        "segnet.infer(model=model, inputs='a.mha', output='out', overrides=own)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert result.stdout == b"" and result.stderr.count(b"has an empty mask") == 2


def test_an_array_is_no_scan(model):
    with pytest.raises(segnet.UserError, match="GetImageFromArray"):
        segnet.Model.load(model).predict(np.zeros((4, 5, 6)))
