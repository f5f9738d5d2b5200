import json
import re
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from segnet import UserError, load_config
from segnet.niftynet import values
from segnet.niftynet.keys import INPUT, SECTIONS, all_names
from tests.niftynet.files import INI, edit
from tests.scans import assert_same_grid, edit_voxels, voxels
from tests.strategies import seeded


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
    assert "queue_length by segnet's own loading" in result.stdout
    card = json.loads(Path("model/model.json").read_text())
    assert (card["steps"], card["record"]["plan"]["decisions"]) == (3, [])
    name, *landmarks = Path("model/histogram_ref_file.txt").read_text().splitlines()[0].split()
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


def test_keywords_may_be_in_any_script():
    assert values.words("(Mu\u0308ller, 患者)") == ["Mu\u0308ller", "患者"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--num_classes", "160"], "nothing to do with the brightness"),
        (["--label_normalisation", "False"], r"02  values? 9 \(2 voxels\).* not in"),
        ([], r"02  value 9 \(2 voxels\) is not in"),
    ],
)
def test_labels_are_checked_against_num_classes(cli, ini, options, message):
    if "--num_classes" not in options:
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
            "rgb_normalisation = True",
            "line 23: rgb_normalisation = True: segnet does not",
        ),
        ("image = mr", "image = mri", "there is no section [mri]. Did you mean 'mr'?"),
        ("max_iter = 2", "max_iter = 2\nmax_iter = 3", "[line 30]"),
    ],
)
def test_a_mistake_names_its_line(ini, old, new, message):
    ini.write_text(INI.replace(old, new))
    with pytest.raises(UserError, match=re.escape(message)):
        load_config(ini)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--do_mixup=True", "segnet has no mixup"),
        ("--loss_type=Dice_Dense_NS", "with label maps, use Dice_NS"),
        ("--loss_type=my.losses.focal", "cannot run TensorFlow code"),
        ("--vars_to_restore=^.*conv", "vars_to_restore"),
        ("--vars_to_freeze=conv", "vars_to_freeze"),
        ("--evaluation_units=foreground,cc", "connected components (cc)"),
        ("--evaluations=dice,jacard", "Did you mean 'jaccard'"),
        ("--window_sampling=weighted", "weighted sampling needs it"),
        ("--lr=0.1  # quick", "'#' starts a comment only in a file"),
        ("--inference_it=3", "write its full name: --inference_iter."),
    ],
)
def test_what_is_left_out_is_refused_by_name(ini, option, message):
    with pytest.raises(UserError, match=re.escape(message)):
        load_config(ini, [option])


def test_no_key_is_silently_ignored(ini, caplog):
    """Each changes the settings, is named in a notice, or is refused."""
    caplog.set_level("INFO")
    lines = INI.replace("resize", "uniform").splitlines()
    plain = "\n".join([*lines, "[INFERENCE]", "[EVALUATION]", ""])
    ini.write_text(plain)
    before = load_config(ini)
    for section, names in SECTIONS.items():
        header = "[mr]" if section == INPUT else f"[{section}]"
        for name in names:
            text = "3, 4" if name.startswith(("rotation", "scaling", "bias_field")) else "3"
            others = "\n".join(line for line in plain.split("\n") if line.split(" =")[0] != name)
            ini.write_text(others.replace(header, f"{header}\n{name} = {text}"))
            caplog.clear()
            try:
                assert load_config(ini) != before or name in caplog.text, name
            except UserError as refusal:
                assert name in str(refusal)


def test_misplaced_keys_load_with_a_notice_and_defaults_feed_all_sections(ini, caplog):
    caplog.set_level("INFO")
    edit(ini, "[SYSTEM]", "[DEFAULT]\nroot = .\nlr = 0.5\n[SYSTEM]\noutput_prob = True")
    edit(ini, "./model", "%(root)s/model")
    config = load_config(ini)
    assert config.training.optimizer.learning_rate == 0.5 and not config.inference.probabilities
    assert "wrong section, and so ignored: output_prob in [SYSTEM]\n" in caplog.text


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("./model", "./model  # 50% of it"),
        ("./model", '"./model" ; new'),
        ("./model", "\u201c./model\u201d"),
        ("one, two", "'one', 'two'"),
        ("(16, 24, 8)", '"(16,\u00a024, 8)"'),
        ("\nwhitening = ", "\n\twhitening\u00a0=\t"),
        ("[SYSTEM]", "[SYSTEM]  # see [1]"),
    ],
)
def test_a_typed_config_is_read_as_meant(ini, clean, typed):
    meant = load_config(ini)
    ini.write_text(INI.replace(clean, typed), encoding="utf-8")
    assert clean in INI and load_config(ini) == meant


