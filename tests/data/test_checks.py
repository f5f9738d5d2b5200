"""Mistakes in the data, as a user meets them: exit status 2, before step 1."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from segnet import UserError
from segnet.config.schema import Data
from segnet.labels.resolve import resolve_for_training
from segnet.labels.scheme import LabelScheme
from segnet.runtime.parallel import ErrorCollector
from segnet.volumes.volume import LabelMap
from tests.plans import setup_of
from tests.scans import GRID, edit_voxels, make_case, on_grid, write_cases


def resolved(counts, declared=None, number=None):
    data = Data(classes=declared, num_classes=number)
    return resolve_for_training(LabelScheme.declared(data), counts, {}, ErrorCollector(len(counts)))


@pytest.mark.parametrize("setting", ["data.classes={gland: 1}", "data.num_classes=2"])
def test_a_stray_value_is_named_with_its_case_and_count(refusal, setting):
    edit_voxels("scans/Case03_segmentation.mhd", np.s_[0, :3, :4], 7)
    edit_voxels("scans/Case01_segmentation.mhd", np.s_[0, 0, 0], -1)
    message = refusal(setting)
    assert "2 of 5 cases" in message
    assert "Case03  value 7 (12 voxels)" in message
    assert "Case01  value -1 (1 voxel)" in message
    assert "one organ and its background make 2" in message


def test_160_classes_are_explained_in_plain_words(refusal):
    message = refusal("data.num_classes=160")
    assert "num_classes is 160, but the label maps hold 2 classes" in message
    assert "nothing to do with the brightness" in message
    assert "set num_classes to 2" in message


def test_problems_of_all_cases_are_listed_together(refusal):
    sitk.WriteImage(make_case(0)[1][:, :, :9], "scans/Case00_segmentation.mhd")
    moved = make_case(2)[1]
    moved.SetOrigin((0, 0, 0))
    sitk.WriteImage(moved, "scans/Case02_segmentation.mhd")
    Path("scans/Case04_segmentation.raw").unlink()
    Path("scans/Case04.raw").write_bytes(b"cut")
    edit_voxels("scans/Case01_segmentation.mhd", np.s_[0, :3, :4], 7)
    write_cases(Path("scans"), count=3, first=5)
    for name in ("Case05.mhd", "Case06_segmentation.mhd"):
        Path("scans", name).unlink()
    write_cases(Path("test"), count=1, first=9)
    Path("test/Case09.raw").unlink()
    message = re.sub(
        "  +", "  ", refusal("data.classes={a: 1}", "data.test.images=test/{case}.mhd")
    )
    assert "7 of 9 cases" in message
    assert "Case00  the label map has 9 slices, the image 10" in message
    assert "Case01  value 7 (12 voxels) is not in data.classes" in message
    assert "Case04.raw is cut short" in message
    assert "Case05  has no file for 'image'" in message
    assert "Case06  has no label map" in message
    assert "test/Case09  " in message
    assert "origin (0, 0, 0)" in message
    assert "data.trust_headers" in message
    assert "Case04_segmentation.raw, which is missing" in message


def test_images_given_as_label_maps_are_refused(refusal):
    for number in range(5):
        sitk.WriteImage(make_case(number)[0], f"scans/Case0{number}_segmentation.mhd")
    assert "Case03_segmentation.mhd is an image, and no label map" in refusal()


def test_empty_label_maps_are_refused(refusal):
    for number in range(5):
        edit_voxels(f"scans/Case0{number}_segmentation.mhd", ..., 0)
    assert "nothing to learn" in refusal()


def test_a_case_with_other_channels_is_named(refusal):
    sitk.WriteImage(sitk.Compose([make_case(0)[0]] * 2), "scans/Case01.mhd")
    assert "Case01  has 2 channels where the others have 1" in refusal()


def test_a_channel_of_another_place_is_refused(refusal):
    shutil.copytree("scans", "adc")
    sitk.WriteImage(on_grid(np.ones(GRID.shape), origin=(0, 0, 0)), "adc/Case01.mhd")
    patterns = ("data.images.t2=scans/{case}.mhd", "data.images.adc=adc/{case}.mhd")
    for stray in Path("adc").glob("*_segmentation.*"):
        stray.unlink()
    assert "adc/Case01.mhd shows another place than the first channel" in refusal(*patterns)


def test_test_scans_cannot_be_training_scans(refusal):
    assert "both find Case00" in refusal("data.test.images=scans/{case}.mhd")


@pytest.mark.parametrize("change", ["other axis order", "lost header", "one empty case"])
def test_label_maps_that_differ_harmlessly_give_the_same_labels(project, change):
    labels = make_case(2)[1]
    changed = {
        "other axis order": sitk.DICOMOrient(labels, "SAR"),
        "lost header": sitk.GetImageFromArray(sitk.GetArrayFromImage(labels)),
        "one empty case": labels * 0,
    }
    before = setup_of(project, "data.validation=0").loader.cases[2].labels.array.tobytes()
    sitk.WriteImage(changed[change], "scans/Case02_segmentation.mhd")
    trust = f"data.trust_headers={change != 'lost header'}"
    after = setup_of(project, "data.validation=0", trust).loader.cases[2].labels.array.tobytes()
    assert (before == after) == (change != "one empty case")


def test_merged_values_become_one_index_and_are_written_as_the_first():
    counts = {"a": {0: 1, 2: 1, 64: 1, 850: 1}}
    classes = resolved(counts, {"inner": [850], "outer": [64, 2]})
    array = np.resize(np.array([0, 2, 64, 850], np.int16), GRID.shape)
    indices = classes.to_indices(LabelMap(array, GRID))
    assert indices.array.flat[:4].tolist() == [0, 2, 2, 1]
    assert classes.to_values(indices).array.flat[:4].tolist() == [0, 64, 64, 850]


def test_classes_default_to_the_values_found_with_a_warning_for_a_lone_one(caplog):
    counts = {"a": {0: 9, 255: 50}, "b": {0: 9, 255: 50, 3: 20}, "c": {0: 9}}
    expected = LabelScheme({"background": (0,), "3": (3,), "255": (255,)})
    assert resolved(counts) == expected
    assert "3 in b (20 voxels)" in caplog.text


def test_classes_that_are_never_drawn_get_a_warning(caplog):
    declared = {str(value): [value] for value in range(1, 160)}
    assert len(resolved({"a": {0: 9, 1: 5}}, declared, 160)) == 160
    assert "158 of the 160 classes are in no label map" in caplog.text


@pytest.mark.parametrize(
    ("odd", "said"), [({-1: 30}, "-1 in c (30 voxels)"), ({2: 4}, "2 in c (4")]
)
def test_slips_and_the_traces_of_interpolation_do_not_become_classes(odd, said):
    counts = dict.fromkeys("abc", {0: 900, 1: 500} | odd)
    with pytest.raises(UserError, match=rf"(?s){re.escape(said)}.*data\.classes"):
        resolved(counts)
    assert len(resolved(counts, {"background": [0, *odd], "organ": [1]})) == 2


def test_a_class_named_background_is_the_background():
    classes = resolved({"a": {1: 9, 2: 5}}, {"organ": [2], "background": [1]})
    assert list(classes.values.items()) == [("background", (1,)), ("organ", (2,))]


def test_a_split_that_leaves_nothing_to_learn_is_refused(refusal):
    for number in range(4):
        edit_voxels(f"scans/Case0{number}_segmentation.mhd", ..., 0)
    assert "nothing is drawn in any training case" in refusal("data.validation=[Case04]")
