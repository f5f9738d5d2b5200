"""Labels as people store them: any values, a file per structure, Slicer's segments."""

import csv
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

import segnet
from segnet import UserError
from segnet.config.schema import Data
from segnet.data.case import Case
from segnet.data.labels import ReadOptions, read_labels
from segnet.evaluation.metrics import dice_by_class
from segnet.labels.scheme import LabelScheme
from segnet.volumes.volume import LabelMap
from tests.data.projects import data_of
from tests.exports import save, write_segmentation
from tests.plans import setup_of
from tests.scans import GRID, dice, edit_voxels, make_case, on_grid, voxels

LIVER, TUMOUR = np.zeros((2, *GRID.shape), np.uint8)
LIVER[2:8, 3:14, 4:18], TUMOUR[4:6, 6:9, 8:12] = 1, 1
BOTH = LIVER + TUMOUR
NAMED = {"classes": {"liver": 1, "tumour": 2}}


def read(label=None, structures=None, **settings):
    case = Case("a", {"image": Path("a.mha")}, label, structures or {})
    return read_labels(case, GRID, ReadOptions.of(Data(**settings))).array


def stored(array, name="gt.mha"):
    return save(on_grid(array), Path(name))


def slicer(layers, segments, box=np.s_[:, :, :], path="a.seg.nrrd"):
    write_segmentation(Path(path), [on_grid(layer)[box] for layer in layers], segments)
    return Path(path)


@pytest.mark.parametrize("kind", ["i2", "u2", "i4", "u8", "f4", "f8"])
def test_values_with_gaps_are_read_from_any_type(kind):
    values = np.array([2, 64, 850])[BOTH]
    noisy = values * (1 - 1e-7) if kind.startswith("f") else values
    np.testing.assert_array_equal(read(stored(noisy.astype(kind))), values)


@pytest.mark.parametrize(("top", "kind"), [(1, "f4"), (255, "u1"), (255, "f4"), (1000, "i2")])
@pytest.mark.parametrize("order", [1, 3])
def test_a_blurred_mask_is_refused_as_such(top, kind, order):
    turned = ndimage.rotate(
        top * voxels(make_case(0)[1]).astype(float), 9, (1, 2), False, order=order
    )
    with pytest.raises(UserError, match="is a mask that was blurred by interpolation"):
        read(stored((turned.clip(0, top) if kind == "u1" else turned).astype(kind)))


