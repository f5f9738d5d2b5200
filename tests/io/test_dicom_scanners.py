"""Series as scanners write them: with other pictures among them, in one file, or in channels."""

import gzip
import logging
import os
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid

from segnet import UserError
from segnet.data.case import Case
from segnet.data.load import read_scan
from segnet.inference.identity import identity_of
from segnet.io.dicom_scans import scans_in
from segnet.io.dicom_walk import header_of
from segnet.io.reading import read_image, read_tags
from segnet.io.writing import write_mask
from segnet.volumes.volume import LabelMap
from tests.exports import slice_of, write_series
from tests.scanners import enhanced, item, mosaic, saved, spect, x_ray
from tests.scans import GRID, make_case, voxels

FOLDER = Path("p1")
SCAN = make_case(0)[0]
VALUES = voxels(SCAN)
AXES = slice_of(SCAN, 0).ImageOrientationPatient
SAMPLES = Path(pydicom.__file__).parent / "data/test_files"


def assert_reads(path, *channels, series=None):
    image = read_image(path, series)
    np.testing.assert_allclose(image.array, channels or [VALUES], rtol=1e-6)
    assert image.geometry.matches(GRID, 1e-3)


def localiser(**more):
    tags = slice_of(SCAN, 3)
    tags.update({"SOPInstanceUID": "1.2.9", "ImageOrientationPatient": [1, 0, 0, 0, 0, -1]} | more)
    return tags


def dose_page():
    tags = localiser(SOPInstanceUID="1.2.8", SOPClassUID=uid.SecondaryCaptureImageStorage)
    del tags.ImagePositionPatient, tags.ImageOrientationPatient
    return tags


@pytest.mark.parametrize(
    "extra",
    [
        localiser(ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]),
        localiser(ImageType=["DERIVED", "SECONDARY", "PROJECTION IMAGE"]),
        dose_page(),
        localiser(SOPClassUID=uid.SecondaryCaptureImageStorage, ImageOrientationPatient=AXES),
    ],
)
def test_a_picture_among_the_slices_is_left_out_and_named(extra, caplog):
    caplog.set_level(logging.INFO)
    write_series(FOLDER, SCAN)
    saved(extra, FOLDER / "0.dcm")
    assert_reads(FOLDER)
    assert f"left out: {FOLDER / '0.dcm'}" in caplog.text


def test_a_scout_and_a_dose_report_beside_the_series_need_no_choice():
    write_series(FOLDER, SCAN)
    saved(localiser(ImageType=["A", "B", "LOCALIZER"], SeriesInstanceUID="1.5"), FOLDER / "a.dcm")
    page = dose_page()
    page.SeriesInstanceUID = "1.6"
    saved(page, FOLDER / "b.dcm")
    assert_reads(FOLDER)
    assert [(scan.path, scan.series) for scan in scans_in(FOLDER)] == [(FOLDER, None)]


def test_the_only_series_is_taken_with_a_warning_but_not_for_a_uid_or_two_channels(caplog):
    write_series(FOLDER, SCAN)
    assert_reads(FOLDER, series="flair")
    assert "data.series does not fit" in caplog.text
    with pytest.raises(UserError, match="fits none"):
        read_image(FOLDER, "1.2.3.4")
    case = Case("p1", {"t2": FOLDER, "adc": FOLDER}, series={"t2": "t2", "adc": "adc"})
    with pytest.raises(UserError, match="one series for both 't2' and 'adc'"):
        read_scan(case, {"t2": 1, "adc": 1})


@pytest.mark.parametrize("compressed", [False, True])
def test_each_frame_of_one_file_has_its_own_scale(compressed):
    def each(n):
        return {"PixelValueTransformationSequence": [item(RescaleSlope=n + 1, RescaleIntercept=-n)]}

    tags = enhanced(SCAN, uid.EnhancedCTImageStorage, each)
    if compressed:
        tags.compress(uid.RLELossless)
    frames = np.arange(10)[::-1, None, None]
    assert_reads(saved(tags, Path("all.dcm")), VALUES * (frames + 1) - frames)


def test_enhanced_pet_becomes_suv():
    """Half of 350 MBq is left in 70 kg, so 2,500 Bq/ml is an SUV of 1."""

    def each(n):
        units = [item(CodeValue="Bq/ml")]
        scale = {"RealWorldValueSlope": 2500.0 * (n + 1), "RealWorldValueIntercept": 0.0}
        return {
            "RealWorldValueMappingSequence": [item(MeasurementUnitsCodeSequence=units, **scale)]
        }

    tags = enhanced(SCAN, uid.EnhancedPETImageStorage, each)
    tags.Modality, tags.PatientWeight, tags.DecayCorrected = "PT", 70, "YES"
    tags.DecayCorrectionDateTime = "20240301110000"
    drug = {"RadionuclideTotalDose": 350, "RadionuclideHalfLife": 3600}
    tags.RadiopharmaceuticalInformationSequence = [
        item(RadiopharmaceuticalStartDateTime="20240301100000", **drug)
    ]
    assert_reads(saved(tags, Path("pet.dcm")), VALUES * np.arange(10, 0, -1)[:, None, None])


