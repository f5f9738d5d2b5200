"""Label maps and channels whose headers differ from their scan's."""

import logging
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given

from segnet import UserError
from segnet.config.schema import Data
from segnet.data.case import Case
from segnet.data.labels import ReadOptions
from segnet.data.load import read_case
from segnet.io import itk
from segnet.volumes.alignment import aligned_labels
from segnet.volumes.orientation import oriented
from segnet.volumes.volume import LabelMap
from tests.exports import save
from tests.scans import GRID, ORIGIN, SPACING, TILT, make_case, on_grid, voxels
from tests.strategies import geometries, orientations, seeded

SCAN, LABELS = make_case(0, value=850)


@pytest.fixture(autouse=True)
def _notices(caplog):
    caplog.set_level(logging.INFO)


def read(labels=LABELS, channel=None, **settings):
    images = {"t2": save(SCAN, Path("t2.mha"))}
    images |= {} if channel is None else {"adc": save(channel, Path("adc.mha"))}
    case = Case("a", images, save(labels, Path("gt.mha")))
    scan, found, _ = read_case(case, ReadOptions.of(Data(**settings)))
    assert found.geometry == scan.geometry and scan.geometry.matches(GRID, 1e-6)
    return found.array if channel is None else scan.array[1]


def onto(image, grid, interpolator=sitk.sitkNearestNeighbor):
    reference = on_grid(np.zeros(grid.shape), grid.spacing_mm, grid.origin_mm, grid.direction)
    return sitk.Resample(image, reference, interpolator=interpolator)


def test_rounding_noise_passes_silently(caplog):
    rounded = (tuple(np.round(part, n)) for part, n in ((SPACING, 2), (ORIGIN, 1), (TILT, 3)))
    np.testing.assert_array_equal(read(on_grid(voxels(LABELS), *rounded)), voxels(LABELS))
    assert not caplog.text


@pytest.mark.parametrize(
    ("labels", "finding"),
    [
        (sitk.DICOMOrient(LABELS, "SAR"), "another axis order"),
        (sitk.DICOMOrient(LABELS, "RPS"), "another axis order"),
        (onto(LABELS, GRID.resized((44, 36, 10))), "another grid"),
        (sitk.DICOMOrient(onto(LABELS, GRID.resized((66, 37, 31))), "PIL"), "another grid"),
        (LABELS[2:20, 2:17, :], "another grid"),
        (sitk.ConstantPad(LABELS, (3, 2, 1), (1, 1, 1)), "another grid"),
    ],
)
def test_labels_of_the_same_anatomy_are_aligned_with_a_notice(labels, finding, caplog):
    np.testing.assert_array_equal(read(labels), voxels(LABELS))
    assert [(r.levelname, finding in r.getMessage()) for r in caplog.records] == [("INFO", True)]


@seeded
@given(geometries(least=2), orientations)
def test_labels_from_a_finer_grid_in_any_axis_order_come_back_exactly(grid, code):
    array = np.random.default_rng(0).choice([0, 2, 850, 2**24 + 1], grid.shape).astype(np.int32)
    fine = np.kron(array, np.ones((2, 3, 2), np.int32))
    stored = oriented(LabelMap(fine, grid.resized(fine.shape[::-1])), code)
    np.testing.assert_array_equal(aligned_labels(stored, grid, "a").array, array)


@pytest.mark.parametrize(
    "header",
    [
        {"origin": (-30.5, 12.25, 104)},
        {"spacing": (1, 1, 1)},
        {"spacing": (1, 1, 1), "origin": (0, 0, 0), "direction": np.eye(3).ravel()},
    ],
)
def test_labels_of_the_images_size_elsewhere_are_refused_unless_headers_are_not_trusted(header):
    moved = on_grid(voxels(LABELS), **header)
    with pytest.raises(UserError) as caught:
        read(moved)
    (problem,) = caught.value.parts
    assert str(GRID) in str(problem) and str(itk.to_image(moved, "").geometry) in str(problem)
    assert "data.trust_headers" in problem.remedy
    np.testing.assert_array_equal(read(moved, trust_headers=False), voxels(LABELS))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (LABELS[:, :, 1:], "has 9 slices, the image 10"),
        (LABELS[:, :, :-1], "has 9 slices, the image 10"),
        (on_grid(voxels(LABELS)[:, ::2, ::2]), "11 x 9 x 10 voxels, the image 22 x 18 x 10"),
        (on_grid(voxels(LABELS)[:, ::2, ::2], origin=(0, 0, 0)), "elsewhere"),
        (on_grid(0 * voxels(LABELS)[:, ::2, ::2], origin=(0, 0, 0)), "elsewhere"),
    ],
)
def test_lost_slices_and_headers_that_cannot_be_true_are_refused(labels, message):
    with pytest.raises(UserError, match=message):
        read(labels)


def test_a_channel_on_another_grid_is_aligned_as_itk_would(caplog):
    adc = onto(sitk.Cast(SCAN, sitk.sitkFloat32) - 1000, GRID.resized((13, 11, 7)))[:10, :, :]
    found = read(channel=sitk.DICOMOrient(adc, "ASR"))
    expected = voxels(onto(adc, GRID, sitk.sitkLinear))
    np.testing.assert_allclose(found[..., :16], expected[..., :16], atol=0.01)
    assert (found[..., 20:] == voxels(adc).min()).all()
    assert "Channels on another grid are aligned" in caplog.text


def test_a_slightly_skewed_scan_pairs_with_labels_whose_editor_squared_them(caplog):
    grid = replace(GRID, size=(200, 18, 10))
    skewed = grid.affine.copy()
    skewed[:3, 0] += 0.004 * skewed[:3, 1]
    array = np.random.default_rng(0).integers(999, size=grid.shape, dtype=np.int16)
    nibabel.save(nibabel.Nifti1Image(array.T, np.diag([-1, -1, 1, 1]) @ skewed), "a.nii")
    case = Case("a", {"image": Path("a.nii")}, save(on_grid(array // 500), Path("gt.nrrd")))
    np.testing.assert_array_equal(read_case(case, ReadOptions.of(Data()))[1].array, array // 500)
    assert "skewed" in caplog.text


def test_pictures_pair_pixel_by_pixel_whatever_their_resolution():
    picture, mask = (sitk.GetImageFromArray(voxels(v)[5].astype(np.uint16)) for v in (SCAN, LABELS))
    picture.SetSpacing((0.08, 0.08))
    case = Case("a", {"image": save(picture, Path("a.tif"))}, save(mask, Path("a.png")))
    np.testing.assert_array_equal(read_case(case, ReadOptions.of(Data()))[1].array[0], voxels(mask))
