"""RT structure sets, read and written."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import pytest
from scipy.spatial.transform import Rotation

from segnet.errors import UserError
from segnet.io.dicom_tags import scan_tags
from segnet.io.reading import (
    fill_contours,
    read_image,
    read_label_map,
    read_segment_names,
    read_segment_styles,
    read_tags,
)
from segnet.io.writing import Legend, write_mask
from segnet.stored.style import ClassStyle, Code
from segnet.volumes.geometry import Geometry, apply_map, as_floats
from segnet.volumes.orientation import oriented_like
from segnet.volumes.slices import on_own_slices, own_planes
from segnet.volumes.volume import LabelMap
from tests.contours import as_a_head_ct, box, ellipse, placed, plainly_filled, write_rtstruct
from tests.exports import write_enhanced, write_series
from tests.scans import GRID, make_case

SERIES, PATH = Path("series"), Path("RS.dcm")
SCAN = make_case(0)[0]
CLASSES = {"background": (0,), "Niere größer": (7,), "mass": (850,), "absent": (3,)}
KIDNEY = ClassStyle(
    colour="#b96653",
    category=Code(scheme="SCT", value="123037004", meaning="Anatomical Structure"),
    type=Code(scheme="SCT", value="64033007", meaning="Kidney"),
    modifier=Code(scheme="SCT", value="7771000", meaning="Left"),
    rt_type="ORGAN",
)
MASS = ClassStyle(
    colour="#01fe80",
    category=Code(scheme="SCT", value="49755003", meaning="Morphologically Altered Structure"),
    type=Code(scheme="99LOCAL", value="a-value-of-over-16-bytes", meaning="Mass"),
    region=KIDNEY.type,
    region_modifier=KIDNEY.modifier,
)
LEGEND = Legend({"Niere größer": KIDNEY, "mass": MASS}, "0123456789ab kidneys")


@pytest.fixture
def files():
    return write_series(SERIES, SCAN)


def read(grid=GRID, tags=None):
    return dict(fill_contours(PATH, grid, tags))


def squares(grid, slices, corners=(4, 12, 3, 8)):
    return [placed(grid, z, box(*corners)) for z in slices]


def block(slices, grid=GRID):
    inside = np.zeros(grid.shape, bool)
    inside[slices, 3:8, 4:12] = True
    return inside


def test_structures_on_an_oblique_series_with_holes_pieces_points_and_lines(files):
    line, hole = placed(GRID, 2, box(1, 20, 1, 16)), (6, 9, 4, 6)
    crossed = [*squares(GRID, [1]), *squares(GRID, [1], (8, 14, 3, 8))]
    structures = {
        "isocentre": [("POINT", line[:1])],
        "Schädel": [*squares(GRID, [2, 3, 7]), *squares(GRID, [3], hole), ("OPEN_PLANAR", line)],
        "wire": [("OPEN_NONPLANAR", line)],
        "crossed": [("CLOSEDPLANAR_XOR", own) for own in crossed],
        "empty": [],
    }
    write_rtstruct(PATH, files, structures)
    assert read_segment_names(PATH) == ["Schädel", "crossed", "empty"]
    found, expected = read(), block([2, 3, 7])
    expected[3, 4:6, 6:9] = False
    np.testing.assert_array_equal(found["Schädel"], expected)
    assert np.flatnonzero(found["crossed"][1, 3]).tolist() == [4, 5, 6, 7, 12, 13]
    assert not found["empty"].any()


def test_contours_fit_a_scan_that_was_converted_to_another_axis_order(files):
    write_rtstruct(PATH, files, {"a": squares(GRID, [2, 3, 7])})
    turned = replace(GRID, direction=as_floats(GRID.axes[:, [2, 0, 1]] * (1, -1, 1)))
    expected = oriented_like(LabelMap(block([2, 3, 7]).astype(np.uint8), GRID), turned)
    np.testing.assert_array_equal(read(expected.geometry)["a"], expected.array)


@pytest.mark.parametrize(
    ("heights", "slices"),
    [
        ([1, 4, 7], range(9)),  # Three times as thick.
        ([1.8, 2.2, 2.6, 3, 3.4, 6.6, 7], [2, 3, 7]),  # Thinner, and in two pieces.
        ([1.1, 8.1], [1, 8]),  # Too far apart for neighbours.
        ([0.2, 1.2, 2.2, 4.2, 6.2, 8.2], range(10)),  # Two thicknesses.
    ],
)
def test_contours_of_another_series_are_as_thick_as_its_slices(files, heights, slices):
    write_rtstruct(PATH, files, {"a": squares(GRID, heights)})
    tags = replace(read_tags(SERIES), series_uids=("1.2.3",))
    np.testing.assert_array_equal(read(GRID, tags)["a"], block(list(slices)))


def test_the_other_structures_tell_how_thick_a_lone_contour_is(files):
    write_rtstruct(PATH, files, {"a": squares(GRID, [4.3]), "b": squares(GRID, [1.3, 4.3, 7.3])})
    np.testing.assert_array_equal(read()["a"], block([3, 4, 5]))


def test_slices_of_the_own_series_that_were_skipped_stay_empty(files, caplog):
    write_rtstruct(PATH, files, {"a": squares(GRID, [1, 4, 7])})
    np.testing.assert_array_equal(read(GRID, read_tags(SERIES))["a"], block([1, 4, 7]))
    assert "skip slices" in caplog.text


def test_a_ball_drawn_on_slanted_slices_is_that_ball(files):
    centre = apply_map(GRID.affine, (10.3, 8.6, 4.4))
    slant = Rotation.from_euler("xy", (55, 25), degrees=True).as_matrix()
    other = Geometry((1, 1, 1), (1, 1, 1), as_floats(centre), as_floats(slant))
    rings = [placed(other, z, ellipse((0, 0), np.sqrt(64 - z**2))) for z in np.arange(-7.5, 8)]
    write_rtstruct(PATH, files, {"ball": rings})
    places = apply_map(GRID.affine, np.moveaxis(np.indices(GRID.shape)[::-1], 0, -1))
    distances, found = np.linalg.norm(places - centre, axis=-1), read()["ball"]
    assert found[distances < 7.5].all() and not found[distances > 8.5].any()
    assert found.sum() * GRID.voxel_mm3 == pytest.approx(4 / 3 * np.pi * 8**3, rel=0.03)


def test_contours_beyond_the_scan_are_cut_off_and_those_elsewhere_refused(files, caplog):
    write_rtstruct(PATH, files, {"a": squares(GRID, range(7, 15))})
    np.testing.assert_array_equal(read()["a"], block([7, 8, 9]))
    assert "beyond the scan" in caplog.text
    write_rtstruct(PATH, files, {"a": squares(GRID, range(20, 24))})
    with pytest.raises(UserError, match=r"RS\.dcm lie outside the scan"):
        read()


def test_copied_structures_are_in_the_one_frame_that_their_set_lists(files):
    def copied(tags):
        tags.StructureSetROISequence[0].ReferencedFrameOfReferenceUID = "1.2.3.9"

    write_rtstruct(PATH, files, {"a": squares(GRID, [2])}, copied)
    assert read_tags(PATH).frame_of_reference == read_tags(SERIES).frame_of_reference


def test_a_structure_of_another_frame_or_of_crossing_planes_is_refused(files):
    def two_frames(tags):
        tags.StructureSetROISequence[1].ReferencedFrameOfReferenceUID = "1.2.3.9"

    write_rtstruct(PATH, files, {"a": squares(GRID, [2]), "b": squares(GRID, [3])}, two_frames)
    assert len(list(fill_contours(PATH, GRID, read_tags(SERIES), "a".__eq__))) == 1
    with pytest.raises(UserError, match=r"'b' in RS\.dcm is of another frame"):
        read(GRID, read_tags(SERIES))
    upright = apply_map(GRID.affine, [(2, 3, 1), (9, 3, 1), (9, 3, 6)])
    write_rtstruct(PATH, files, {"a": [*squares(GRID, [2]), upright]})
    with pytest.raises(UserError, match=r"'a' in RS\.dcm do not lie in parallel planes"):
        read()


@pytest.mark.parametrize("undefined_lengths", [False, True])
def test_a_file_that_is_cut_among_its_contours_is_refused(files, undefined_lengths):
    def edit(tags):
        for element in (own for own in tags.iterall() if own.VR == "SQ"):
            element.is_undefined_length = undefined_lengths
            for item in element.value:
                item.is_undefined_length_sequence_item = undefined_lengths

    whole = write_rtstruct(PATH, files[:1], {"a": squares(GRID, [2, 3])}, edit).read_bytes()
    PATH.write_bytes(whole[whole.index(b"\x08\x00\x05\x00") :])  # Some write no preamble.
    np.testing.assert_array_equal(read()["a"], block([2, 3]))
    for size in range(400, whole.index(b"\x06\x30\x80\x00"), 7):
        PATH.write_bytes(whole[:size])
        with pytest.raises(UserError, match=r"RS\.dcm is cut short or damaged"):
            read()


def test_the_sarcoma_contours_give_the_masks_of_ibsi(shared):
    cases = sorted((shared / "data/sarcoma").iterdir())
    assert len(cases) == 34
    for case in cases:
        frames = [scan_tags(min((case / "image").iterdir())), read_tags(case / "mask", None, True)]
        assert frames[0].frame_of_reference == frames[1].frame_of_reference
        expected = read_label_map(case / "mask.nii.gz")
        found = dict(fill_contours(case / "mask", expected.geometry))["GTV_Mass_PET"]
        assert 2 * (found & (expected.array > 0)).sum() > 0.99 * (
            found.sum() + expected.array.sum()
        )


def written(kind="rtstruct", path=PATH, scan=SERIES):
    """Noise, which has holes, islands and pixels that meet only at their corners."""
    grid = read_image(scan).geometry
    array = np.random.default_rng(0).choice([0, 7, 850], grid.shape, p=[0.1, 0.8, 0.1])
    array[:2] = array[5:-2] = 0
    labels = on_own_slices(LabelMap(array, grid))
    write_mask(labels, path, CLASSES, scan, legend=LEGEND, kind=kind)
    return labels


@pytest.mark.parametrize("edit", [None, as_a_head_ct])
def test_a_written_set_lies_on_the_scans_own_slices_for_any_reader(edit):
    files = write_series(SERIES, SCAN, edit=edit)
    labels = written()
    own, plain = read(labels.geometry), plainly_filled(PATH, files)
    assert list(own) == list(plain) == list(CLASSES)[1:]
    for name in own:
        expected = labels.array == CLASSES[name][0]
        np.testing.assert_array_equal(own[name], expected)
        np.testing.assert_array_equal(plain[name], expected[own_planes(labels.geometry)])
    scans, its = read_tags(SERIES), read_tags(PATH, as_labels=True)
    assert its == replace(scans, modality="RTSTRUCT")
    for roi in pydicom.dcmread(PATH).StructureSetROISequence:
        assert roi.ROIGenerationAlgorithm == "AUTOMATIC"
        assert roi.ROIGenerationDescription.endswith(LEGEND.model)


def test_contours_refer_to_the_frames_of_an_enhanced_file():
    write_enhanced(SERIES, SCAN)
    written(scan=SERIES / "all.dcm")
    contours = pydicom.dcmread(PATH).ROIContourSequence[0].ContourSequence
    frames = [own.ContourImageSequence[0].ReferencedFrameNumber for own in contours]
    assert list(dict.fromkeys(frames)) == [3, 1, 10, 6, 5]


@pytest.mark.parametrize("kind", ["rtstruct", "dicom-seg", ".seg.nrrd"])
def test_colours_and_codes_come_back_from_each_format(files, kind):
    written(kind, path := Path("mask.seg.nrrd") if kind == ".seg.nrrd" else PATH)
    found = dict(read_segment_styles(path))
    role = "ORGAN" if kind == "rtstruct" else None
    assert found["Niere größer"] == KIDNEY.model_copy(update={"rt_type": role})
    assert found["mass"] == MASS
    if kind == "dicom-seg":
        assert pydicom.dcmread(path).SegmentSequence[0].SegmentAlgorithmName.endswith(LEGEND.model)


def untidy(tags, _):
    tags.StudyDate, tags.StudyTime, tags.PatientSex = "2001.12.31", "23:59:59", "U"
    tags.StudyID, tags.PatientBirthDate = "longer than sixteen bytes", "unknown"


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dicom3tools is not installed")
@pytest.mark.parametrize("edit", [None, untidy, as_a_head_ct])
@pytest.mark.parametrize("kind", ["rtstruct", "dicom-seg"])
def test_a_validator_finds_no_error(kind, edit):
    write_series(SERIES, SCAN, edit=edit)
    written(kind)
    said = subprocess.run(["dciodvfy", PATH], capture_output=True, check=False).stderr
    lines = said.decode(errors="replace").splitlines()
    assert {"RTStructureSet", "Segmentation"} & set(lines)
    assert [line for line in lines if line.startswith("Error")] == []