@pytest.mark.parametrize("floats", [False, True])
def test_a_parametric_map_has_its_real_values(floats):
    scale = [item(RealWorldValueSlope=1e-6, RealWorldValueIntercept=0.0)]
    tags = enhanced(
        SCAN, uid.ParametricMapStorage, lambda _: {"RealWorldValueMappingSequence": scale}
    )
    if floats:
        del tags.PixelData, tags.BitsStored, tags.HighBit, tags.PixelRepresentation
        tags.BitsAllocated, tags.FloatPixelData = 32, VALUES[::-1].astype("<f4").tobytes()
    assert_reads(saved(tags, FOLDER / "adc.dcm").parent, VALUES * 1e-6)


def test_spect_is_placed_by_its_detector_and_its_projections_are_refused():
    assert_reads(saved(tags := spect(SCAN), Path("spect.dcm")))
    tags.ImageType = ["ORIGINAL", "PRIMARY", "TOMO", "EMISSION"]
    with pytest.raises(UserError, match="projections of a SPECT"):
        read_image(saved(tags, Path("raw.dcm")))


@pytest.mark.parametrize("downwards", [False, True])
def test_a_mosaic_is_a_volume(downwards):
    assert_reads(saved(mosaic(SCAN, downwards), Path("mosaic.dcm")))


def test_real_mosaics_are_read_as_nibabel_reads_them_with_a_channel_for_each_b_value():
    from nibabel.nicom.dicomwrappers import wrapper_from_file

    FOLDER.mkdir()
    for b in (1000, 0):
        packed = Path(nibabel.__file__).parent / f"nicom/tests/data/siemens_dwi_{b}.dcm.gz"
        (FOLDER / f"{b}.dcm").write_bytes(gzip.decompress(packed.read_bytes()))
    image, expected = read_image(FOLDER), wrapper_from_file(FOLDER / "1000.dcm")
    assert image.array.shape == (2, 48, 128, 128)
    np.testing.assert_allclose(image.geometry.affine, expected.affine[:, [1, 0, 2, 3]], atol=1e-3)
    assert len(read_image(FOLDER, "b=1000").array) == 1


def write_volumes(*kinds):
    """The nth holds n + 1 times the scan, in files whose names run the other way."""
    for n, kind in enumerate(kinds):

        def edit(tags, z, n=n, kind=kind):
            tags.SOPInstanceUID = f"1.2.{n + 1}.{z}"
            tags.PixelData = (VALUES[z] * (n + 1)).tobytes()
            tags.update({name: own(z) if callable(own) else own for name, own in kind.items()})

        files = write_series(FOLDER, SCAN, "dwi", f"{9 - n}_{{}}", edit)
    return files


@pytest.mark.parametrize(
    ("first", "second", "name"),
    [
        ({"EchoTime": 4.6}, {"EchoTime": 11.5}, "TE=11.5"),
        ({"DiffusionBValue": 1000.0}, {"DiffusionBValue": 10000.0}, "b=10000"),
        ({"TriggerTime": lambda z: z}, {"TriggerTime": lambda z: 300 - z}, "volume=2"),
        ({"ImageType": ["A", "B", "M"]}, {"ImageType": ["A", "B", "P"]}, "phase"),
    ],
)
def test_echoes_and_phases_are_channels_and_one_can_be_picked(first, second, name, caplog):
    caplog.set_level(logging.INFO)
    write_volumes(first, second)
    assert_reads(FOLDER, VALUES, 2 * VALUES)
    assert f"data.series, as in 'dwi {name}'" in caplog.text
    for wanted in (name, f"dwi {name}"):
        assert_reads(FOLDER, 2 * VALUES, series=wanted)
    with pytest.raises(UserError, match=name):
        read_image(FOLDER, "b=5")


def test_an_echo_that_lacks_a_slice_is_refused():
    write_volumes({"EchoTime": 4.6}, {"EchoTime": 11.5})[-1].unlink()
    with pytest.raises(UserError, match="lie at one place"):
        read_image(FOLDER)


def test_the_b_values_of_one_file_are_channels():
    assert_reads(saved(two_b_values(SCAN), Path("dwi.dcm")), 2 * VALUES, VALUES)


def test_a_folder_says_which_scans_it_holds():
    write_series(FOLDER / "mr", SCAN)
    write_series(FOLDER / "mr", SCAN, "t1", "B{}")
    write_series(FOLDER / "alone", SCAN, "flair")
    whole = [saved(spect(make_case(1)[0]), FOLDER / "nm.dcm")]
    for n in range(2):  # Two views in one series.
        (tags := x_ray(make_case(2)[0])).SOPInstanceUID = f"1.2.{n}"
        whole.append(saved(tags, FOLDER / f"view{n}.dcm"))
    found = {(scan.path, scan.series) for scan in scans_in(FOLDER)}
    shared = {
        (FOLDER / "mr", slice_of(SCAN, 0, own).SeriesInstanceUID) for own in ("t1", "t2_tse_tra")
    }
    assert found == {(FOLDER / "alone", None), *shared, *((file, None) for file in whole)}
    assert read_image(whole[1]).geometry.planar
    assert scans_in(FOLDER / "alone/IM5") == []


