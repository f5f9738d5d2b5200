from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from segnet import UserError
from segnet.io import itk, nifti
from segnet.io.reading import read_image, read_label_map
from segnet.io.writing import write_mask
from segnet.volumes.geometry import affine_map
from segnet.volumes.volume import LabelMap
from tests.scans import GRID, assert_same_grid, voxels
from tests.strategies import geometries, seeded

TO_RAS = np.diag([-1.0, -1, 1, 1])
ARRAY = np.arange(60, dtype=np.int16).reshape(5, 4, 3)


def saved(sform, sform_code, qform, qform_code, array=ARRAY, units="mm"):
    image = nibabel.Nifti1Image(array, None)
    image.header.set_qform(TO_RAS @ qform, qform_code)
    image.header.set_sform(TO_RAS @ sform, sform_code)
    image.header.set_xyzt_units(units)
    image.header["descrip"] = "A patient's name"
    nibabel.save(image, "a.nii")
    return Path("a.nii")


@seeded
@given(geometries(), st.booleans(), st.integers(0, 3), st.integers(0, 2))
def test_the_grid_is_the_one_that_itk_reads(grid, moved, sform_code, qform_code):
    sform = grid.affine @ (affine_map(np.eye(3), (4, 0, 0)) if moved else np.eye(4))
    path = saved(sform, sform_code, grid.affine, qform_code)
    ours, theirs = read_image(path), itk.to_image(sitk.ReadImage(path), path)
    np.testing.assert_array_equal(ours.array, theirs.array)
    np.testing.assert_allclose(ours.geometry.affine, theirs.geometry.affine, atol=2e-3)


@pytest.mark.parametrize("shape", [(5, 4), (5, 4, 1), (5, 4, 3, 1), (5, 4, 3, 1, 2)])
@pytest.mark.parametrize("units", ["mm", "meter", "micron"])
def test_shapes_and_units_agree_with_itk(shape, units):
    affine = np.array([[0, -2, 0, 10], [3, 0, 0, 20], [0, 0, 4, 30], [0, 0, 0, 1.0]])
    path = saved(affine, 1, affine, 1, np.arange(np.prod(shape), dtype="i2").reshape(shape), units)
    ours, theirs = read_image(path), itk.to_image(sitk.ReadImage(path), path)
    np.testing.assert_array_equal(ours.array, theirs.array)
    np.testing.assert_allclose(ours.geometry.affine, theirs.geometry.affine, rtol=1e-5, atol=1e-6)


def test_forms_that_disagree_get_a_warning_and_the_mask_gets_both(caplog):
    path = saved(GRID.affine @ affine_map(np.eye(3), (0, 0, 12)), 2, GRID.affine, 1)
    write_mask(read_label_map(path), Path("mask.nii.gz"), scan=path)
    assert caplog.text.count("place the scan differently") == 1
    np.testing.assert_array_equal(nibabel.load("mask.nii.gz").affine, nibabel.load(path).affine)
    assert_same_grid(sitk.ReadImage("mask.nii.gz"), sitk.ReadImage(path))
    assert not nibabel.load("mask.nii.gz").header["descrip"]


@pytest.mark.parametrize("shear", [0.002, 0.3])
def test_a_skewed_header_is_read_with_a_warning_and_kept_in_the_mask(shear, caplog):
    affine = GRID.affine.copy()
    affine[:3, 2] += shear * affine[:3, 1]
    nibabel.save(nibabel.Nifti1Image(ARRAY, TO_RAS @ affine), "a.nii.gz")
    labels = read_label_map(Path("a.nii.gz"))
    assert "skewed" in caplog.text
    np.testing.assert_allclose(labels.geometry.affine, affine, atol=1e-4)
    for scan in (Path("a.nii.gz"), None):
        write_mask(labels, Path("mask.nii"), scan=scan)
        np.testing.assert_allclose(nibabel.load("mask.nii").affine, TO_RAS @ affine, atol=1e-4)


def test_labels_that_nibabel_stored_scaled_keep_their_values():
    image = nibabel.Nifti1Image(np.float32([[[0, 1, 2, 64, 850]]]), np.eye(4))
    image.set_data_dtype(np.int32)
    nibabel.save(image, "a.nii")
    assert read_label_map(Path("a.nii")).array.ravel().tolist() == [0, 1, 2, 64, 850]


def test_colour_and_a_wrong_gz_in_the_name_are_read():
    colours = np.zeros((5, 4, 3), [("R", "u1"), ("G", "u1"), ("B", "u1")])
    colours["G"] = ARRAY
    nibabel.save(nibabel.Nifti1Image(colours, np.eye(4)), "a.nii")
    image = read_image(Path("a.nii").rename("a.nii.gz"))
    np.testing.assert_array_equal(image.array, [0 * ARRAY.T, ARRAY.T, 0 * ARRAY.T])