def test_a_path_keeps_what_looks_like_a_comment_if_it_is_quoted_or_exists(ini):
    edit(ini, "./model", '"run #2"')
    assert load_config(ini).model_dir.name == "run #2"
    edit(ini, '"run #2"', "run #2")
    Path("run #2").mkdir()
    assert load_config(ini).model_dir.name == "run #2"


def test_each_ability_gets_a_plain_name(ini):
    config = load_config(
        ini,
        [
            *("--name=niftynet.network.highres3dnet_large.HighRes3DNetLarge", "--keep_prob=0.6"),
            *("--activation_function=elu", "--decay=0.1", "--reg_type=L1", "--cutoff=0.2,0.8"),
            *("--volume_padding_size=3,2", "--rotation_angle=", "--rotation_angle_x=-5,6"),
            *("--do_elastic_deformation=y", "--bias_field_range=(-0.1,0.2)", "--softmax=no"),
            *("--multimod_foreground_type=multi", "--optimiser=gradientdescent"),
        ],
    )
    assert config.network.name == "niftynet_highres3dnet_large"
    assert config.network.args == {"activation": "elu", "dropout": 0.4}
    assert config.training.regularisation.l1 == 0.1 and not config.training.softmax
    assert config.training.optimizer.name == "gradient_descent"
    assert (config.data.padding.voxels, config.data.padding.mode) == ((3, 2, 2), "minimum")
    assert config.data.normalisation.histogram.cutoff == (0.09, 0.91)
    assert config.data.normalisation.combine_foregrounds == "separate"
    assert config.augmentation.rotation == {"x": (-5, 6)}
    assert config.augmentation.elastic.sigma_voxels == 15
    assert config.augmentation.bias_field.coefficients == (-0.1, 0.2)


def test_a_config_may_have_any_name_and_lie_among_the_examples(ini, tmp_path):
    example = tmp_path / "home/niftynet/examples/gland/gland_config.ini"
    example.parent.mkdir(parents=True)
    for copy in (example, Path("old.cfg")):
        copy.write_text(f"# A comment\n{INI}")
    assert load_config("gland") == load_config("old.cfg") == load_config(ini)


def test_an_unknown_option_names_the_nearest(cli, ini):
    assert "Did you mean '--max_iter'" in cli("train", "-c", ini, "--maxiter", "5").stderr


def test_folders_are_also_sought_in_niftynets_home(ini, tmp_path):
    (tmp_path / "home/niftynet").mkdir(parents=True)
    Path("two").rename("home/niftynet/two")
    folders = load_config(ini).niftynet.images["mr"].path_to_search
    assert folders == (tmp_path / "one", tmp_path / "home/niftynet/two")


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
    parsers |= {"spatial_atleast3d": values.window, "spatialnumarray": values.triple}
    parsers["str_array"] = values.words
    known = json.loads((shared / "niftynet/expected/value_syntax.json").read_text())["values"]
    for text, expected in known.items():
        for kind, parse in parsers.items():
            if expected[kind] == "error":
                with pytest.raises(ValueError, match="expected"):
                    parse(text)
            else:
                assert parse(text) == expected[kind]


def test_a_chinese_keyword_stays_whole(ini):
    example = (Path(__file__).parents[2] / "apps/promise12/config.ini").read_text()
    ini.write_text(example.replace("Case, mhd", "钩晨脖柜钩晨脖柜钩"), encoding="utf-8")
    (search,) = load_config(ini).niftynet.images.values()
    assert search.filename_contains == ("钩晨脖柜钩晨脖柜钩",)
