from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from segnet.io import itk
from segnet.volumes.geometry import Geometry, apply_map
from segnet.volumes.orientation import oriented, oriented_like
from segnet.volumes.volume import Image, LabelMap, cropped
from tests.scans import GRID, assert_same_grid, voxels
from tests.strategies import geometries, orientations, seeded, triples


def numbered(geometry):
    return LabelMap(
        np.arange(np.prod(geometry.size), dtype=np.int32).reshape(geometry.shape), geometry
    )


@seeded
@given(geometries(), triples(st.floats(-3, 15)))
def test_the_affine_puts_voxels_where_itk_does(geometry, index):
    image = itk.from_label_map(numbered(geometry))
    expected = image.TransformContinuousIndexToPhysicalPoint(index)
    np.testing.assert_allclose(apply_map(geometry.affine, index), expected, atol=1e-9)


@seeded
@given(geometries(), orientations)
def test_orienting_agrees_with_itk_and_can_be_undone(geometry, code):
    labels = numbered(geometry)
    turned = oriented(labels, code)
    expected = sitk.DICOMOrient(itk.from_label_map(labels), code)
    assert_same_grid(itk.from_label_map(turned), expected)
    np.testing.assert_array_equal(turned.array, voxels(expected))
    back = oriented_like(turned, geometry)
    np.testing.assert_array_equal(back.array, labels.array)
    assert back.geometry.matches(geometry, 1e-6)


@seeded
@given(geometries(), triples(st.integers(1, 30)))
def test_resizing_keeps_the_edges_of_the_field_of_view(geometry, size):
    def edges(grid):
        return apply_map(grid.affine, [[-0.5] * 3, np.array(grid.size) - 0.5])

    np.testing.assert_allclose(edges(geometry.resized(size)), edges(geometry), atol=1e-9)


def test_rounding_noise_does_not_change_a_prepared_size():
    sizes = {
        Geometry((35, 1, 1), (1 + noise, 1, 1)).at_spacing((2, 1, 1)).size
        for noise in (-1e-7, 1e-7)
    }
    assert sizes == {(18, 1, 1)}


def test_grids_match_through_noise_but_not_through_a_shift():
    assert GRID.matches(replace(GRID, origin_mm=np.add(GRID.origin_mm, 1e-3)))
    assert not GRID.matches(replace(GRID, origin_mm=np.add(GRID.origin_mm, 0.5)))
    assert not GRID.matches(replace(GRID, spacing_mm=np.multiply(GRID.spacing_mm, 1.02)))


def test_cropping_agrees_with_itk():
    labels = numbered(GRID)
    part = itk.from_label_map(cropped(labels, (3, -2, 4), (9, 5, 99)))
    expected = itk.from_label_map(labels)[3:9, 0:5, 4:]
    assert_same_grid(part, expected)
    np.testing.assert_array_equal(voxels(part), voxels(expected))


def test_a_label_map_cannot_hold_fractions_nor_an_image_integers():
    with pytest.raises(TypeError):
        LabelMap(np.zeros(GRID.shape, np.float32), GRID)
    with pytest.raises(TypeError):
        Image(np.zeros((1, *GRID.shape), np.uint8), GRID)
