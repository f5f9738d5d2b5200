import sys
from pathlib import Path

import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from segnet import UserError
from segnet.config.schema import Data
from segnet.data.case import Case
from segnet.data.labels import ReadOptions, read_labels
from segnet.io.reading import read_image, read_segment_names
from segnet.io.writing import check_mask_format, write_mask
from segnet.labels.scheme import LabelScheme
from segnet.volumes.volume import LabelMap
from tests.exports import PATIENT, write_dicom_seg, write_enhanced, write_series
from tests.scans import GRID, make_case, on_grid

SERIES, SEG = Path("p1"), Path("p1.dcm")
SCAN = make_case(0)[0]
CLASSES = LabelScheme({"background": (0,), "Leber größer": (7,), "肝": (850, 3), "absent": (2,)})
DATA = Data(classes=CLASSES.values)
MASK = np.zeros(GRID.shape, np.int16)
MASK[[1, 3, 7], 2:9, 5:20] = 7  # Empty slices lie below, between and above.
MASK[3, 10:15, 1:4] = 850


def written(array=MASK, classes=CLASSES, series=None):
    write_mask(
        LabelMap(array, read_image(SERIES, series).geometry), SEG, classes.values, SERIES, series
    )
    return pydicom.dcmread(SEG)


def read_back(path=SEG, data=DATA, grid=GRID):
    return read_labels(Case("p1", {"image": SERIES}, path), grid, ReadOptions.of(data)).array


def edit_seg(edit):
    edit(tags := pydicom.dcmread(SEG))
    tags.save_as(SEG)


def test_it_keeps_the_study_names_its_segments_and_refers_to_each_slice():
    def latin(tags, _):
        tags.SpecificCharacterSet, tags.PatientName = "ISO_IR 100", "Müller^Jörg"
        tags.StudyDescription, tags.StudyDate = "Schädel", "20200131"

    slices = [pydicom.dcmread(file) for file in write_series(SERIES, SCAN, edit=latin)]
    tags = written()
    for keyword in ("PatientName", "PatientID", "StudyDescription", "StudyDate"):
        assert str(tags.get(keyword)) == str(slices[0].get(keyword))
    for keyword in ("StudyInstanceUID", "FrameOfReferenceUID"):
        assert tags.get(keyword) == slices[0].get(keyword)
    assert tags.ReferencedSeriesSequence[0].SeriesInstanceUID == slices[0].SeriesInstanceUID
    assert tags.SeriesInstanceUID != slices[0].SeriesInstanceUID
    assert [one.SegmentLabel for one in tags.SegmentSequence] == ["Leber größer", "肝", "absent"]
    assert len({str(one.RecommendedDisplayCIELabValue) for one in tags.SegmentSequence}) == 3
    assert tags.NumberOfFrames == 4
    by_highdicom = highdicom.seg.segread(SEG).get_pixels_by_source_instance(
        [one.SOPInstanceUID for one in slices],
        combine_segments=True,
        assert_missing_frames_are_empty=True,
    )
    np.testing.assert_array_equal(by_highdicom, (MASK == 7) + 2 * (MASK == 850))
    np.testing.assert_array_equal(read_back(), MASK)


@settings(
    max_examples=10,
    phases=[Phase.generate],
    deadline=None,
    derandomize=True,
    suppress_health_check=list(HealthCheck),
)
@given(
    angles=st.tuples(*[st.floats(-180, 180)] * 3),
    reverse=st.booleans(),
    drawn=st.lists(st.booleans(), min_size=1, max_size=6),
    side=st.integers(3, 6),
)
def test_any_series_gives_the_same_mask_back(
    angles, reverse, drawn, side, tmp_path_factory, monkeypatch
):
    monkeypatch.chdir(tmp_path_factory.mktemp("series"))
    axes = Rotation.from_euler("xyz", angles, degrees=True).as_matrix() * (1, 1, 1 - 2 * reverse)
    shape = (len(drawn), 5, side)
    write_series(SERIES, on_grid(np.ones(shape, np.int16), direction=axes.ravel()))
    mask = np.random.default_rng(side).choice([0, 7, 850], shape) * np.reshape(drawn, (-1, 1, 1))
    written(mask)
    np.testing.assert_array_equal(read_back(grid=read_image(SERIES).geometry), mask)


