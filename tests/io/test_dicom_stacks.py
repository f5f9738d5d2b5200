"""A gantry tilt and slices at two thicknesses, from reading to masks on the scan's own slices."""

import csv
from pathlib import Path

import highdicom
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

import segnet
from segnet import UserError
from segnet.config.schema import Data
from segnet.data.case import Case
from segnet.data.labels import ReadOptions
from segnet.data.load import read_case
from segnet.evaluation.pairs import EvalCase, read_pair
from segnet.io.reading import read_image
from segnet.io.writing import write_mask
from segnet.volumes.geometry import apply_map
from segnet.volumes.slices import own_planes, spread
from segnet.volumes.volume import LabelMap
from tests.exports import save, write_dicom_seg, write_series
from tests.hooked import HOOKED, write_model
from tests.scanners import NORMAL, TWO_THICKNESSES, write_stack
from tests.scans import GRID, make_case, on_grid, voxels

FOLDER = Path("p1")
SCAN, LABELS = make_case(0)
THICKNESS = [2.5] * 5 + [5] * 5
STACKS = {
    "tilted": {"degrees": 25},
    "uneven": {"heights": TWO_THICKNESSES, "thickness": THICKNESS},
    "both": {"heights": TWO_THICKNESSES, "thickness": THICKNESS, "degrees": -18},
    "doubled": {"heights": [0, 2.5, 5, 7.5, 10, 15, 20, 25, 30, 35], "thickness": THICKNESS},
}
each_stack = pytest.mark.parametrize("how", STACKS.values(), ids=STACKS)


def true_ml(mask, places):
    """Each slice reaches half-way to its neighbours."""
    return mask.sum(axis=(1, 2)) @ np.gradient(places @ NORMAL) * 1.0 * 1.2 / 1000


def case_of(label):
    return read_case(Case("p1", {"image": FOLDER}, Path(label)), ReadOptions.of(Data()))[:2]


@each_stack
def test_each_slice_is_read_where_it_lies(how):
    _, places = write_stack(FOLDER, SCAN, **how)
    image = read_image(FOLDER)
    planes = own_planes(image.geometry)
    np.testing.assert_array_equal(image.array[0, planes], voxels(SCAN))
    found = apply_map(image.geometry.affine, np.outer(planes, (0, 0, 1)))
    np.testing.assert_allclose(found, places, atol=1e-3)


def test_between_thick_slices_the_scan_is_blended():
    write_stack(FOLDER, SCAN, **STACKS["doubled"])
    np.testing.assert_array_equal(read_image(FOLDER).array[0, 10], voxels(SCAN)[4:6].mean(axis=0))


@each_stack
@pytest.mark.parametrize("lost", [1, 3, 6, 8])
def test_a_missing_slice_is_still_refused(how, lost):
    write_stack(FOLDER, SCAN, **how)[0][lost].unlink()
    with pytest.raises(UserError, match="has a missing slice"):
        read_image(FOLDER)


def test_with_one_thickness_wider_gaps_are_meant_only_if_no_slices_can_be_lost():
    write_stack(FOLDER, SCAN, [0, 3, 6, 9, 14, 21, 28, 35, 42, 49])
    assert len(own_planes(read_image(FOLDER).geometry)) == 10
    files, _ = write_stack(FOLDER, SCAN, STACKS["doubled"]["heights"])
    with pytest.raises(UserError, match="has a missing slice"):
        read_image(FOLDER)
    for number, file in enumerate(files):
        (tags := pydicom.dcmread(file)).InstanceNumber = number
        tags.save_as(file)
    assert read_image(FOLDER).geometry.size[2] == 29


def test_slices_that_zigzag_are_refused():
    def edit(tags, z):
        tags.ImagePositionPatient = (
            (tags.ImagePositionPatient + GRID.axes[:, 0] * (z % 2) * 4).round(4).tolist()
        )

    write_series(FOLDER, SCAN, edit=edit)
    with pytest.raises(UserError, match="do not lie along one line"):
        read_image(FOLDER)


