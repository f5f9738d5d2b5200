"""Configs as people type and paste them."""

from pathlib import Path

import pytest

from segnet import UserError, load_config

CLEAN = """\
model_dir: run
data:
  images: "s/{case}.mhd"
  exclude:
    - a1
  classes: {liver: 1, kidney: 2}
training:
  steps: 5
"""


def load(text):
    Path("config.yaml").write_text(text, encoding="utf-8")
    return load_config("config.yaml")


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        (" ", "\u00a0"),
        (":", "\u00a0:"),
        (": ", ":\t"),
        ("  ", "\t"),
        ("  steps", "\tsteps"),
        ("run", "run\u00a0# It's new"),
        ("run", "\u200brun\u202f"),
        ('"s/{case}.mhd"', "\u201cs\\{case}.mhd\u201d"),
        ("5", "'5'  # Few"),
        (CLEAN, f"```yaml\n{CLEAN}```"),
    ],
)
def test_a_typed_config_is_read_as_meant(clean, typed):
    assert load(CLEAN.replace(clean, typed)) == load(CLEAN)


def test_a_name_keeps_the_odd_characters_inside_it():
    name = "Anna\u2019s\u00a0run"
    assert load(CLEAN.replace("run", name)).model_dir.name == name


@pytest.mark.parametrize(
    ("clean", "typed", "message"),
    [
        ("  classes", "  test:\n\tlabels: x\n  classes", "line 7 is indented with a tab"),
        ("5", "5\u00a0000", r"line 8: .* U\+00A0 \(no-break space\)"),
        ("5", "5 ; few", "line 8: .* ';' starts no comment"),
        ("model_dir:", "model_dir\uff1a", r"line 1: .* U\+FF1A"),
        ("model_dir: ", "model_dir:", "line 1: .* a colon and a space"),
        ("run", '"runs\\new"', "line 1: .* a backslash"),
    ],
)
def test_what_is_in_doubt_is_named_with_its_line(clean, typed, message):
    with pytest.raises(UserError, match=message):
        load(CLEAN.replace(clean, typed))
