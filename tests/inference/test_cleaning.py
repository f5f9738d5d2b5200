import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from segnet.inference.cleaning import fill_holes, keep_largest_components
from segnet.volumes.volume import Image
from tests.models import AS_IT_IS, Counting, segmenter_of
from tests.scans import GRID
from tests.strategies import seeded, triples


def drawn(*rows):
    return np.array([[list(map(int, row.replace(".", "0"))) for row in rows]], np.uint8)


def test_each_class_keeps_its_largest_piece():
    indices = drawn("1.113.331")
    keep_largest_components(indices)
    np.testing.assert_array_equal(indices, drawn("..11..33."))


@seeded
@given(triples(st.integers(2, 9)), st.integers(0, 99))
def test_one_classes_holes_are_those_that_scipy_fills(shape, seed):
    indices = (np.random.default_rng(seed).random(shape) < 0.8).astype(np.uint8)
    expected = ndimage.binary_fill_holes(indices)
    fill_holes(indices)
    np.testing.assert_array_equal(indices, expected)


def test_filling_takes_nothing_from_another_class_nor_what_lies_between_two():
    indices = drawn("1111111111", "1222111111", "12.21.21.1", "1222111111", "1111111.11")
    fill_holes(indices)
    expected = drawn("1111111111", "1222111111", "12221.2111", "1222111111", "1111111.11")
    np.testing.assert_array_equal(indices, expected)


def test_the_settings_switch_each_on():
    values = np.full((1, *GRID.shape), -1, np.float32)
    values[0, 2:7, 2:7, 2:7] = values[0, 9, 9, 9] = 1
    values[0, 4, 4, 4] = -1

    def voxels(*settings):
        sign = Counting(lambda image: image * image.new_tensor([-1, 1]).view(2, 1, 1, 1))
        model = segmenter_of(sign, AS_IT_IS, "data.spacing_mm=file", *settings)
        return model.segment(Image(values, GRID)).array.sum()

    assert voxels() == 125
    assert voxels("inference.fill_holes=true") == 126
    assert voxels("inference.largest_component=true") == 124