def untidy(tags, z):
    tags.SpacingBetweenSlices, tags.PatientSex = 5, "U"
    tags.ImageOrientationPatient[0] = round(tags.ImageOrientationPatient[0] + 1e-6 * z, 8)
    tags.ImagePositionPatient = np.round(tags.ImagePositionPatient, 2).tolist()
    del tags.FrameOfReferenceUID, tags.SliceThickness, tags.PatientID


def test_a_series_with_lacking_wrong_and_rounded_tags_gets_its_seg(caplog):
    write_series(SERIES, SCAN, edit=untidy)
    tags = written()
    measures = tags.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
    assert measures.SpacingBetweenSlices == pytest.approx(2.5, abs=0.01)
    assert not tags.PatientSex and "no FrameOfReferenceUID" in caplog.text
    assert PATIENT not in caplog.text
    np.testing.assert_array_equal(read_back(), MASK)


def test_an_enhanced_files_frames_are_referred_to_in_its_own_order():
    write_enhanced(SERIES, SCAN)
    frames = written().PerFrameFunctionalGroupsSequence
    sources = [frame.DerivationImageSequence[0].SourceImageSequence[0] for frame in frames]
    assert sorted(one.ReferencedFrameNumber for one in sources) == [1, 1, 2, 7]
    np.testing.assert_array_equal(read_back(), MASK)


def test_the_chosen_series_is_referred_to_and_a_seg_among_its_files_is_no_slice():
    write_series(SERIES, SCAN[:, :, :3], "adc", "B{}")
    files = write_series(SERIES, SCAN)
    for kind in ("BINARY", "LABELMAP"):
        write_dicom_seg(SERIES / f"{kind}.dcm", files, (MASK == 7).astype(np.uint8), ["a"], kind)
    uid = written(series="t2").ReferencedSeriesSequence[0].SeriesInstanceUID
    assert uid == pydicom.dcmread(files[0]).SeriesInstanceUID
    with pytest.raises(UserError, match="holds 2 series"):
        read_image(SERIES)
    with pytest.raises(UserError, match="holds 2 DICOM SEG objects"):
        read_back(SERIES)
    with pytest.raises(UserError, match="labels, and no scan"):
        read_image(SEG)


def test_what_cannot_be_written_is_refused_and_leaves_no_file(monkeypatch):
    write_series(SERIES, SCAN, edit=lambda tags, _: delattr(tags, "StudyInstanceUID"))
    with pytest.raises(UserError, match="share no StudyInstanceUID"):
        written()
    with pytest.raises(UserError, match="no folder of DICOM files"):
        write_mask(LabelMap(MASK, GRID), SEG, CLASSES.values, Path("a.nii"))
    for name in ("a" * 65, "a\\b", "a\nb"):
        with pytest.raises(UserError, match="cannot hold the class's name"):
            written(classes=LabelScheme({"background": (0,), name: (7, 850)}))
    monkeypatch.setitem(sys.modules, "highdicom", None)
    with pytest.raises(UserError, match=r'pip install "\.\[dicom\]"'):
        check_mask_format(".dcm", CLASSES.values)
    assert list(Path().iterdir()) == [SERIES]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("BINARY", {"omit_empty_frames": False}),
        ("FRACTIONAL", {}),
        ("FRACTIONAL", {"transfer_syntax_uid": pydicom.uid.RLELossless}),
        ("LABELMAP", {}),
        ("LABELMAP", {"transfer_syntax_uid": pydicom.uid.JPEGLSLossless}),
    ],
)
def test_other_programs_objects_are_read_by_name_without_the_extra(kind, options, monkeypatch):
    numbers = ((MASK == 850) + 2 * (MASK == 7)).astype(np.uint8)
    files = write_series(SERIES, SCAN)
    names, charset = ["肝", "LEBER_größer"], {"specific_character_set": "ISO_IR 192"}
    write_dicom_seg(Path("seg/1-1"), files[::-1], numbers[::-1], names, kind, **charset, **options)
    monkeypatch.setitem(sys.modules, "highdicom", None)
    assert read_segment_names(Path("seg")) == names
    np.testing.assert_array_equal(read_back(Path("seg")), MASK)


