"""infer with the formats that hold named segments."""

import shutil
import sys
from pathlib import Path

import highdicom
import numpy as np
import pytest
import SimpleITK as sitk

import segnet
from tests.exports import write_series
from tests.scans import assert_same_grid, make_case, voxels


@pytest.fixture
def infer(cli, trained):
    return lambda *more: cli("infer", "--model", trained.parent / "run", "-o", "out", *more)


def test_a_series_gets_a_seg_object_that_refers_to_it_and_holds_the_mask(infer):
    files = write_series(Path("p1"), make_case(90)[0])
    write_series(Path("p1"), make_case(91)[0], description="t1", name="other{}")
    call = ("p1", "--set", "data.series=t2", "--set", "inference.probabilities=true")
    assert [infer(*call, *more).exit_code for more in (["--format=dicom-seg"], [])] == [0, 0]
    seg = highdicom.seg.segread("out/p1.dcm")
    assert seg.StudyInstanceUID == "1.2.3.4711"
    assert seg.get_segment_description(1).segment_label == "850"
    sources = [highdicom.imread(file).SOPInstanceUID for file in files]
    frames = seg.get_pixels_by_source_instance(sources, assert_missing_frames_are_empty=True)
    assert frames.any()
    np.testing.assert_array_equal(frames[..., 0], voxels("out/p1.nii.gz") > 0)
    assert "Skipped 1 scan" in infer(*call, "--format=dicom-seg").stdout


def test_a_file_gets_no_seg_object_and_stops_no_series(infer):
    write_series(Path("p1"), make_case(90)[0])
    sitk.WriteImage(make_case(91)[0], "a.mha")
    result = infer("a.mha", "p1", "--format", "dicom-seg")
    assert result.exit_code == 2 and "a.mha is no folder of DICOM files" in result.stderr
    assert [file.name for file in Path("out").glob("*.dcm")] == ["p1.dcm"]


def test_a_missing_extra_gives_the_install_command_before_any_work(infer, monkeypatch):
    write_series(Path("p1"), make_case(90)[0])
    monkeypatch.setitem(sys.modules, "highdicom", None)
    result = infer("p1", "--format", "dicom-seg")
    assert result.exit_code == 2 and 'pip install ".[dicom]"' in result.stderr
    assert not Path("out").exists()


def test_slicers_format_has_names_and_colours_and_the_plain_masks_voxels(infer):
    scan = make_case(90)[0]
    sitk.WriteImage(scan, "a.nrrd")
    assert [infer("a.nrrd", *more).exit_code for more in (["--format=seg.nrrd"], [])] == [0, 0]
    mask = sitk.ReadImage("out/a.seg.nrrd")
    assert mask.GetMetaData("Segment0_Name") == "850"
    assert len(mask.GetMetaData("Segment0_Color").split()) == 3
    assert_same_grid(mask, scan)
    np.testing.assert_array_equal(voxels(mask), voxels("out/a.nrrd"))


def test_evaluate_scores_what_infer_wrote_for_slicer(trained):
    project = shutil.copytree(trained.parent, Path("copy")) / trained.name
    (mask,) = segnet.infer(project, format="seg.nrrd").values()
    assert mask.name.endswith(".seg.nrrd")
    segnet.evaluate(project)
    assert ",held_out" in Path("copy/run/evaluation/validation/cases.csv").read_text()


def test_an_exported_zip_is_the_same_model_to_infer(cli, infer, trained):
    sitk.WriteImage(make_case(90)[0], "a.mha")
    assert cli("export", "--model", trained.parent / "run", "-o", "model.zip").exit_code == 0
    assert infer("a.mha").exit_code == 0
    assert "Skipped 1 scan" in cli("infer", "--model", "model.zip", "a.mha", "-o", "out").stdout
