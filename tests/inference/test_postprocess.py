import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from segnet import UserError
from segnet.inference.postprocess import (
    agreed_postprocessing,
    fill_holes,
    keep_largest_components,
    postprocess,
)
from segnet.labels.scheme import LabelScheme
from segnet.volumes.volume import Image
from tests.models import AS_IT_IS, Counting, ensemble_of
from tests.plans import plan_of
from tests.scans import GRID
from tests.strategies import seeded, triples

ORGANS = LabelScheme({"background": (0,), "liver": (1,), "tumour": (7,)})


def plan_with(**inference):
    return plan_of(classes=dict(ORGANS.values)).model.with_inference(inference)


def drawn(*rows):
    return np.array([[list(map(int, row.replace(".", "0"))) for row in rows]], np.uint8)


def test_each_class_keeps_its_largest_piece():
    indices = drawn("1.113.331")
    keep_largest_components(indices, [1, 3])
    np.testing.assert_array_equal(indices, drawn("..11..33."))


def test_voxels_that_touch_at_a_corner_are_one_piece():
    indices = np.concatenate([drawn("1....1", ".....1"), drawn("......", ".11...")])
    keep_largest_components(indices, [1])
    assert np.argwhere(indices).tolist() == [[0, 0, 0], [1, 1, 1], [1, 1, 2]]


def test_classes_that_are_not_chosen_stay_as_they_are():
    indices = drawn("111.1.222.2", "1.1...2.2..", "111...222..")
    postprocess(indices, ORGANS, {"largest_component": ("liver",), "fill_holes": ("tumour",)})
    np.testing.assert_array_equal(indices, drawn("111...222.2", "1.1...222..", "111...222.."))


def test_models_agree_on_the_classes_that_all_of_them_postprocess():
    one = plan_with(largest_component=True, fill_holes=["7"])
    other = plan_with(largest_component=["Liver"], fill_holes=False)
    alone = {"largest_component": ("liver", "tumour"), "fill_holes": ("tumour",)}
    assert agreed_postprocessing([one]) == alone
    together = {"largest_component": ("liver",), "fill_holes": ()}
    assert agreed_postprocessing([one, other]) == together


@pytest.mark.parametrize(
    ("name", "message"), [("livr", "no class 'livr'.*'liver'"), ("0", "the background")]
)
def test_only_a_models_own_classes_can_be_postprocessed(name, message):
    with pytest.raises(UserError, match=f"inference.fill_holes.*{message}"):
        agreed_postprocessing([plan_with(fill_holes=[name])])


@seeded
@given(triples(st.integers(2, 9)), st.integers(0, 99))
def test_one_classes_holes_are_those_that_scipy_fills(shape, seed):
    indices = (np.random.default_rng(seed).random(shape) < 0.8).astype(np.uint8)
    expected = ndimage.binary_fill_holes(indices)
    fill_holes(indices, [1])
    np.testing.assert_array_equal(indices, expected)


def test_filling_takes_nothing_from_another_class_nor_what_lies_between_two():
    indices = drawn("1111111111", "1222111111", "12.21.21.1", "1222111111", "1111111.11")
    fill_holes(indices, [1, 2])
    expected = drawn("1111111111", "1222111111", "12221.2111", "1222111111", "1111111.11")
    np.testing.assert_array_equal(indices, expected)


def test_the_settings_switch_each_on():
    values = np.full((1, *GRID.shape), -1, np.float32)
    values[0, 2:7, 2:7, 2:7] = values[0, 9, 9, 9] = 1
    values[0, 4, 4, 4] = -1

    def voxels(*settings):
        sign = Counting(lambda image: image * image.new_tensor([-1, 1]).view(2, 1, 1, 1))
        model = ensemble_of(sign, AS_IT_IS, "data.spacing_mm=file", *settings)
        return model.predict(Image(values, GRID)).mask.array.sum()

    assert voxels() == 125
    assert voxels("inference.fill_holes=true") == 126
    assert voxels("inference.largest_component=true") == 124
    assert voxels("inference.largest_component=[1]", "inference.fill_holes=[]") == 124
