"""Polygons to pixels, and back."""

import numpy as np
import pytest
from matplotlib.path import Path as Polygon
from PIL import Image, ImageDraw

from segnet.volumes.polygons import fill, outlines
from tests.contours import box, ellipse

SHAPE = (18, 22)
CENTRES = np.indices(SHAPE)[::-1].reshape(2, -1).T


def filled(*polygons, xor=False):
    fill(plane := np.zeros(SHAPE, bool), [np.array(own, float) for own in polygons], xor)
    return plane


def pixels(left, right, top, bottom):
    plane = np.zeros(SHAPE, bool)
    plane[top:bottom, left:right] = True
    return plane


@pytest.mark.parametrize("seed", range(5))
def test_any_polygon_is_filled_as_matplotlib_does_also_over_the_edge(seed):
    corners = np.random.default_rng(seed).uniform(-6, 28, (9, 2))
    expected = Polygon(corners).contains_points(CENTRES).reshape(SHAPE)
    np.testing.assert_array_equal(filled(corners), expected)


@pytest.mark.parametrize("xor", [False, True])
def test_nested_polygons_are_holes_and_islands_in_any_order(xor):
    outer, hole, island, apart = (1, 14, 1, 15), (3, 12, 3, 12), (5, 8, 6, 8), (16, 20, 2, 5)
    found = filled(box(*hole), box(*island)[::-1], box(*apart), box(*outer), xor=xor)
    expected = (pixels(*outer) & ~pixels(*hole)) | pixels(*island) | pixels(*apart)
    np.testing.assert_array_equal(found, expected)


def test_a_keyhole_through_pixels_centres_leaves_no_seam():
    outer, hole = box(1, 14, 1, 15), box(3, 12, 3, 12)
    left, right = (0.5, 7), (2.5, 7)
    keyhole = [*outer, left, right, *hole[::-1], right, left]
    np.testing.assert_array_equal(filled(keyhole), pixels(1, 14, 1, 15) & ~pixels(3, 12, 3, 12))


def test_overlapping_pieces_and_copies_are_joined_unless_xor_is_said():
    one, other = (1, 9, 1, 9), (6, 15, 5, 12)
    np.testing.assert_array_equal(filled(box(*one), box(*other)), pixels(*one) | pixels(*other))
    np.testing.assert_array_equal(filled(box(*one), box(*one)), pixels(*one))
    found = filled(box(*one), box(*other), xor=True)
    np.testing.assert_array_equal(found, pixels(*one) ^ pixels(*other))


def test_a_polygon_traced_through_centres_includes_its_path():
    outer, hole = [(2, 2), (10, 2), (10, 9), (2, 9)], [(4, 4), (8, 4), (8, 7), (4, 7)]
    found = filled(np.add(outer, 0.004), hole, [(15, 3)], [(20, 12), (24, 12)])
    expected = pixels(2, 11, 2, 10) & ~pixels(5, 8, 5, 7)
    np.testing.assert_array_equal(found, expected | pixels(15, 16, 3, 4) | pixels(20, 22, 12, 13))
    assert not filled(ellipse((40, 5), (3, 3))).any()


@pytest.mark.parametrize("share", [0.2, 0.5, 0.7, 0.9, 1])
def test_outlines_give_any_mask_back_however_they_are_filled(share):
    mask = np.random.default_rng(0).random(SHAPE) < share
    polygons = outlines(mask)
    np.testing.assert_array_equal(filled(*polygons), mask)
    by_centres = sum(Polygon(own).contains_points(CENTRES).reshape(SHAPE) for own in polygons)
    np.testing.assert_array_equal(by_centres, mask)
    rounded = Image.new("1", SHAPE[::-1])
    for own in polygons:
        corners = [tuple(point) for point in np.rint(own).astype(int).tolist()]
        ImageDraw.Draw(rounded).polygon(corners, fill=1)
        ImageDraw.Draw(rounded).line([*corners, corners[0]], fill=1)
    np.testing.assert_array_equal(rounded, mask)
