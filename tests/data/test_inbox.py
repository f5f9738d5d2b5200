"""Which scans `infer` finds in a folder, and what it calls them."""

from pathlib import Path

import pydicom

from segnet.data.inbox import cases_from_paths
from tests.exports import save, slice_of, write_enhanced, write_series
from tests.scans import make_case


def series(folder, patient, description="t2_tra", study=1):
    def edit(tags, _):
        tags.PatientID, tags.StudyInstanceUID = f"ID{patient}", f"1.2.{patient}.{study}"

    scan = make_case(10 * patient + study)[0][:, :, :3]
    write_series(Path(folder), scan, description, description + "{}", edit)


def found(folder, wanted=None):
    cases = cases_from_paths([Path(folder)], "image", wanted)
    return {c.name: c.images["image"].relative_to(Path.cwd()).as_posix() for c in cases}


def test_an_inbox_of_patients_folders_in_any_format():
    scan, labels = make_case(0)
    series("in/p1/DICOM/ST0/SE0", 1)
    series("in/p2/2019", 2)
    series("in/p2/2020", 2, study=2)
    masks = ("p1/mask.nii", "MSK4/v1/seg.mha", "labels/a.nii", "done/p3/a.nii")
    for name in ("a.nii", "p3/a.nii", "p3/a_roi.nii", "seg_study/a.nii", "MSK4/v1/t2.mha", *masks):
        save(labels if name in masks else scan, Path("in", name))
    Path("in/p1/icon.png").touch()
    Path("in/done/.segnet-masks.jsonl").touch()
    assert found("in") == {
        "a": "in/a.nii",
        "p1": "in/p1",
        "p2/2019": "in/p2/2019",
        "p2/2020": "in/p2/2020",
        "p3/a": "in/p3/a.nii",
        "p3/a_roi": "in/p3/a_roi.nii",
        "seg_study/a": "in/seg_study/a.nii",
        "MSK4/v1/t2": "in/MSK4/v1/t2.mha",
    }


def test_data_series_picks_within_a_study_and_passes_over_no_patient():
    for name in ("t2_tra", "adc", "dwi"):
        series(f"in/p1/{name}", 1, name)
    series("in/p2", 2, "axial")
    assert found("in", "t2") == {"p1": "in/p1", "p2": "in/p2"}
    assert found("in/p1", "t2") == {"t2_tra": "in/p1/t2_tra"}
    assert found("in/p1", "flair") == {"p1": "in/p1"}  # For its reader to list the series.
    assert list(found("in/p1")) == ["adc", "dwi", "t2_tra"]


def test_each_file_that_holds_a_whole_volume_is_a_scan():
    Path("in").mkdir()
    for number in (1, 2):
        write_enhanced(Path(f"p{number}"), make_case(number)[0])
        pydicom.dcmread(f"p{number}/all.dcm").save_as(f"in/p{number}.dcm")
    assert found("in") == {"p1": "in/p1.dcm", "p2": "in/p2.dcm"}
    assert found("p1") == {"p1": "p1"}
    Path("p1").rename("in/copy")
    assert found("in") == {"copy": "in/copy", "p1": "in/p1.dcm", "p2": "in/p2.dcm"}


def test_a_damaged_series_stays_a_case_for_its_reader_to_refuse():
    series("in/p1", 1)
    series("in/p2", 2)
    file = Path("in/p2/cut.dcm")
    slice_of(make_case(0)[0], 0).save_as(file, enforce_file_format=True)
    file.write_bytes(file.read_bytes()[:400])
    assert list(found("in")) == ["p1", "p2"]
