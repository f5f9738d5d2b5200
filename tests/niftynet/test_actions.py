import os
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
from typer.testing import CliRunner

from segnet import UserError, convert_config, load_config
from segnet.cli.commands import app
from tests.niftynet.files import QUICK, edit, refused, succeeds
from tests.scans import SIZE, assert_same_grid, write_cases

MASK = "model/output/window_seg_03__niftynet_out.nii.gz"


def test_arguments_come_in_any_order_and_net_run_takes_only_segmentation(cli, ini):
    def net_run(*words):
        return CliRunner().invoke(app, [*words, "-c", str(ini)], prog_name="net_run")

    assert "no checkpoint" in refused(cli("--starting_iter", "-1", "-c", ini, "train", "-a", "x"))
    dotted = "niftynet.application.segmentation_application.SegmentationApplication"
    assert "no finished model" in refused(net_run("-a", dotted, "inference"))
    assert "application net_regress" in refused(net_run("train", "--application_name=net_regress"))
    assert "needs an application" in refused(net_run("train"))
    assert "full name: --application_name" in refused(net_run("train", "--app", "net_segment"))
    edit(ini, "[SEGMENTATION]", "[REGRESSION]")
    assert "regression application" in refused(cli("train", "-c", ini))


def test_cuda_devices_picks_the_cards_only_with_a_digit(cli, ini, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    for given, expected in (('""', ""), ("2, 3", "2,3")):
        refused(cli("inference", "-c", ini, f"--cuda_devices={given}"))
        assert os.environ["CUDA_VISIBLE_DEVICES"] == expected


def test_a_tensorflow_checkpoint_is_named_and_left_alone(cli, ini):
    old = Path("model/models/model.ckpt-500.index")
    old.parent.mkdir(parents=True)
    old.write_text("weights")
    for call in (["inference"], ["train", "--starting_iter=-1"], ["train", "--starting_iter=500"]):
        assert "TensorFlow checkpoint, which cannot be" in refused(cli(*call, "-c", ini))
    assert "TensorFlow" in succeeds(cli("train", "-c", ini, *QUICK, "--restart")).stderr
    assert old.read_text() == "weights"


def test_starting_iter_and_inference_iter_pick_checkpoints(cli, ini):
    def probabilities(*options):
        succeeds(cli("inference", "-c", ini, "--output_prob=True", *options))
        return Path(MASK).read_bytes()

    train = ("train", "-c", ini, *QUICK, "--save_every_n=1", "--optimiser=rmsprop")
    succeeds(cli(*train, "--max_iter=3"))
    second, third = probabilities("--inference_iter=2"), probabilities()
    assert second != third
    assert "It has those of: 3, 2, 1" in refused(cli("inference", "-c", ini, "--inference_iter=9"))
    assert "no checkpoint of step 9" in refused(cli(*train, "--starting_iter=9"))
    Path("model/model.json").unlink()  # As in a run that was interrupted.
    assert probabilities() == third
    assert "Resuming from step 1" in succeeds(cli(*train, "--starting_iter=1")).stdout
    assert probabilities() == second
    assert Path("model/old-runs/1/step-3.safetensors").exists()


def test_a_subject_with_no_prediction_is_not_left_out_of_the_mean(cli, ini):
    succeeds(cli("train", "-c", ini, *QUICK, "--max_iter=1"))
    succeeds(cli("inference", "-c", ini))
    listing = Path(MASK).with_name("inferred.csv")
    first, *others = listing.read_text().splitlines(keepends=True)
    listing.write_text("".join(others))
    subject = first.split(",")[0]
    assert f"there is no prediction for {subject}," in refused(cli("evaluation", "-c", ini))
    succeeds(cli("evaluation", "-c", ini, f"--set=data.exclude=['{subject}']"))


def test_predictions_have_niftynets_shapes_and_types(cli, ini):
    succeeds(cli("train", "-c", ini, "--name=toynet", "--volume_padding_size=3,2,1"))
    succeeds(cli("inference", "-c", ini))
    mask = nibabel.load(MASK)
    assert (mask.shape, mask.get_data_dtype()) == (SIZE, np.int32)
    assert (mask.header["sform_code"], mask.header["qform_code"]) == (2, 0)
    assert_same_grid(sitk.ReadImage(MASK), sitk.ReadImage("two/Case03.mhd"))
    labels = mask.get_fdata()
    succeeds(cli("evaluation", "-c", ini))
    table = Path("model/evaluation/eval_subject_id_label.csv").read_text()
    succeeds(cli("inference", "-c", ini, "--output_prob", "True"))
    found = nibabel.load(MASK)
    assert (found.shape, found.get_data_dtype()) == ((*SIZE, 1, 2), np.float32)
    np.testing.assert_allclose(found.get_fdata().sum(axis=4), 1, atol=1e-5)
    np.testing.assert_array_equal(255 * found.get_fdata().argmax(axis=4)[..., 0], labels)
    succeeds(cli("evaluation", "-c", ini, "--output_prob", "True"))
    assert Path("model/evaluation/eval_subject_id_label.csv").read_text() == table
    assert "-- training.steps: 2\n" in Path("model/settings_evaluation.txt").read_text()


def test_pictures_are_indexed_by_row_and_column(cli):
    for number in range(2):
        drawn = np.zeros((20, 30), np.uint8)
        drawn[3 + number : 9, 12:25] = 1
        noise = np.random.default_rng(number).integers(40, size=drawn.shape, dtype=np.uint8)
        PIL.Image.fromarray(drawn * 200 + noise).save(f"img_{number}.png")
        PIL.Image.fromarray(drawn).save(f"seg_{number}.png")
    Path("cells.ini").write_text(
        "[img]\npath_to_search=.\nfilename_contains=img_\nspatial_window_size=(0, 16)\n"
        "pixdim=(2, 2, 2)\n[seg]\npath_to_search=.\nfilename_contains=seg_\n"
        "[NETWORK]\nname=toynet\nwhitening=1\nvolume_padding_size=2\n"
        "[TRAINING]\nmax_iter=40\nlr=0.05\nrotation_angle=-10,10\n"
        "[SEGMENTATION]\nimage=img\nlabel=seg\nnum_classes=2\n"
    )
    assert "of 20 x 16 x 1 voxels" in succeeds(cli("train", "-c", "cells.ini")).stdout
    for action in ("inference", "evaluation"):
        succeeds(cli(action, "-c", "cells.ini"))
    mask = nibabel.load("model/output/window_seg_1__niftynet_out.nii.gz").get_fdata()
    assert mask.shape == drawn.shape and (mask != drawn).mean() < 0.03
    assert float(Path("model/evaluation/eval_label.csv").read_text().split()[1].split(",")[2]) > 0.9


def test_the_converted_config_is_equal_short_and_trains_the_same(cli, ini):
    options = ["--name=toynet", "--output_postfix=", "--lr=2e-5"]
    succeeds(cli("convert-config", ini, "-o", "new.yaml", *options))
    assert load_config("new.yaml") == load_config(ini, options)
    text = Path("new.yaml").read_text()
    assert "model_dir: model\n" in text and "rotation: [-10.0, 10.0]" in text
    assert "softmax" not in text and "seed" not in text
    succeeds(cli("train", "-c", "new.yaml"))
    succeeds(cli("train", "-c", ini, *options, "--model_dir=old"))
    one, other = (Path(f"{run}/weights.safetensors").read_bytes() for run in ("model", "old"))
    assert one == other
    assert "new.yaml exists" in refused(cli("convert-config", ini, "-o", "new.yaml"))


def test_every_shared_config_converts_without_data(shared):
    configs = sorted((shared / "niftynet/configs").glob("*.ini"))
    assert len(configs) > 20
    for source in configs:
        if source.stem == "user_fork_only_key":
            with pytest.raises(UserError, match="ordinal_classification = False: unknown key"):
                convert_config(source, "fork.yaml")
        else:
            assert load_config(convert_config(source, f"{source.stem}.yaml")) == load_config(source)


@pytest.mark.slow
def test_every_shared_config_runs(shared):
    configs = [c for c in (shared / "niftynet/configs").glob("*.ini") if "fork" not in c.name]
    command = [sys.executable, "-m", "benchmarks", "niftynet-configs", "--width=0.1", *configs]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("convert-config") == len(configs)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["demo_train_config_2017", "demo_train_config", "balanced_train_config"]
)
def test_niftynets_own_promise12_configs_run_unchanged(cli, shared, name):
    for part, first in ((1, 0), (2, 19), (3, 30)):
        write_cases(Path(f"data/PROMISE12/TrainingData_Part{part}"), count=2, first=first)
    configs = shared / "niftynet/configs"
    result = cli("train", "-c", configs / f"promise12_{name}.ini", "--max_iter", "2")
    assert result.exit_code == 0, result.output
    assert "5 to train on" in result.stdout
    assert result.stderr.count("Warning:") == ("2017" in name)
    assert cli("inference", "-c", configs / "promise12_demo_inference_config.ini").exit_code == 0
    mask = sitk.ReadImage("promise12_model/output/window_seg_0__niftynet_out.nii.gz")
    assert_same_grid(mask, sitk.ReadImage("data/PROMISE12/TrainingData_Part2/Case20.mhd"))


def test_room_is_asked_only_for_the_checkpoints_that_will_be_saved(cli, ini):
    succeeds(cli("train", "-c", ini, *QUICK, f"--max_checkpoints={10**12}"))
