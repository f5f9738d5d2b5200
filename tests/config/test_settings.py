import re
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from segnet import UserError, load_config
from segnet.config.validation import schema_keys
from segnet.config.values import parse_duration
from segnet.text import format_duration
from tests.plans import config_of
from tests.strategies import seeded

ROOT = Path(__file__).parents[2]
THREE_LINES = "model_dir: run\ndata:\n  images: s/{case}.mhd\n  labels: s/{case}_gt.mhd\n"


def load(text, *overrides, encoding="utf-8"):
    path = Path("project/config.yaml")
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return load_config(path, overrides)


def test_three_keys_are_complete_and_paths_start_at_the_file(tmp_path):
    config = load(THREE_LINES)
    assert config.model_dir == tmp_path / "project/run"
    assert config.data.images == {"image": tmp_path / "project/s/{case}.mhd"}
    assert load(THREE_LINES, "model_dir=../run").model_dir == tmp_path / "run"


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (
            "training:\n  stesp: 5",
            "line 6: unknown key 'training.stesp'. Did you mean 'training.steps'?",
        ),
        ("steps: 5", "line 5: unknown key 'steps'. Did you mean 'training.steps'?"),
        ("  spacing: [1, 1, 1]", "Did you mean 'data.spacing_mm'?"),
        ("  test:\n    images: t/{case}.mhd\n    lables: x", "Did you mean 'data.test.labels'?"),
        ("training.steps: 5", "indented under 'training:'"),
        (
            "training:\n  steps: many",
            "line 6: training.steps cannot be 'many': expected a whole number",
        ),
        (
            "training:\n  steps: 0",
            "line 6: training.steps cannot be '0': it must be greater than 0",
        ),
        (
            "training:\n  time: 5",
            "line 6: training.time cannot be '5': expected a time with its unit",
        ),
        ("training:\n  loss: Dice", "Did you mean 'dice'?"),
        ("training:\n  window_voxels: [8, 8]", "line 6: training.window_voxels cannot be [8, 8]"),
        ("training:\n  window_voxels: [8, 8, x]", "training.window_voxels cannot be 'x'"),
        ("training:\n  optimizer: {learning_rate: 0.1}", "a learning_rate needs a name"),
        ("training: 5", "line 5: training cannot be '5': expected keys under it"),
        ("network:\n  name: monai_vnt", "Did you mean 'monai_vnet'?"),
        (
            "augmentation:\n  rotation: [10, -10]",
            "line 6: augmentation.rotation cannot be [10, -10]",
        ),
        ("augmentation:\n  scaling: [-10, 10]", "expected factors between 0.2 and 5"),
        ("augmentation:\n  flip: [0]", "expected 'x', 'y' or 'z'"),
        ("  spacing_mm: [1, nan, 1]", "expected three lengths above zero"),
        ("  orientation: LRS", "one letter each"),
        ("  validation: 1", "expected a fraction"),
        ("  classes: {a: 1, b: [1, 2]}", "value 1 is listed twice"),
        ("  test:\n    images: t/a.mhd", "a pattern needs {case}"),
        ("  test:\n    images: {case}.mhd", "put quotes round a value that starts with {"),
        ("  test:\n    images: $NOT_SET/{case}.mhd", "the environment variable NOT_SET is not set"),
        ("device: gpu", "expected auto, cpu, cuda"),
        ("model_dir: again", "line 5: 'model_dir' is already on line 1"),
        ("x: &x [*x]", "nests or expands"),
    ],
)
def test_a_mistake_says_where_and_what(more, message):
    with pytest.raises(UserError, match=re.escape(message)) as caught:
        load(THREE_LINES + more)
    assert "config.yaml" in str(caught.value)


def test_all_mistakes_are_listed_together():
    with pytest.raises(UserError, match="3 mistakes") as caught:
        load("sede: 1\ntraining:\n  batch_size: x\n")
    assert "'model_dir' is missing" in str(caught.value)