@seeded
@given(geometries())
def test_itk_reads_a_mask_on_the_grid_that_was_written(grid):
    labels = LabelMap(np.random.default_rng(0).integers(9, size=grid.shape, dtype="i2"), grid)
    write_mask(labels, Path("mask.nii.gz"))
    assert itk.to_image(sitk.ReadImage("mask.nii.gz"), "").geometry.matches(grid, 0.01)
    np.testing.assert_array_equal(voxels("mask.nii.gz"), labels.array)


HALF = np.diag([0.5, 0.5, 3, 1])


@pytest.mark.parametrize("code", [1, 2, 4])
@pytest.mark.parametrize("turn", [np.diag([-1, 1, 1, 1]), np.eye(4)[[1, 0, 2, 3]]])
def test_forms_that_leave_left_and_right_in_doubt_are_refused(code, turn):
    path = saved(turn @ GRID.affine, code, GRID.affine, 1)
    with pytest.raises(UserError, match="left and right are in doubt"):
        read_image(path)
    with pytest.raises(UserError, match=r"data\.trust_headers"):
        read_label_map(path)
    np.testing.assert_array_equal(read_label_map(path, trust_header=False).array, ARRAY.T)


@pytest.mark.parametrize(("sform_code", "qform_code"), [(1, 0), (2, 0), (1, 1), (2, 1), (4, 1)])
def test_a_pixdim_that_the_sform_contradicts_is_refused(sform_code, qform_code):
    with pytest.raises(UserError, match=r"1 x 1 x 1, and its sform one of 0\.5 x 0\.5 x 3"):
        read_image(saved(HALF, sform_code, np.eye(4), qform_code))


def test_an_sform_into_a_template_may_stretch_the_scan():
    grid = read_image(saved(np.diag([1.1, 1.2, 0.9, 1]) @ HALF, 4, HALF, 1)).geometry
    assert grid.spacing_mm == (0.5, 0.5, 3)


def edited(path, **fields):
    header = nibabel.load(path).header
    for key, value in fields.items():
        header[key] = value
    header["vox_offset"] = 352
    path.write_bytes(header.binaryblock + path.read_bytes()[348:])
    return read_image(path).geometry


def test_a_spacing_is_known_only_if_the_header_gives_one():
    zeros = [1, 0, 0, 0, 0, 0, 0, 0]
    grid = edited(saved(HALF, 1, HALF, 0), pixdim=zeros)
    assert grid.spacing_mm == (0.5, 0.5, 3) and grid.spacing_known
    assert not edited(saved(HALF, 0, HALF, 1), pixdim=zeros).spacing_known
    assert not read_image(saved(HALF, 0, np.eye(4), 0, units="unknown")).geometry.spacing_known
    assert read_image(saved(HALF, 0, HALF, 0, units="unknown")).geometry.spacing_known


@pytest.mark.parametrize("half", [0.707107, 0.7072, 0.71])
@pytest.mark.parametrize("sform_code", [0, 1])
def test_a_rounded_quaternion_is_a_rotation(half, sform_code):
    turned = np.array([[1, 0, 0, 0], [0, 0, -1, 0], [0, 1, 0, 0], [0, 0, 0, 1.0]])
    grid = edited(saved(turned, sform_code, turned, 1), quatern_b=0, quatern_c=half, quatern_d=half)
    np.testing.assert_allclose(grid.affine, turned, atol=1e-3)


@pytest.mark.parametrize("source", ["a.nii", "a.mha"])
def test_probabilities_overlay_wherever_the_mask_does(source):
    saved(GRID.affine @ affine_map(np.eye(3), (0, 0, 12)), 2, GRID.affine, 1)
    sitk.WriteImage(sitk.ReadImage("a.nii"), "a.mha")
    labels = read_label_map(scan := Path(source))
    write_mask(labels, Path("mask.nii.gz"), scan=scan)
    slices = np.ones((6, 4, 5), np.float32)
    nifti.write_stack(Path("p.nii.gz"), slices, labels.geometry, [2], scan)
    mask, probabilities = nibabel.load("mask.nii.gz"), nibabel.load("p.nii.gz")
    for form in ("get_qform", "get_sform"):
        np.testing.assert_equal(getattr(probabilities, form)(True), getattr(mask, form)(True))
    np.testing.assert_array_equal(probabilities.dataobj, np.ones((5, 4, 3, 2)))


def test_a_leaning_sform_must_give_the_qforms_volume():
    leaning = HALF.copy()
    leaning[1, 2] = 1.5
    assert read_image(saved(leaning, 1, HALF, 1)).geometry.voxel_mm3 == 0.75
    with pytest.raises(UserError, match="another volume"):
        read_image(saved(leaning, 1, np.diag([0.5, 0.5, np.hypot(3, 1.5), 1]), 1))