def test_fractions_count_over_one_half(caplog):
    caplog.set_level("INFO")
    shares = np.where(MASK == 7, 0.6, 0.4 * (MASK == 850))[..., None]
    write_dicom_seg(SEG, write_series(SERIES, SCAN), shares, ["absent"], "FRACTIONAL")
    np.testing.assert_array_equal(read_back(), 2 * (MASK == 7))
    assert "over one half" in caplog.text


def test_a_priority_settles_overlapping_segments():
    both = np.stack([MASK > 0, MASK == 850], axis=-1)
    write_dicom_seg(SEG, write_series(SERIES, SCAN), both, ["liver", "tumour"])
    data = Data(classes={"liver": 7, "tumour": 850}, priority=["tumour"])
    np.testing.assert_array_equal(read_back(data=data), MASK)


@pytest.mark.parametrize("said", [None, 5.0, -2.5, 3.0])
@pytest.mark.parametrize("slices", [[1, 3, 7], [4]])
def test_slices_between_frames_stay_empty_whatever_distance_the_object_gives(said, slices):
    def edit(tags):
        tags.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].SpacingBetweenSlices = said
        for frame in tags.PerFrameFunctionalGroupsSequence if said != 5 and len(slices) > 1 else ():
            del frame.DerivationImageSequence

    write_series(SERIES, SCAN)
    mask = np.zeros_like(MASK)
    mask[slices] = MASK[3]
    written(mask)
    edit_seg(edit)
    np.testing.assert_array_equal(read_back(), mask)


def test_frames_that_are_cut_to_their_segments_are_put_in_place():
    def edit(tags):
        frames = tags.pixel_array
        for frame in tags.PerFrameFunctionalGroupsSequence[3:]:
            place = frame.PlanePositionSequence[0]
            moved = place.ImagePositionPatient + GRID.affine[:3, 1] * 8
            place.ImagePositionPatient = np.round(moved, 5).tolist()
        tags.Rows = 10
        tags.PixelData = pydicom.pixels.pack_bits(np.array([*frames[:3, :10], frames[3, 8:]]))

    write_series(SERIES, SCAN)
    written()
    edit_seg(edit)
    np.testing.assert_array_equal(read_back(), MASK)


def test_a_seg_for_each_structure_takes_its_files_name():
    files = write_series(SERIES, SCAN)
    structures = {
        name: write_dicom_seg(Path(f"{v}.dcm"), files, (v == MASK).astype(np.uint8), ["Segment 1"])
        for name, v in (("肝", 850), ("Leber größer", 7))
    }
    case = Case("p1", {"image": SERIES}, structures=structures)
    np.testing.assert_array_equal(read_labels(case, GRID, ReadOptions.of(DATA)).array, MASK)


def test_a_seg_that_is_cut_anywhere_or_of_another_place_is_refused():
    write_series(SERIES, SCAN)
    written()
    with pytest.raises(UserError, match="elsewhere"):
        read_back(grid=type(GRID)(GRID.size, GRID.spacing_mm))
    data = SEG.read_bytes()
    for length in [*range(400, len(data), 211), len(data) - 3]:
        SEG.write_bytes(data[:length])
        with pytest.raises(UserError, match="cut short"):
            read_back()


@pytest.mark.parametrize("background", [0, 1])
def test_slicers_file_has_names_and_colours_and_is_read_back(background):
    classes = LabelScheme({**CLASSES.values, "background": (background,)})
    mask, path = np.where(MASK, MASK, background), Path("p1.seg.nrrd")
    write_mask(LabelMap(mask, GRID), path, classes.values, Path("p1.mha"))
    np.testing.assert_array_equal(read_back(path, Data(classes=classes.values)), mask)
    image = sitk.ReadImage(path)
    field = lambda key: [image.GetMetaData(f"Segment{n}_{key}") for n in range(3)]  # noqa: E731
    assert field("Name") == classes.foreground_names and len(set(field("Color"))) == 3
    assert field("LabelValue") == (["1", "2", "3"] if background else ["7", "850", "2"])
    np.testing.assert_array_equal(sitk.GetArrayFromImage(image) > 0, MASK > 0)