def test_text_means_what_the_schema_says():
    config = load(
        THREE_LINES + "  exclude: [007]\n  classes: {no: 1}\n"
        "training:\n  optimizer: {name: adam, learning_rate: 1e-3}\n"
        "network:\n  args: {width: 8, rate: 1e-2, act: relu, bias: false, sizes: [1, 2]}\n"
    )
    assert config.data.exclude == ("007",)
    assert config.data.classes == {"no": (1,)}
    assert config.training.optimizer.learning_rate == 0.001
    assert config.network.args == {
        "width": 8,
        "rate": 0.01,
        "act": "relu",
        "bias": False,
        "sizes": [1, 2],
    }


def test_an_empty_key_counts_as_left_out():
    assert load(THREE_LINES + "training:\ninference:\n  overlap:\n") == load(THREE_LINES)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_configs_as_windows_saves_them(encoding):
    text = THREE_LINES.replace("run", "Müller")
    saved = text.replace("\n", "\r\n").replace("s/", "s\\")
    assert load(saved, encoding=encoding) == load(text)


def test_set_changes_adds_and_removes_keys(monkeypatch, tmp_path):
    monkeypatch.setenv("SCANS", str(tmp_path))
    config = load(
        THREE_LINES + "training:\n  steps: 5\n",
        *("training.steps=", "training.time=1h30m", "augmentation.rotation={z: [-5, 5]}"),
        *("data.images=$SCANS/{case}.nii", "data.labels={case}_gt.nii"),
    )
    assert (config.training.steps, config.training.time) == (None, timedelta(minutes=90))
    assert config.augmentation.rotation == {"z": (-5, 5)}
    assert config.data.images == {"image": tmp_path / "{case}.nii"}
    assert config.data.labels == tmp_path / "project/{case}_gt.nii"


def test_a_mistake_in_set_names_the_option_and_not_the_file():
    with pytest.raises(UserError, match=r"^--set training\.steps=x: training\.steps cannot"):
        load(THREE_LINES + "training:\n  steps: 5\n", "training.steps=x")


def test_interp_order_is_a_warning_and_no_setting(caplog):
    assert load(THREE_LINES + "  interp_order: 3\n") == load(THREE_LINES)
    (warning,) = caplog.messages
    assert "line 5: interp_order = 3" in warning
    assert "nearest neighbour" in warning


@seeded
@given(st.integers(1, 10**7))
def test_durations_read_back_as_they_are_shown(seconds):
    assert parse_duration(format_duration(seconds)).total_seconds() == seconds


_WORDS = st.sampled_from(["1", "-1", "0.5", "nan", "x", "5m", "true", "{case}", "", "~nobody"])
_VALUES = st.recursive(
    _WORDS | st.text(max_size=4),
    lambda inner: (
        inner.map("[{}]".format)
        | st.tuples(inner, inner).map("[{0[0]}, {0[1]}]".format)
        | st.tuples(_WORDS, inner).map("{{{0[0]}: {0[1]}}}".format)
    ),
    max_leaves=4,
)


@pytest.mark.parametrize("key", [".".join(key) for key, _ in schema_keys()])
def test_any_text_gives_a_config_or_a_plain_error(key):
    @settings(seeded, max_examples=15)
    @given(_VALUES)
    def attempt(value):
        try:
            assert config_of(f"{key}={value}").model_dir.is_absolute()
        except UserError as error:
            assert str(error).startswith(("--set", "test", *"123456789"))

    attempt()


@pytest.mark.parametrize(
    "path", [*ROOT.glob("configs/*.yaml"), *ROOT.glob("apps/*/*.ini"), *ROOT.glob("apps/*/*.yaml")]
)
def test_every_example_loads_without_a_warning(path, caplog):
    config = load_config(path)
    assert config.data.images or config.niftynet
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


def test_the_docs_list_exactly_the_keys_of_the_schema():
    documented = set(re.findall(r"^\| `([\w.]+)` \|", (ROOT / "docs/config.md").read_text(), re.M))
    keys = {".".join(key) for key, is_section in schema_keys() if not is_section}
    assert documented == {key for key in keys if not key.startswith("niftynet.")}


def test_a_dollar_in_the_name_of_an_existing_folder_is_no_variable():
    Path("a$b c").mkdir()
    assert config_of("data.images=a$b c/{case}.mha").data.images["image"].parent.name == "a$b c"
    with pytest.raises(UserError, match="variable b is not set"):
        config_of("data.images=a$b/{case}.mha")
