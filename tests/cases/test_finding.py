from pathlib import Path

import pytest

from segnet import UserError
from segnet.cases.case import labelled
from segnet.cases.patterns import cases_from_paths, find_cases
from segnet.cases.split import split_cases


def touch(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def found(images, labels, exclude=()):
    cases = find_cases({"image": Path(images)}, Path(labels), exclude)
    return {
        case.name: (str(case.images["image"]), case.label and str(case.label)) for case in cases
    }


def test_names_pair_exactly_and_a_label_map_is_never_an_image():
    touch("a1.mhd", "a1.raw", "a1_gt.mhd", "a10.mhd", "a10_gt.mhd", "._a1.mhd")
    assert found("{case}.mhd", "{case}_gt.mhd") == {
        "a1": ("a1.mhd", "a1_gt.mhd"),
        "a10": ("a10.mhd", "a10_gt.mhd"),
    }


def test_the_image_may_be_the_one_with_the_suffix():
    touch("a.nii", "a_mr.nii")
    assert found("{case}_mr.nii", "{case}.nii") == {"a": ("a_mr.nii", "a.nii")}


def test_folders_wildcards_brackets_and_repeated_names():
    touch("[x]/p 1/p 1_t2_0042.nii.gz", "[x]/p 1/other_t2_1.nii.gz", "[x]/p 1/gt.nrrd")
    assert found("[x]/{case}/{case}_t2_*.nii.gz", "[x]/{case}/gt.nrrd") == {
        "p 1": ("[x]/p 1/p 1_t2_0042.nii.gz", "[x]/p 1/gt.nrrd")
    }


def test_two_files_for_one_case_are_refused():
    touch("a/t2_1.nii", "a/t2_2.nii", "a/gt.nii")
    with pytest.raises(UserError, match="two files fit"):
        found("{case}/t2_*.nii", "{case}/gt.nii")


def test_a_pattern_that_finds_nothing_says_what_is_there():
    touch("scans/a.mha")
    with pytest.raises(UserError, match=r"scans holds a\.mha"):
        found("scans/{case}.mhd", "scans/{case}_gt.mhd")


def test_no_case_is_dropped_silently(caplog):
    touch("a.mhd", "a_gt.mhd", "b.mhd", "c_gt.mhd")
    with pytest.raises(UserError, match="c  has no file for 'image'"):
        found("{case}.mhd", "{case}_gt.mhd")
    cases = find_cases({"image": Path("{case}.mhd")}, Path("{case}_gt.mhd"), ["c", "d"])
    assert "there is no case 'd'" in caplog.text
    with pytest.raises(UserError, match="b  has no label map"):
        labelled(cases, skip_others=False)
    assert [case.name for case in labelled(cases, skip_others=True)] == ["a"]


def test_inputs_of_one_name_keep_what_tells_them_apart():
    touch("x/a/t2.nii", "x/b/t2.nii", "x/b/adc.nii", "x/b/notes.txt")
    cases = cases_from_paths([Path("x/a/t2.nii"), Path("x/b"), Path("x/b/../b/t2.nii")], "image")
    assert sorted(case.name for case in cases) == ["a/t2", "adc", "b/t2"]


@pytest.mark.parametrize(
    ("cases", "fraction", "held"), [(36, 0.2, 7), (2, 0.01, 1), (2, 0.9, 1), (3, 0, 0)]
)
def test_a_fraction_leaves_cases_on_both_sides(cases, fraction, held):
    names = [f"c{number}" for number in range(cases)]
    split = split_cases(names, fraction, seed=0)
    assert len(split.validation) == held
    assert sorted(split.training + split.validation) == sorted(names)


def test_the_split_follows_the_seed_and_not_the_order():
    names = [f"c{number}" for number in range(30)]
    first, reordered, other = (
        set(split_cases(order, 0.2, seed).validation)
        for order, seed in ((names, 0), (names[::-1], 0), (names, 1))
    )
    assert first == reordered != other


def test_an_impossible_split_is_refused():
    with pytest.raises(UserError, match="Did you mean 'Case02'"):
        split_cases(["Case02", "other"], ["Case2"], 0)
    with pytest.raises(UserError, match="no case to train on"):
        split_cases(["only"], 0.2, 0)