@pytest.mark.parametrize(
    "name",
    ["CT_small", "MR_small_implicit", "MR_small_bigendian", "examples_overlay", "693_J2KI"],
)
def test_real_slices_have_the_values_that_itk_gives_and_the_tags_that_pydicom_gives(name):
    FOLDER.mkdir()
    (file := FOLDER / "a.dcm").write_bytes((SAMPLES / f"{name}.dcm").read_bytes())
    np.testing.assert_array_equal(read_image(FOLDER).array[0], voxels(sitk.ReadImage(file)))
    found, expected = header_of(file), pydicom.dcmread(file, stop_before_pixels=True)
    assert all(found[own.tag].value == own.value for own in expected)


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
def test_nested_sequences_of_undefined_length_and_spare_bits_do_not_disturb(syntax):
    def edit(tags, z):
        tags.file_meta.TransferSyntaxUID = syntax
        tags.ReferencedImageSequence = [item(PurposeOfReferenceCodeSequence=[item(CodeValue="1")])]
        for own in (element for element in tags.iterall() if element.VR == "SQ"):
            own.is_undefined_length = own.value[0].is_undefined_length_sequence_item = True
        tags.BitsStored, tags.HighBit = 12, 11
        tags.PixelData = ((VALUES[z] - 150) & 0x0FFF | 0x2000).tobytes()

    file = write_series(FOLDER, SCAN, edit=edit)[0]
    assert_reads(FOLDER, VALUES - 150)
    assert header_of(file).ReferencedImageSequence == pydicom.dcmread(file).ReferencedImageSequence


def test_a_remembered_header_is_forgotten_when_its_file_changes():
    for number, patient in enumerate(["ID0001", "ID0002"]):
        (tags := slice_of(SCAN, 0)).PatientID = patient
        os.utime(saved(tags, FOLDER / "a.dcm"), (1e9 + number, 1e9 + number))
        assert read_tags(FOLDER).patient_id == patient


def test_the_frames_of_a_film_are_slices_with_no_spacing():
    tags = x_ray(SCAN)
    tags.SOPClassUID, tags.Modality = uid.UltrasoundMultiFrameImageStorage, "US"
    tags.set_pixel_data(VALUES, "MONOCHROME2", 16)
    image = read_image(saved(tags, Path("film.dcm")))
    np.testing.assert_array_equal(image.array[0], VALUES)
    assert not image.geometry.spacing_known


def two_b_values(scan):
    def each(n):
        return {"MRDiffusionSequence": [item(DiffusionBValue=800.0 if n < 10 else 0.0)]}

    return enhanced(scan, uid.EnhancedMRImageStorage, each, [VALUES, 2 * VALUES])


@pytest.mark.parametrize(
    ("make", "frame_of"),
    [
        (lambda scan: enhanced(scan, uid.EnhancedMRImageStorage), lambda z: 10 - z),
        (two_b_values, lambda z: 20 - z),
        (spect, lambda z: 10 - z),
        (mosaic, lambda z: None),
        (x_ray, lambda z: None),
    ],
)
def test_a_scan_in_one_file_gets_a_seg_that_refers_to_its_frames(make, frame_of):
    file = saved(source := make(SCAN), Path("scan.dcm"))
    grid = read_image(file).geometry
    drawn = voxels(make_case(0)[1]).astype(np.uint8)[slice(4, 5) if grid.planar else slice(None)]
    write_mask(LabelMap(drawn, grid), Path("seg.dcm"), {"background": (0,), "a": (1,)}, file)
    seg = pydicom.dcmread("seg.dcm")
    planes = seg.pixel_array.reshape(-1, *drawn.shape[1:])
    assert planes.sum() == drawn.sum() > 0
    for plane, frame in zip(planes, seg.PerFrameFunctionalGroupsSequence, strict=True):
        (z,) = (z for z, own in enumerate(drawn) if np.array_equal(own, plane))
        (said,) = frame.DerivationImageSequence[0].SourceImageSequence
        assert said.ReferencedSOPInstanceUID == source.SOPInstanceUID
        assert said.ReferencedSOPClassUID == source.SOPClassUID
        assert said.get("ReferencedFrameNumber") == frame_of(z)
        if make is not x_ray:
            place = frame.PlanePositionSequence[0].ImagePositionPatient
            assert place == pytest.approx(SCAN.TransformIndexToPhysicalPoint((0, 0, z)), abs=1e-3)
    assert len(seg.ReferencedSeriesSequence[0].ReferencedInstanceSequence) == 1


def test_the_mask_of_one_b_value_is_not_taken_for_that_of_another():
    file = saved(two_b_values(SCAN), Path("dwi.dcm"))
    cases = (Case("dwi", {"image": file}, series={"image": own}) for own in ("b=0", "b=800"))
    assert len({identity_of(case, Path("masks")).content for case in cases}) == 2
