import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import segnet
from segnet import UserError
from segnet.inference.pieces import confidence_of
from segnet.inference.postprocess import Postprocessing, agreed_postprocessing, postprocess
from segnet.labels.scheme import LabelScheme
from segnet.volumes.volume import Image
from tests.models import AS_IT_IS, Counting, ensemble_of
from tests.plans import plan_of
from tests.scans import GRID, make_case, on_grid, voxels
from tests.strategies import seeded, triples

ORGANS = LabelScheme({"background": (0,), "liver": (1,), "tumour": (7,)})
BOTH = ("liver", "tumour")
# How sure the network is of a voxel's class, by a letter. Any other voxel is certain.
SURENESS = {"a": 0.6, "b": 0.75, "c": 0.95, "d": 0.99}


def drawn(*rows):
    return np.array([[list(map(int, row.replace(".", "0"))) for row in rows]], np.uint8)


def processed(indices, *sureness, **steps):
    best = torch.ones(1, *indices.shape)
    if sureness:
        best[0, 0] = torch.tensor([[SURENESS.get(own, 1) for own in row] for row in sureness])
    indices = indices.copy()
    said = postprocess(indices, confidence_of(best), ORGANS, Postprocessing(**steps))
    return indices, said


def test_on_request_each_class_keeps_its_largest_piece_however_sure_the_others_are():
    indices, said = processed(drawn("1.112.221"), largest_component=BOTH)
    np.testing.assert_array_equal(indices, drawn("..11..22."))
    assert said == [
        "removed 2 smaller pieces of class liver (2 voxels)",
        "removed 1 smaller piece of class tumour (1 voxel)",
    ]


def test_voxels_that_touch_at_a_corner_are_one_piece():
    indices = np.concatenate([drawn("1....1", ".....1"), drawn("......", ".11...")])
    indices, _ = processed(indices, largest_component=BOTH)
    assert np.argwhere(indices).tolist() == [[0, 0, 0], [1, 1, 1], [1, 1, 2]]


def test_classes_that_are_not_chosen_stay_as_they_are():
    indices = drawn("111.1.222.2", "1.1...2.2..", "111...222..")
    indices, _ = processed(indices, largest_component=("liver",), fill_holes=("tumour",))
    np.testing.assert_array_equal(indices, drawn("111...222.2", "1.1...222..", "111...222.."))


@pytest.mark.parametrize(
    ("before", "sureness", "after", "sparse"),
    [
        ("111111......11", "------......aa", "111111........", False),
        ("111111......11", "------......ac", "111111......11", False),  # One sure voxel.
        ("111111......11", "bbbbbb......bb", "111111......11", False),  # It is sure of little.
        ("111111.....111", "------.....aaa", "111111.....111", False),  # It is large.
        ("11111111.1...1", "--------.a...a", "11111111.1....", False),  # It is near.
        ("111..1.1...111", "---..a.a...---", "111..1.1...111", False),  # They lie between two.
        ("1111111.....11", "abbdbba.....--", "1111111.....11", False),
        ("1111111.....11", "abbdbba.....--", "............11", True),
        ("111111......11", "------......cc", "111111......11", True),  # Sure throughout.
    ],
)
def test_by_default_only_a_far_small_unsure_piece_goes(before, sureness, after, sparse):
    indices, said = processed(drawn(before), sureness, unsure_pieces=BOTH, strict=sparse)
    np.testing.assert_array_equal(indices, drawn(after))
    assert bool(said) == (before != after)


def test_a_removed_piece_leaves_no_hole_in_the_class_round_it():
    indices = drawn("222....111", "222....121", "222....111")
    indices, said = processed(indices, "-" * 10, "--------a-", "-" * 10, unsure_pieces=BOTH)
    np.testing.assert_array_equal(indices, drawn(*["222....111"] * 3))
    assert said == ["removed 1 unsure piece of class tumour (1 voxel)"]


def test_by_default_a_hole_that_the_network_is_sure_of_stays():
    indices = drawn("1111111", "1..1..1", "1111111")
    indices, said = processed(indices, "-" * 7, "-ab-ac-", "-" * 7, unsure_holes=BOTH)
    np.testing.assert_array_equal(indices, drawn("1111111", "1111..1", "1111111"))
    assert said == ["filled 1 unsure hole of class liver (2 voxels)"]