@each_stack
@pytest.mark.parametrize("label", ["by_itk.nii.gz", "seg.dcm"])
def test_training_sees_labels_upright_in_their_true_place_and_size(how, label):
    files, places = write_stack(FOLDER, SCAN, **how)
    drawn = voxels(LABELS).astype(np.uint8)
    if label == "seg.dcm":
        write_dicom_seg(Path(label), files, drawn, ["1"])
    else:
        image = sitk.GetImageFromArray(drawn)
        image.CopyInformation(sitk.ReadImage([str(file) for file in files]))
        sitk.WriteImage(image, label)
    scan, labels = case_of(label)
    assert scan.geometry.skew < 1e-6 and np.unique(labels.array).tolist() == [0, 1]
    assert scan.array[0][labels.array == 1].mean() > 270  # It is 300 inside, and 100 outside.
    assert scan.geometry.acquired_mm[2] == pytest.approx(np.ptp(places @ NORMAL) / 9, rel=1e-3)
    found_ml = labels.array.sum() * labels.geometry.voxel_mm3 / 1000
    assert found_ml == pytest.approx(true_ml(drawn, places), rel=0.03)
    z, y, x = np.nonzero(drawn)
    points = places[z] + np.column_stack([x, y]) @ GRID.affine[:3, :2].T
    x, y, z = np.rint(apply_map(labels.geometry.to_indices, points)).astype(int).T
    assert labels.array[z, y, x].all()


def test_a_label_map_with_as_many_slices_and_an_untrue_header_is_not_guessed_at():
    write_stack(FOLDER, SCAN, **STACKS["uneven"])
    sitk.WriteImage(LABELS, "labels.nii.gz")
    with pytest.raises(UserError, match="trust_headers"):
        case_of("labels.nii.gz")


@each_stack
def test_masks_lie_on_the_scans_own_slices_with_true_volumes(how):
    drawn = voxels(LABELS) > 0
    files, places = write_stack(FOLDER, on_grid((100 + 200 * drawn).astype(np.int16)), **how)
    settings = [HOOKED, "threads=1", "inference.probabilities=true"]
    for kind in ("nii.gz", "dicom-seg"):
        segnet.infer(
            model=write_model(kind),
            inputs=FOLDER,
            output=f"{kind}/out",
            format=kind,
            overrides=settings,
        )
    mask = nibabel.load("nii.gz/out/p1.nii.gz")
    indices = apply_map(np.linalg.inv(mask.affine), places * (-1, -1, 1))
    np.testing.assert_allclose(indices, np.outer(np.rint(indices[:, 2]), (0, 0, 1)), atol=1e-2)
    planes = np.rint(indices[:, 2]).astype(int)
    own = mask.get_fdata().T[planes] > 0
    assert 2 * (own & drawn).sum() / (own.sum() + drawn.sum()) > 0.93
    probabilities = nibabel.load("nii.gz/out/p1_probabilities.nii.gz")
    np.testing.assert_allclose(probabilities.affine, mask.affine, atol=1e-4)
    np.testing.assert_array_equal(probabilities.get_fdata().T[1, planes] > 0.5, own)
    sources = [pydicom.dcmread(file).SOPInstanceUID for file in files]
    seg = highdicom.seg.segread("dicom-seg/out/p1.dcm")
    frames = seg.get_pixels_by_source_instance(sources, assert_missing_frames_are_empty=True)
    np.testing.assert_array_equal(frames[..., 0], own)
    with Path("nii.gz/out/volumes.csv").open(encoding="utf-8-sig") as table:
        (row,) = csv.DictReader(table)
    assert float(row["volume_ml"]) == pytest.approx(true_ml(own, places), rel=0.03)
    by_itk = sitk.ReadImage("nii.gz/out/p1.nii.gz")
    assert voxels(by_itk).sum() * np.prod(by_itk.GetSpacing()) == pytest.approx(
        1000 * float(row["volume_ml"]), rel=1e-4
    )


@pytest.mark.parametrize("how", [STACKS["tilted"], STACKS["both"]])
def test_a_true_mask_scores_one_against_each_kind_of_label(how):
    files, _ = write_stack(Path("scans/p1"), SCAN, **how)
    drawn, grid = voxels(LABELS).astype(np.uint8), read_image(Path("scans/p1")).geometry
    mask = LabelMap(spread(drawn, grid, as_labels=True), grid)
    classes = {"background": (0,), "1": (1,)}
    kinds = {"nifti/p1.nii.gz": None, "seg/p1.dcm": None, "contours/p1.dcm": "rtstruct"}
    for name, kind in kinds.items():
        Path(name).parent.mkdir()
        write_mask(mask, Path(name), classes, Path("scans/p1"), kind=kind)
    by_itk = sitk.GetImageFromArray(drawn)
    by_itk.CopyInformation(sitk.ReadImage([str(file) for file in files]))
    save(by_itk, Path("itk/p1.nii.gz"))
    for one, other in [("nifti", "seg"), ("nifti", "contours"), ("nifti", "itk"), ("seg", "itk")]:
        label, prediction = (next(Path(own).iterdir()) for own in (other, one))
        case = EvalCase(Case("p1", {"image": Path("scans/p1")}, label), prediction)
        for found in read_pair(case, prediction, ReadOptions.of(Data())):
            np.testing.assert_array_equal(found.array, mask.array)
