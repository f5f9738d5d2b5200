import json
import re
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from segnet import UserError, load_config
from segnet.config.schema import Search
from segnet.niftynet import values
from segnet.niftynet.keys import all_names
from segnet.niftynet.side_files import read_phases
from segnet.niftynet.subjects import find_subjects
from segnet.volumes.formats import is_scan
from tests.scans import assert_same_grid, edit_voxels, voxels, write_cases
from tests.strategies import seeded

INI = """\
[mr]
path_to_search = one, two
filename_contains = Case, mhd
filename_not_contains = segmentation
spatial_window_size = (16, 24, 8)
interp_order = 3
axcodes = (A, R, S)

[drawn]
path_to_search = one, two
filename_contains = Case, _segmentation, mhd
interp_order = 3

[SYSTEM]
model_dir = ./model

[NETWORK]
name = dense_vnet
normalisation = True
whitening = True
normalise_foreground_only = True
window_sampling = resize
queue_length = 8

[TRAINING]
rotation_angle = (-10.0, 10.0)
scaling_percentage = (-20, 10)
random_flipping_axes = 1
max_iter = 2

[SEGMENTATION]
image = mr
label = drawn
num_classes = 2
label_normalisation = True
"""


@pytest.fixture
def ini():
    write_cases(Path("one"), count=2, value=255)
    write_cases(Path("two"), count=2, value=255, first=2)
    path = Path("configs/old.ini")
    path.parent.mkdir()
    path.write_text(INI)
    return path


def test_settings_become_native_with_niftynets_defaults(ini, tmp_path):
    config = load_config(ini, ["--lr=2e-5", "--rotation_angle=-5,5", "seed=3"])
    assert config.model_dir == tmp_path / "model"  # From the working directory.
    assert (config.seed, config.data.orientation, config.data.validation) == (3, "ARS", 0)
    assert config.augmentation.flip == ("y",)
    assert config.augmentation.rotation == dict.fromkeys("xyz", (-5, 5))
    assert config.augmentation.scaling == dict.fromkeys("xyz", (0.8, 1.1))
    assert config.training.window_voxels == (16, 24, 8)
    assert (config.training.optimizer.name, config.training.optimizer.learning_rate) == (
        "adam",
        2e-5,
    )
    assert (config.training.loss, config.training.schedule) == ("niftynet_dice", "constant")


@pytest.mark.parametrize("sampling", ["resize", "balanced", "uniform"])
def test_cubic_labels_train_with_one_warning_and_infer(cli, ini, sampling):
    result = cli("train", "-c", ini, "--window_sampling", sampling, "--max_iter=3")
    assert result.exit_code == 0, result.output
    (warning,) = result.stderr.splitlines()
    assert warning.startswith(f"Warning: {ini} line 12: interp_order = 3")
    assert "nearest neighbour" in warning
    assert "no effect in segnet: queue_length" in result.stdout
    card = json.loads(Path("model/model.json").read_text())
    assert (card["steps"], card["record"]["plan"]["decisions"]) == (3, [])
    name, *landmarks = Path("model/histogram_ref_file.txt").read_text().split()
    assert (name, len(landmarks)) == ("mr", 13)

    assert cli("inference", "-c", ini, "--save_seg_dir", "masks").exit_code == 0
    mask = Path.cwd() / "model/masks/window_seg_03__niftynet_out.nii.gz"
    assert_same_grid(sitk.ReadImage(mask), sitk.ReadImage("two/Case03.mhd"))
    assert set(np.unique(voxels(mask))) <= {0, 255}
    assert Path("model/masks/inferred.csv").read_text().splitlines()[-1] == f"03,{mask}"


def test_the_order_asked_for_labels_changes_nothing(cli, ini):
    cli("train", "-c", ini)
    ini.write_text(INI.replace("mhd\ninterp_order = 3", "mhd\ninterp_order = 0"))
    assert not cli("train", "-c", ini, "--model_dir", "nearest").stderr
    one, other = (Path(f"{run}/weights.safetensors").read_bytes() for run in ("model", "nearest"))
    assert one == other


def test_it_resumes_and_a_negative_start_needs_a_checkpoint(cli, ini):
    assert "holds no checkpoint" in cli("train", "-c", ini, "--starting_iter", "-1").stderr
    cli("train", "-c", ini)
    assert "Resuming from step 2" in cli("train", "-c", ini, "--max_iter", "3").stdout


@pytest.mark.parametrize(
    "text", ["007,Training\n8,inference", "007; training;\r\n\r\n8\tinference\r\n"]
)
def test_a_split_file_as_spreadsheets_save_it(text):
    Path("split.csv").write_bytes(text.encode("utf-16"))
    assert read_phases(Path("split.csv")) == {"007": "training", "8": "inference"}


def test_an_empty_split_file_does_not_mean_all_subjects():
    Path("split.csv").touch()
    with pytest.raises(UserError, match="is empty"):
        read_phases(Path("split.csv"))


