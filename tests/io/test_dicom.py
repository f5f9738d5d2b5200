import shutil
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from segnet import UserError
from segnet.io import itk
from segnet.io.formats import named_format
from segnet.io.raw import ScanTags
from segnet.io.reading import read_image, read_label_map, read_tags
from segnet.io.writing import check_mask_format
from tests.contours import write_rtstruct
from tests.exports import (
    PATIENT,
    slice_of,
    write_dicom_seg,
    write_enhanced,
    write_series,
)
from tests.scans import GRID, make_case, voxels

FOLDER = Path("p1")
SCAN = make_case(0)[0]


def assert_is_the_scan(image, expected=None):
    np.testing.assert_array_equal(image.array[0], voxels(SCAN) if expected is None else expected)
    assert image.geometry.matches(GRID, 1e-3)


def refusal(series=None):
    with pytest.raises(UserError) as caught:
        read_image(FOLDER, series)
    assert PATIENT not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("name", ["IM{}", "{}.DCM", "1.2.840.{}"])
def test_a_series_is_stacked_by_position_as_itk_does_it(name):
    write_series(FOLDER / "ST1/SE2", SCAN, name=name)
    assert_is_the_scan(image := read_image(FOLDER))
    by_itk = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames("p1/ST1/SE2"))
    assert image.geometry.matches(itk.to_image(by_itk, "").geometry, 1e-3)


def test_other_files_and_second_copies_do_not_disturb():
    files = write_series(FOLDER, SCAN, name="{}.dcm")
    shutil.copy(files[2], FOLDER / "6 (copy).dcm")
    write_rtstruct(FOLDER / "RS.dcm", files, {"gland": []})
    for name in ("notes.txt", "._5.dcm", "DICOMDIR", "mask.nii.gz"):
        (FOLDER / name).write_text("no slice")
    assert_is_the_scan(read_image(FOLDER))


def test_each_slice_has_its_own_scale_and_may_be_compressed():
    def edit(tags, z):
        tags.SOPClassUID, tags.Modality = pydicom.uid.CTImageStorage, "CT"
        tags.RescaleSlope, tags.RescaleIntercept = 1 + z / 2, -1024
        tags.compress(pydicom.uid.RLELossless)

    write_series(FOLDER, SCAN, edit=edit)
    slopes = 1 + np.arange(10).reshape(-1, 1, 1) / 2
    assert_is_the_scan(read_image(FOLDER), voxels(SCAN) * slopes - 1024)


def test_an_enhanced_file_is_stacked_by_its_frames_positions():
    write_enhanced(FOLDER, SCAN)
    assert_is_the_scan(read_image(FOLDER))


def test_of_several_series_one_is_picked_and_the_error_lists_them():
    write_series(FOLDER, SCAN)
    write_series(FOLDER, make_case(1)[0][:, :, :3], "t2_tse_tra (ADC)", "B{}")
    uid = slice_of(SCAN, 0).SeriesInstanceUID
    for message in (refusal(), refusal("t2.*tra"), refusal("dwi")):
        assert f"'t2_tse_tra'  10 slices  UID {uid}" in message
        assert "'t2_tse_tra (ADC)'  3 slices" in message and "data.series" in message
    for wanted in ("T2_TSE_TRA", "t2.*tra$", uid):
        assert_is_the_scan(read_image(FOLDER, wanted))
    assert read_image(FOLDER, "t2_tse_tra (ADC)").geometry.size[2] == 3


def test_a_missing_slice_is_named_by_its_neighbours():
    write_series(FOLDER, SCAN)[4].unlink()
    assert (
        "missing slice, or uneven spacing: IM10 and IM8 are 5 mm apart, and others 2.5" in refusal()
    )


@pytest.mark.parametrize(
    ("tag", "finding"),
    [("ImagePositionPatient", "lie at one place"), ("ImageOrientationPatient", "or direction")],
)
def test_slices_that_make_no_volume_are_refused(tag, finding):
    values = {"ImagePositionPatient": [0, 0, 0], "ImageOrientationPatient": [0, 1, 0, 0, 0, -1]}
    write_series(FOLDER, SCAN, edit=lambda tags, z: z < 2 and setattr(tags, tag, values[tag]))
    assert finding in refusal()


@pytest.mark.parametrize("compressed", [False, True])
def test_a_last_slice_that_is_cut_anywhere_is_refused(compressed):
    compress = lambda tags, _: compressed and tags.compress(pydicom.uid.RLELossless)  # noqa: E731
    last = write_series(FOLDER, SCAN[:, :, :3], edit=compress)[-1]
    data = last.read_bytes()
    for length in [*range(0, len(data) - 8, 23), len(data) - 9]:
        last.write_bytes(data[:length])
        assert f"{last} is cut short" in refusal(), length


def test_one_slice_is_not_taken_for_the_scan_and_contours_are_explained():
    with pytest.raises(UserError, match="give the folder"):
        read_image(write_series(FOLDER, SCAN)[0])
    write_rtstruct(FOLDER / "RS1", write_series(FOLDER, SCAN), {"gland": []})
    for path in (FOLDER, FOLDER / "RS1"):
        with pytest.raises(UserError, match=r"(?s)RTSTRUCT.*only with their scan"):
            read_label_map(path)


