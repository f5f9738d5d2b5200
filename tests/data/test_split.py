import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import segnet
from segnet import UserError
from segnet.config.schema import Data
from segnet.data.case import Case
from segnet.data.split import split_cases
from tests.scans import edit_voxels, write_cases
from tests.strategies import seeded, seeds

NAMES = st.lists(st.text("abc0123", min_size=1, max_size=6), min_size=2, max_size=40, unique=True)


def held_out(names, validation=0.2, seed=0):
    split = split_cases([Case(name, {}) for name in names], Data(validation=validation), seed)
    assert sorted(split.training + split.validation) == sorted(names)
    return set(split.validation)


@seeded
@given(NAMES, st.floats(0.001, 0.999), seeds)
def test_a_fraction_leaves_cases_on_both_sides_whatever_their_order(names, fraction, seed):
    assert 0 < len(held_out(names, fraction, seed)) < len(names)
    assert held_out(names, fraction, seed) == held_out(names[::-1], fraction, seed)
    assert not held_out(names, 0, seed)


@seeded
@given(st.integers(10, 200), NAMES, seeds)
def test_numbered_cases_get_their_share_and_new_cases_move_none(count, new, seed):
    old = [f"Case{number:03}" for number in range(count)]
    assert abs(len(held_out(old, seed=seed)) - 0.2 * count) < 3
    assert held_out(new + old + ["Case777"], seed=seed) & set(old) == held_out(old, seed=seed)


def test_the_split_follows_the_seed():
    names = [f"c{number}" for number in range(30)]
    assert len({frozenset(held_out(names, seed=seed)) for seed in range(5)}) == 5


@seeded
@given(NAMES, seeds)
def test_even_a_case_that_had_to_fill_an_empty_side_stays_there(names, seed):
    cases = [Case(name, {}) for name in names]
    before = split_cases(cases[:2], Data(), seed)
    after = split_cases(cases, Data(), seed, before)
    assert set(before.validation) <= set(after.validation)
    assert set(before.training) <= set(after.training)


def test_an_impossible_split_is_refused():
    with pytest.raises(UserError, match="Did you mean 'Case02'"):
        held_out(["Case02", "other"], ["Case2"])
    with pytest.raises(UserError, match="no case to train on"):
        held_out(["only"])


def test_a_patient_stays_on_one_side(project, refusal):
    write_cases(Path("scans"), count=16, first=5)
    patient = r"data.patient=^Case(\d)"
    message = refusal(patient, "data.validation=[Case20, Case11]")
    assert "Case20 validates" not in message
    assert "Case11 validates, and Case10, Case12" in message
    assert "Case20  data.patient, e(0|1), finds no patient" in refusal("data.patient=e(0|1)")
    segnet.train(project, overrides=[patient, "data.validation=0.5"])
    split = json.loads(Path("run/split.json").read_text())
    one, other = ({name[:5] for name in split[side]} for side in ("training", "validation"))
    assert one and other and not one & other


def test_twins_across_the_split_and_one_sided_classes_get_a_warning(cli, project):
    shutil.copy("scans/Case00.raw", "scans/Case04.raw")
    edit_voxels("scans/Case01_segmentation.mhd", np.s_[:2, :4, :4], 2)
    edit_voxels("scans/Case04_segmentation.mhd", np.s_[:2, :4, :4], 3)
    warnings = cli("check", "-c", project, "--set", "data.validation=[Case04]").stderr
    assert "so scores will flatter: Case04 = Case00" in warnings
    assert "only validation cases hold class 3" in warnings
    assert "no validation case holds class 2" in warnings
