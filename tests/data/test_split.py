import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from segnet import UserError
from segnet.config.schema import Data
from segnet.data.case import Case
from segnet.data.split import split_cases
from segnet.stored.run import Split
from tests.data.projects import data_of
from tests.scans import edit_voxels
from tests.strategies import seeded, seeds

NAMES = st.lists(st.text("abc0123", min_size=1, max_size=6), min_size=2, max_size=40, unique=True)


def held_out(names, validation=0.2, seed=0):
    data = Data(validation=validation, group_by=())
    split = split_cases([Case(name, {}) for name in names], data, seed)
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
    before = split_cases(cases[:2], Data(group_by=()), seed)
    after = split_cases(cases, Data(group_by=()), seed, before)
    assert set(before.validation) <= set(after.validation)
    assert set(before.training) <= set(after.training)


def test_an_earlier_split_that_parted_patients_is_drawn_anew():
    names = tuple(f"p{number}_frame{frame}" for number in range(20) for frame in (1, 2))
    before = Split(training=names[::2], validation=names[1::2], seed=0, fraction=0.2)
    cases = [Case(name, {}) for name in names]
    assert split_cases(cases, Data(), 0, before) == split_cases(cases, Data(), 0)


def test_an_impossible_split_is_refused():
    with pytest.raises(UserError, match="Did you mean 'Case02'"):
        held_out(["Case02", "other"], ["Case2"])
    with pytest.raises(UserError, match="no case to train on"):
        held_out(["only"])


def test_one_sided_classes_get_a_warning(project, caplog):
    edit_voxels("scans/Case01_segmentation.mhd", np.s_[:2, :4, :4], 2)
    edit_voxels("scans/Case04_segmentation.mhd", np.s_[:2, :4, :4], 3)
    data_of(project, "data.validation=[Case04]")
    assert "only validation cases hold class 3" in caplog.text
    assert "no validation case holds class 2" in caplog.text
