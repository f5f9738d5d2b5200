import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from segnet import UserError
from segnet.data.inbox import cases_from_paths
from segnet.data.patterns import find_cases
from tests.strategies import seeded


def touch(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def found(images, labels):
    cases = find_cases({"image": Path(images)}, Path(labels))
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
    (case,) = find_cases({"image": Path("{case}/t2_*.nii")}, Path("{case}/gt.nii"))
    assert "two files fit" in str(case.problem) and "a/t2_2.nii" in str(case.problem)


def test_a_pattern_that_finds_nothing_says_what_is_there():
    touch("scans/a.mha")
    with pytest.raises(UserError, match=r"scans holds a\.mha"):
        found("scans/{case}.mhd", "scans/{case}_gt.mhd")


def test_no_case_is_dropped_silently(cli, project, refusal):
    Path("scans/Case01.mhd").unlink()
    Path("scans/Case02_segmentation.mhd").unlink()
    assert "Case01  has no file for 'image'" in refusal("data.unlabelled=skip")
    assert "Case02  has no label map" in refusal("data.exclude=Case01")
    for misspelt in ("case_1", "Case01.mhd"):
        assert "write 'Case01'" in refusal(f"data.exclude={misspelt}")
    settings = ("--set=data.exclude=[Case01, Case9]", "--set=data.unlabelled=skip")
    result = cli("check", "-c", project, *settings)
    assert "there is no case 'Case9'" in result.stderr
    assert "Skipping 1 case with no label map: Case02" in result.stdout
    assert "Cases: 2 to train on, 1 to validate" in result.stdout


def test_extensions_fit_in_any_letter_case_and_a_star_fits_all():
    touch("a.MHD", "a_gt.Nii.GZ", "b.c.mhd", "b.c_gt.nii.gz", "b.c_gt.txt")
    expected = {"a": ("a.MHD", "a_gt.Nii.GZ"), "b.c": ("b.c.mhd", "b.c_gt.nii.gz")}
    assert found("{case}.mhd", "{case}_gt.nii.gz") == found("{case}.*", "{case}_gt.*") == expected


def test_both_spellings_of_an_accent_are_one_name():
    touch("a/Mu\u0308ller.nii", "b/M\u00fcller.nii")
    assert list(found("a/{case}.nii", "b/{case}.nii").items()) == [
        ("M\u00fcller", ("a/Mu\u0308ller.nii", "b/M\u00fcller.nii"))
    ]


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("{case}/ct.nii", "{case}/{class}.nii"),
        ("{case}.nii", "{case}_{class}.nii"),
        ("{case}_ct.nii", "{case}_{class}.nii"),
        ("{case}.nii", "masks/{class}/{case}.nii"),
    ],
)
def test_structures_are_told_from_images_and_from_case_names(images, labels):
    names, classes = ("p_1", "p_10"), ("liver", "liver_tumour", "left kidney")
    for name in names:
        touch(
            *(
                p.replace("{case}", name).replace("{class}", c)
                for c in classes
                for p in (images, labels)
            )
        )
    cases = find_cases({"image": Path(images)}, Path(labels))
    assert [(c.name, set(c.structures), c.problem) for c in cases] == [
        (name, set(classes), None) for name in names
    ]


@seeded
@given(st.sets(st.text("a1 .%[]()é肝-", min_size=1, max_size=5).map("x{}".format), min_size=1))
def test_any_names_pair_with_themselves_alone(names):
    folder = Path(tempfile.mkdtemp(dir="."))
    touch(*(folder / f"{name}{end}" for name in names for end in (".nii", "_gt.nii")))
    assert found(folder / "{case}.nii", folder / "{case}_gt.nii") == {
        name: (f"{folder / name}.nii", f"{folder / name}_gt.nii") for name in names
    }


def test_inputs_of_one_name_keep_what_tells_them_apart():
    touch("x/a/t2.nii", "x/b/t2.nii", "x/b/adc.nii", "x/b/notes.txt")
    cases = cases_from_paths([Path("x/a/t2.nii"), Path("x/b"), Path("x/b/../b/t2.nii")], "image")
    assert sorted(case.name for case in cases) == ["a/t2", "adc", "b/t2"]