def test_keywords_may_be_in_any_script():
    assert values.words("(Mu\u0308ller, 患者)") == ["Mu\u0308ller", "患者"]


def test_existing_side_files_are_followed(cli, ini):
    Path("model").mkdir()
    Path("model/dataset_split.csv").write_text(
        "00,Training\n01,training\n02,Validation\n03,inference\n"
    )
    Path("model/histogram_ref_file.txt").write_text("mr " + " ".join(map(str, range(13))))
    assert "2 to train on, 1 to validate" in cli("train", "-c", ini).stdout
    preparation = json.loads(Path("model/model.json").read_text())["model"]["preparation"]
    assert preparation["normalisation"]["histogram"]["reference"] == {"mr": list(range(13))}
    cli("inference", "-c", ini)
    assert [file.name[:13] for file in Path("model/output").glob("*.gz")] == ["window_seg_03"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--num_classes", "160"], "nothing to do with the brightness"),
        (["--label_normalisation", "False"], r"00  value 255 \(\d+ voxels\) is not in"),
        ([], r"02  value 9 \(2 voxels\) is not in"),
    ],
)
def test_labels_are_checked_against_num_classes(cli, ini, options, message):
    if not options:
        edit_voxels("two/Case02_segmentation.mhd", np.s_[0, 0, :2], 9)
    result = cli("train", "-c", ini, *options)
    assert result.exit_code == 2
    assert re.search(message, result.stderr)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("max_iter", "max_itr", "line 29: max_itr = 2: unknown key. Did you mean 'max_iter'?"),
        ("max_iter = 2", "max_iter = 2.5", "line 29: max_iter = 2.5: expected a whole number"),
        ("max_iter = 2", "max_iter = 0", "line 29 (max_iter): training.steps"),
        ("(A, R, S)", "(A, P, S)", "line 7 (axcodes): data.orientation cannot be 'APS'"),
        (
            "(16, 24, 8)",
            "[16, 24, 8]",
            "line 5: spatial_window_size = [16, 24, 8]: expected a list",
        ),
        ("dense_vnet", "dense_net", "Did you mean 'dense_vnet'?"),
        (
            "queue_length = 8",
            "volume_padding_size = 8",
            "line 23: volume_padding_size = 8: segnet does not",
        ),
        ("image = mr", "image = mri", "there is no section [mri]. Did you mean 'mr'?"),
        ("max_iter = 2", "max_iter = 2\nmax_iter = 3", "[line 30]"),
    ],
)
def test_a_mistake_names_its_line(ini, old, new, message):
    ini.write_text(INI.replace(old, new))
    with pytest.raises(UserError, match=re.escape(message)):
        load_config(ini)


def test_an_unknown_option_names_the_nearest(cli, ini):
    assert "Did you mean '--max_iter'" in cli("train", "-c", ini, "--maxiter", "5").stderr


def test_folders_are_also_sought_in_niftynets_home(ini, tmp_path):
    (tmp_path / "home/niftynet").mkdir(parents=True)
    Path("two").rename("home/niftynet/two")
    folders = load_config(ini).niftynet.images["mr"].path_to_search
    assert folders == (str(tmp_path / "one"), str(tmp_path / "home/niftynet/two"))


@seeded
@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False)), st.sampled_from(["()", "{}", ""])
)
def test_lists_read_back_in_any_brackets(numbers, brackets):
    assert values.numbers(brackets[:1] + ", ".join(map(str, numbers)) + brackets[1:]) == numbers


def test_the_docs_name_every_key():
    text = (Path(__file__).parents[2] / "docs/niftynet.md").read_text()
    assert not [name for name in all_names() if f"`{name}`" not in text]


def test_values_are_read_as_niftynet_reads_them(shared):
    parsers = {"int_array": values.integers, "float_array": values.numbers}
    parsers["spatial_atleast3d"] = values.window
    known = json.loads((shared / "niftynet/expected/value_syntax.json").read_text())["values"]
    for text, expected in known.items():
        for kind, parse in parsers.items():
            if expected[kind] == "error":
                with pytest.raises(ValueError, match="expected"):
                    parse(text)
            else:
                assert parse(text) == expected[kind]


def test_subject_ids_are_niftynets(shared):
    known = json.loads((shared / "niftynet/expected/subject_ids.json").read_text())["cases"]
    # In these, NiftyNet takes a hidden file or a .raw file for a subject, and segnet does not.
    on_purpose = ("decathlon_hidden_file", "promise12_without_mhd_keyword")
    for case in (case for case in known if case["name"] not in on_purpose):
        root = Path(case["name"]).absolute()
        for name in case["files"]:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).touch()
        for section, keys in case["sections"].items():
            folders = [str(root / folder) for folder in keys.pop("dirs").split(",")]
            search = Search(path_to_search=folders, **keys)
            if ids := case["ids"][section]:
                expected = {id_: root / name for id_, name in ids.items() if is_scan(root / name)}
                assert find_subjects(section, search) == expected, case["name"]
            else:
                with pytest.raises(UserError):
                    find_subjects(section, search)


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