def edited(edit):
    for number, file in enumerate(write_series(FOLDER, SCAN)):
        tags = pydicom.dcmread(file)
        edit(tags, number)
        tags.save_as(file)


def test_even_slices_with_a_series_uid_each_are_one_volume(caplog):
    edited(lambda tags, number: setattr(tags, "SeriesInstanceUID", f"1.2.{number}"))
    assert_is_the_scan(read_image(FOLDER))
    assert "each slice has its own series UID" in caplog.text


def test_an_assumed_spacing_is_said(caplog):
    edited(lambda tags, _: delattr(tags, "PixelSpacing"))
    grid = read_image(FOLDER).geometry
    assert grid.spacing_mm[:2] == (1, 1) and not grid.spacing_known
    assert "sizes are in voxels" in caplog.text


def test_slices_with_no_place_are_refused():
    edited(lambda tags, _: delattr(tags, "ImagePositionPatient"))
    assert "no ImagePositionPatient" in refusal()


def test_tags_come_from_the_series_that_is_meant_or_its_seg():
    files = write_series(FOLDER, SCAN)
    write_dicom_seg(FOLDER / "0.dcm", files, voxels(make_case(0)[1]).astype("u1"), ["gland"])
    series = pydicom.dcmread(next(FOLDER.iterdir())).SeriesInstanceUID
    assert read_tags(FOLDER) == ScanTags("MR", "ID4711", "1.2.3.4711.1", (series,))
    assert astuple(read_tags(FOLDER, as_labels=True))[:3] == ("SEG", "ID4711", "1.2.3.4711.1")
    other = {"Modality": "CT", "PatientID": "", "FrameOfReferenceUID": "1.2"}
    write_series(FOLDER, SCAN, "ct", "A{}", lambda tags, _: tags.update(other))
    assert astuple(read_tags(FOLDER, "ct"))[:3] == ("CT", None, "1.2")
    assert read_tags(FOLDER, "t2").modality == "MR"
    sitk.WriteImage(SCAN, "a.mha")
    assert read_tags(Path("a.mha")) == ScanTags()


@pytest.mark.parametrize("modality", ["CT", "CR"])
def test_monochrome1_inverts_an_x_ray_and_leaves_hounsfield_units_alone(modality):
    def edit(tags, _):
        tags.SOPClassUID, tags.Modality = pydicom.uid.CTImageStorage, modality
        tags.PhotometricInterpretation = "MONOCHROME1"
        tags.RescaleSlope, tags.RescaleIntercept = 1, -1024

    write_series(FOLDER, SCAN, edit=edit)
    found = read_image(FOLDER).array[0]
    if modality == "CT":
        np.testing.assert_array_equal(found, voxels(SCAN) - 1024)
    else:
        assert found.argmin() == voxels(SCAN).argmax()


def test_two_echoes_with_one_uid_are_not_taken_for_copies():
    same = {"SOPInstanceUID": "1.2.3", "SeriesInstanceUID": "1.2.4"}
    write_series(FOLDER, SCAN, edit=lambda tags, _: tags.update(same))
    assert_is_the_scan(read_image(FOLDER))
    write_series(FOLDER, SCAN * 2, name="B{}", edit=lambda tags, _: tags.update(same))
    assert "lie at one place" in refusal()


def test_a_mosaic_is_not_taken_for_a_slice():
    kind = {"ImageType": ["ORIGINAL", "PRIMARY", "M", "MOSAIC"]}
    write_series(FOLDER, SCAN[:, :, :1], edit=lambda tags, _: tags.update(kind))
    assert "mosaic" in refusal()


def write_ultrasound(*regions):
    """Each region has the code of its unit along x, and its steps along x and y."""

    def edit(tags, _):
        del tags.PixelSpacing, tags.SliceThickness
        del tags.ImagePositionPatient, tags.ImageOrientationPatient
        tags.SOPClassUID, tags.Modality = pydicom.uid.UltrasoundImageStorage, "US"
        tags.SequenceOfUltrasoundRegions = [pydicom.Dataset() for _ in regions]
        for own, (unit, x, y) in zip(tags.SequenceOfUltrasoundRegions, regions, strict=True):
            own.PhysicalUnitsXDirection, own.PhysicalUnitsYDirection = unit, 3
            own.PhysicalDeltaX, own.PhysicalDeltaY = x, y

    write_series(FOLDER, SCAN[:, :, :1], edit=edit)
    return read_image(FOLDER).geometry


def test_an_ultrasounds_regions_give_its_spacing_if_they_agree():
    grid = write_ultrasound((3, 0.02, 0.03), (4, 0.004, 0.1))  # The second is a trace over time.
    assert grid.spacing_mm[:2] == (0.2, 0.3) and grid.spacing_known and grid.planar
    assert not write_ultrasound((3, 0.02, 0.02), (3, 0.01, 0.01)).spacing_known


def test_a_picture_with_no_place_gets_no_rtstruct_and_that_is_known_beforehand():
    write_ultrasound((3, 0.02, 0.02))
    with pytest.raises(UserError, match="does not say where in the patient"):
        check_mask_format(named_format("rtstruct"), {"background": (0,), "a": (1,)}, FOLDER)


def test_one_slice_with_no_thickness_has_no_volume():
    write_series(FOLDER, SCAN[:, :, :1], edit=lambda tags, _: delattr(tags, "SliceThickness"))
    assert not read_image(FOLDER).geometry.spacing_known