@seeded
@given(triples(st.integers(2, 9)), st.integers(0, 99))
def test_one_classes_holes_are_those_that_scipy_fills(shape, seed):
    indices = (np.random.default_rng(seed).random(shape) < 0.8).astype(np.uint8)
    filled, _ = processed(indices, fill_holes=BOTH)
    np.testing.assert_array_equal(filled, ndimage.binary_fill_holes(indices))


def test_filling_takes_nothing_from_another_class_nor_what_lies_between_two():
    indices = drawn("1111111111", "1222111111", "12.21.21.1", "1222111111", "1111111.11")
    expected = drawn("1111111111", "1222111111", "12221.2111", "1222111111", "1111111.11")
    np.testing.assert_array_equal(processed(indices, fill_holes=BOTH)[0], expected)


def plan_with(*settings, **labels):
    return plan_of(*settings, classes=dict(ORGANS.values), **{"single_pieces": ()} | labels).model


@pytest.mark.parametrize(
    ("settings", "labels", "expected"),
    [
        ((), {}, Postprocessing()),
        ((), {"single_pieces": ("liver",)}, Postprocessing(unsure_pieces=("liver",))),
        ((), {"solid": BOTH}, Postprocessing(unsure_holes=BOTH)),
        ((), {"sparse": 3}, Postprocessing(unsure_pieces=BOTH, strict=True)),
        (["inference.largest_component=false"], {"single_pieces": BOTH}, Postprocessing()),
        (["inference.fill_holes=['7']"], {"solid": BOTH}, Postprocessing(fill_holes=("tumour",))),
    ],
)
def test_the_labels_choose_the_classes_unless_a_key_does(settings, labels, expected):
    assert agreed_postprocessing([plan_with(*settings, **labels)]) == expected


def test_an_ensemble_goes_only_as_far_as_all_its_models():
    one = plan_with("inference.largest_component=true", "inference.fill_holes=true")
    other = plan_with("inference.largest_component=[Liver]", solid=("tumour",))
    expected = Postprocessing(largest_component=("liver",), unsure_holes=("tumour",))
    assert agreed_postprocessing([one, other]) == expected


@pytest.mark.parametrize(
    ("name", "message"), [("livr", "no class 'livr'.*'liver'"), ("'0'", "the background")]
)
def test_only_a_models_own_classes_can_be_postprocessed(name, message):
    with pytest.raises(UserError, match=f"inference.fill_holes.*{message}"):
        agreed_postprocessing([plan_with(f"inference.fill_holes=[{name}]")])


@pytest.mark.parametrize(
    ("settings", "count"),
    [
        ([], 125 - 1 + 1),
        (["inference.largest_component=false", "inference.fill_holes=false"], 125 - 2 + 2),
        (["inference.largest_component=true"], 125 - 1),
        (["inference.fill_holes=true"], 125 + 1),
        (["inference.largest_component=[1]", "inference.fill_holes=[]"], 125 - 2),
    ],
)
def test_a_prediction_says_what_changed(settings, count):
    logits = np.full((1, *GRID.shape), -4, np.float32)
    logits[0, 2:7, 2:7, 2:7] = logits[0, 2, 9, 9] = 4
    logits[0, 9, 15, 19], logits[0, 3, 3, 3], logits[0, 5, 5, 5] = 0.2, -0.2, -4
    sign = Counting(lambda image: image * image.new_tensor([-1, 1]).view(2, 1, 1, 1))
    keys = (AS_IT_IS, "data.spacing_mm=file", "data.orientation=SAR", *settings)
    model = ensemble_of(sign, *keys, single_pieces=("1",), solid=("1",))
    prediction = model.predict(Image(logits, GRID))
    assert prediction.mask.array.sum() == count
    assert (prediction.mask.array == (logits[0] > 0)).all() == (not prediction.postprocessed)


def test_a_second_lesion_survives_though_each_training_scan_had_one(trained):
    one, other = (voxels(make_case(seed)[0]) for seed in (7, 8))
    other[:4] = other[0]  # It is the smaller.
    scan, run = on_grid(np.concatenate([one, other], axis=2)), trained.parent / "run"
    for settings, pieces in (([], 2), (["inference.largest_component=true"], 1)):
        mask = voxels(segnet.Model.load(run, settings).predict(scan))
        assert ndimage.label(mask)[1] == pieces