@pytest.mark.parametrize("change", [lambda a: a, lambda a: a / 7, lambda a: a // 8 * LIVER])
def test_an_image_is_refused_as_such_even_with_classes_declared(change):
    for settings in ({}, NAMED):
        with pytest.raises(UserError, match="is an image, and no label map"):
            read(stored(change(voxels(make_case(0)[0]))), **settings)


def test_many_classes_are_no_blur_and_thin_ones_can_be_declared():
    atlas = np.kron(np.arange(5 * 6 * 11).reshape(5, 6, 11), np.ones((2, 3, 2), int))
    np.testing.assert_array_equal(read(stored(atlas)), atlas)
    layers = np.indices(GRID.shape)[0]
    declared = {str(value): value for value in range(1, 10)}
    np.testing.assert_array_equal(read(stored(layers), classes=declared), layers)


def test_a_value_in_two_classes_or_both_a_class_and_ignored_is_refused(refusal):
    assert "value 2 is listed twice, in a and b" in refusal("data.classes={a: [1, 2], b: 2}")
    assert "a value of the class a" in refusal("data.classes={a: 1}", "data.ignore_label=1")
    assert "no class 'lvier'. Did you mean 'liver'" in refusal(
        "data.classes={liver: 1}", "data.regions={all: [lvier]}"
    )


def test_a_priority_says_which_structure_wins():
    masks = {"Tumour": stored(TUMOUR * 255, "t.mha"), "LIVER": stored(LIVER, "l.nii.gz")}
    for priority in (["tumour"], ["Tumour", "liver"]):
        for ordered in (masks, dict(reversed(masks.items()))):
            np.testing.assert_array_equal(read(None, ordered, priority=priority, **NAMED), BOTH)
    np.testing.assert_array_equal(read(None, masks, priority=["liver"], **NAMED), LIVER)


def test_aliases_join_structures_or_leave_them_out():
    masks = {"Leber": stored(LIVER, "l.mha"), "met_1": stored(TUMOUR, "t.mha")}
    for aliases in ({"liver": ["leber", "Met 1"]}, {"liver": "leber", "background": "met_1"}):
        np.testing.assert_array_equal(read(None, masks, aliases=aliases, **NAMED), LIVER)
    with pytest.raises(UserError, match="holds the values 1, 2"):
        read(None, {"liver": stored(BOTH)}, **NAMED)


@pytest.mark.parametrize("box", [np.s_[:, :, :], np.s_[4:18, 3:14, 2:8], np.s_[:, :, :8]])
@pytest.mark.parametrize(
    ("layers", "segments"),
    [
        ([BOTH], {"liver": (0, 1), "tumour": (0, 2)}),
        ([np.array([0, 2, 1])[BOTH]], {"Tumour": (0, 1), "Liver": (0, 2)}),
        ([TUMOUR * 3, LIVER], {"liver": (1, 1), "tumour": (0, 3)}),
        ([LIVER, TUMOUR], {"liver": (0, None), "tumour": (1, None)}),
    ],
)
def test_slicers_segments_are_matched_by_name_layered_or_cropped(layers, segments, box):
    found = read(slicer(layers, segments, box), priority=["tumour"], **NAMED)
    np.testing.assert_array_equal(found, BOTH)


def test_empty_unknown_and_nameless_segments():
    assert not read(slicer([LIVER], {"liver": (0, 1)}, np.s_[:1, :1, :1]), **NAMED).any()
    with pytest.raises(UserError, match=r"has no 'tumour', but 'Tumor'"):
        read(slicer([BOTH], {"liver": (0, 1), "Tumor": (0, 2)}), **NAMED)
    with pytest.raises(UserError, match="value 2 belongs to no segment"):
        read(slicer([BOTH], {"liver": (0, 1)}), **NAMED)


def test_names_become_classes_and_the_user_says_what_a_missing_one_means(project, refusal):
    for number in range(5):
        Path(f"scans/Case0{number}_segmentation.mhd").unlink()
        segments = {"Läsion": (0, 1), "Liver": (0, 2)} if number < 2 else {"liver": (0, 2)}
        array = np.array([0, 2, 2 if number else 1])[BOTH]
        slicer([array], segments, np.s_[2:20, 3:14, 2:8], f"scans/Case0{number}.seg.nrrd")
    labels, key = "data.labels=scans/{case}.seg.nrrd", "data.missing_structures"
    for message in (refusal(labels), refusal(labels, key + "={liver: absent}")):
        assert "3 of 5 cases" in message and key in message  # Case01's segment is empty.
        assert "Case04  has no file or segment for 'Läsion'" in message
    cases = data_of(project, labels, key + "={Läsion: not_drawn}").dataset.cases
    assert [set(case.not_drawn) for case in cases] == [set(), set(), *[{"Läsion"}] * 3]
    assert "no class 'Lesion'" in refusal(labels, key + "={Lesion: absent}")
    for meaning in ("absent", "{läsion: absent}"):
        scheme = data_of(project, labels, f"{key}={meaning}", "data.validation=0").dataset.scheme
        assert scheme.values == {"background": (0,), "liver": (1,), "Läsion": (2,)}


def test_label_maps_that_lack_a_usual_class_are_named(project, caplog):
    for number in (0, 2, 3):
        edit_voxels(f"scans/Case0{number}_segmentation.mhd", np.s_[:2, :4, :4], 2)
    data_of(project, "data.missing_structures={2: absent}")
    assert "is drawn in" not in caplog.text
    data_of(project)
    assert "class 2 is drawn in 3 cases, but not in Case01, Case04," in caplog.text


@pytest.mark.parametrize("classes", ["", "{gland: 255}"])
def test_masks_of_1_beside_masks_of_255_are_one_class(project, classes):
    for number in range(3):
        save(make_case(number, 255)[1], Path(f"scans/Case0{number}_segmentation.mhd"))
    setup = setup_of(project, f"data.classes={classes}", "data.validation=0")
    assert list(setup.dataset.scheme.values.values()) == [(0,), (255,)]
    for number, case in enumerate(setup.loader.cases):
        assert case.labels.array.sum() == voxels(make_case(number)[1]).sum()


def test_predictions_of_1_are_scored_against_masks_of_255():
    for number in range(3):
        save(make_case(number, 255 if number else 1)[1], Path(f"labels/c{number}.mha"))
        save(make_case(number)[1], Path(f"masks/c{number}.mha"))
    segnet.evaluate(predictions="masks", labels="labels", output="out")
    rows = csv.DictReader(Path("out/cases.csv").read_text().splitlines())
    assert [(row["class"], float(row["dice"])) for row in rows] == [("1", 1)] * 3


def test_1_and_255_stay_two_classes_if_a_case_has_both(project):
    save(make_case(0, 255)[1], Path("scans/Case00_segmentation.mhd"))
    edit_voxels("scans/Case01_segmentation.mhd", np.s_[:2, :4, :4], 255)
    assert data_of(project).dataset.scheme.foreground_names == ["1", "255"]


def test_ignored_voxels_have_no_weight_and_every_fourth_slice_is_enough(project):
    for number in range(5):
        undrawn = np.arange(10) % 4 != number % 4
        edit_voxels(f"scans/Case0{number}_segmentation.mhd", undrawn, 255)
    settings = ["data.ignore_label=255", "training.steps=40"]
    batch = setup_of(project, *settings).loader.draw(0)
    assert set(batch.weight.unique().tolist()) == set(batch.target.unique().tolist()) == {0, 1}
    scan, labels = make_case(99)
    mask = segnet.Model.load(segnet.train(project, overrides=settings)).predict(scan)
    assert set(np.unique(voxels(mask))) == {0, 1} and dice(mask, labels) > 0.85


def test_scribbles_may_use_0_for_what_is_not_drawn(project):
    for number in range(5):
        edit_voxels(f"scans/Case0{number}_segmentation.mhd", np.s_[0], 2)
    settings = ["data.ignore_label=0", "data.classes={gland: 1, background: 2}"]
    setup = setup_of(project, *settings, "data.validation=0")
    assert setup.dataset.scheme == LabelScheme(
        {"background": (2,), "gland": (1,)}, 0, leaves_out=True
    )
    labels = setup.loader.cases[0].labels
    expected = np.array([2, 1, 0])[voxels("scans/Case00_segmentation.mhd")]
    np.testing.assert_array_equal(labels.array, expected)


def test_dice_leaves_out_ignored_voxels_and_scores_regions():
    values = {"background": (0,), "liver": (1,), "tumour": (2,)}
    scheme = LabelScheme(values, ignored=9, regions={"all": ("1", "Tumour")})
    drawn = BOTH.copy()
    drawn[5:] = 9
    scores = dice_by_class(LabelMap(LIVER, GRID), LabelMap(drawn, GRID), scheme)
    assert scores == {"liver": 2 * 450 / (462 + 450), "tumour": 0, "all": 1}


def test_a_case_with_no_foreground_is_listed(cli, project):
    sitk.WriteImage(make_case(2)[1] * 0, "scans/Case02_segmentation.mhd")
    assert "Nothing is drawn in: Case02" in cli("check", "-c", project).stdout
