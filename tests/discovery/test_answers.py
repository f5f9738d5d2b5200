"""Layouts that names alone do not settle: visits, parts, references, and the flags that pick."""

import shlex
from pathlib import Path

import numpy as np
import pydicom
import pytest

import segnet
from segnet.data.find import find_sets
from tests.data.projects import data_of
from tests.discovery.test_init import DATA, expected, files, make
from tests.exports import save, write_dicom_seg, write_series
from tests.scans import make_case, voxels

TWO = (1, 2)


def pool(**picks):
    config = segnet.init(DATA, **picks)
    cases = find_sets(segnet.load_config(config).data, True).pool
    config.unlink()
    Path("config-cases.csv").unlink(missing_ok=True)
    return cases


def answers(cli):
    """What each flag that init prints leads to."""
    result = cli("init", DATA)
    assert result.exit_code == 2 and not Path("config.yaml").exists()
    found = {}
    for number, line in enumerate(result.stderr.partition("to the command:\n")[2].splitlines()):
        flags, config = shlex.split(line, comments=True), f"{number}.yaml"
        picked = cli("init", DATA, "-o", config, *flags)
        assert picked.exit_code == 0, picked.output
        found[" ".join(flags)] = files(find_sets(segnet.load_config(config).data, True).pool)
    return found


def test_kits_takes_the_label_map_and_not_its_instances():
    make("dataset/case_0#/imaging.nii.gz", "dataset/case_0#/segmentation.nii.gz")
    for part in ("kidney_instance-1_annotation-1", "kidney_instance-1_annotation-2"):
        make([], f"dataset/case_0#/instances/{part}.nii.gz")
    assert {case.label.name for case in pool()} == {"segmentation.nii.gz"}


def test_monai_labels_few_final_masks_win_unless_the_others_are_asked_for():
    make("a#.nii.gz", "labels/original/a#.nii.gz", range(5))
    make([], "labels/final/a#.nii.gz", TWO)
    assert [case.label.parent.name for case in pool() if case.label] == ["final"] * 2
    others = pool(labels=str(DATA / "labels/original/{case}.nii.gz"))
    assert [case.label.parent.name for case in others] == ["original"] * 5


@pytest.mark.parametrize(
    ("image", "label", "visits"),
    [
        ("anna#/@/image.nii", "anna#/@/label.nii", ("baseline", "followup")),
        ("p#/@/image.nii", "p#/@/label.nii", ("2019-0#-01", "2020-0#-07")),
        ("lee#/@/image.nii", "lee#/@/label.nii", ("#345", "99#8")),
        ("images/p#/@.nii", "labels/p#/@.nii", ("visit1", "visit2")),
        ("site#/p#/@/t2.nii", "site#/p#/@/seg.nii", ("t0", "t1")),
    ],
)
def test_a_patients_visits_are_cases_of_one_patient(image, label, visits):
    for visit, numbers in zip(visits, [(1, 2, 3), TWO], strict=True):
        make(image.replace("@", visit), label.replace("@", visit), numbers)
    cases = pool()
    assert len(cases) == 5 and len({case.patient for case in cases}) == 3
    for case in cases:
        assert all(case.patient.split("_")[-1] in file.parts for file in case.files)


def test_sites_are_no_patients():
    make("north/p#/image.nii", "north/p#/label.nii", TWO)
    make("south/p#/image.nii", "south/p#/label.nii", (3, 4))
    assert [case.patient for case in pool()] == [None] * 4


def test_each_flag_picks_its_rater(cli):
    make("a#.mha", "a#_rater1.mha", TWO)
    make([], "a#_rater2.mha", TWO)
    found = answers(cli)
    for rater in ("rater1", "rater2"):
        meant = expected("a#.mha", f"a#_{rater}.mha", numbers=TWO)
        assert found[f"--labels {{case}}_{rater}.mha"] == meant
    assert "fits none of the labels" in cli("init", DATA, "--labels", "{case}.nii").stderr


def test_each_flag_picks_its_format(cli):
    make(["a#.mha", "a#.nii"], "a#_gt.mha", TWO)
    assert answers(cli) == {
        f"--images {{case}}.{own}": expected(f"a#.{own}", "a#_gt.mha", numbers=TWO)
        for own in ("mha", "nii")
    }


def test_each_flag_picks_its_place(cli):
    for place in ("", "other/"):
        make(place + "a#.mha", place + "a#_gt.mha", TWO)
    assert answers(cli) == {
        f"--images {at}{{case}}.mha --labels {at}{{case}}_gt.mha": expected(
            f"{at}a#.mha", f"{at}a#_gt.mha", numbers=TWO
        )
        for at in ("", "other/")
    }


def series(folder, number, description="planning", modality="MR"):
    def edit(tags, _):
        tags.PatientID, tags.Modality = f"ID{number}", modality
        tags.StudyInstanceUID, tags.FrameOfReferenceUID = f"1.2.{number}", f"1.3.{number}"

    return write_series(DATA / folder, make_case(number)[0], description, description + "{}", edit)


def item(**fields):
    one = pydicom.Dataset()
    one.update(fields)
    return one


def contours(path, slices, boxes, kinds=None, refers_to=None, **more):
    """Each structure is a square on one slice, given by its first and last voxel."""
    scan, grid = pydicom.dcmread(slices[5]), make_case(0)[0]
    frame = scan.FrameOfReferenceUID
    tags = item(SOPClassUID=pydicom.uid.RTStructureSetStorage, Modality="RTSTRUCT", **more)
    tags.SOPInstanceUID, tags.PatientID = pydicom.uid.generate_uid(), scan.PatientID
    named = item(SeriesInstanceUID=refers_to or scan.SeriesInstanceUID)
    study = item(RTReferencedSeriesSequence=[named])
    tags.ReferencedFrameOfReferenceSequence = [
        item(FrameOfReferenceUID=frame, RTReferencedStudySequence=[study])
    ]
    tags.StructureSetROISequence, tags.ROIContourSequence = [], []
    tags.RTROIObservationsSequence = []
    for n, (name, (first, last)) in enumerate(boxes.items(), start=1):
        low, high = first - 0.5, last + 0.5
        corners = [(low, low, 5), (high, low, 5), (high, high, 5), (low, high, 5)]
        points = np.round([grid.TransformContinuousIndexToPhysicalPoint(c) for c in corners], 4)
        outline = item(ContourGeometricType="CLOSED_PLANAR", ContourData=points.ravel().tolist())
        tags.ROIContourSequence.append(item(ReferencedROINumber=n, ContourSequence=[outline]))
        tags.StructureSetROISequence.append(
            item(ROINumber=n, ROIName=name, ReferencedFrameOfReferenceUID=frame)
        )
        kind = (kinds or {}).get(name, "ORGAN")
        tags.RTROIObservationsSequence.append(
            item(ReferencedROINumber=n, RTROIInterpretedType=kind)
        )
    (DATA / path).parent.mkdir(parents=True, exist_ok=True)
    tags.save_as(DATA / path, implicit_vr=True, enforce_file_format=True)


GLAND = {"Gland": (4, 9)}


def test_an_archives_export_pairs_by_reference_and_not_by_place():
    for number, other in ((1, 2), (2, 1)):
        slices = series(f"set/L-{number}/study {number}/3.{number}-tra", number)
        series(f"set/L-{number}/study {number}/4.{number}-adc", number, "adc")
        contours(f"plans/{other}/1-1.dcm", slices, GLAND)
    assert {(c.name, c.images["image"].name, c.label.parent.name) for c in pool()} == {
        ("L-1", "3.1-tra", "2"),
        ("L-2", "3.2-tra", "1"),
    }


def test_one_folder_of_all_patients_files_gets_a_list_with_no_identifier():
    for number in TWO:
        contours(f"RS.{number}.dcm", series(".", number, f"ct{number}."), GLAND)
    segnet.init(DATA)
    assert "ID" not in Path("config-cases.csv").read_text()
    assert len(data_of("config.yaml", "threads=1").split.training) == 1


def test_a_clinics_structures_give_a_config_that_passes_the_checks():
    for number, own in ((1, {"Ring 3mm": (1, 2)}), (2, {})):
        boxes = {"BODY": (1, 16), "PTV": (7, 14), "Gland": (4, 9)} | own
        slices = series(f"p{number}", number)
        contours(f"p{number}/RS.1.2.{number}7.dcm", slices, boxes, {"BODY": "EXTERNAL"})
    text = segnet.init(DATA).read_text()
    assert "# Ring 3mm: 4  # In 1 of 2 cases" in text and "# BODY: 3" in text
    data = data_of("config.yaml", "threads=1").settings
    assert (list(data.classes), data.priority) == (["Gland", "PTV"], ())
    assert data.labels.name == "RS.*.dcm"
    picked = segnet.load_config(segnet.init(DATA, "b.yaml", classes="ptv,body")).data
    assert picked.classes == {"PTV": (1,), "BODY": (2,)}


def test_each_flag_picks_its_kind_of_labels(cli):
    for number in TWO:
        slices, drawn = series(f"p{number}/image", number), make_case(number)[1]
        contours(f"p{number}/RS.dcm", slices, GLAND)
        write_dicom_seg(DATA / f"p{number}/seg.dcm", slices, voxels(drawn).astype("u1"), ["Gland"])
        save(drawn, DATA / f"p{number}/mask.nii.gz")
    assert answers(cli) == {
        "--labels dicom-seg": expected("p#/image", "p#/seg.dcm", numbers=TWO),
        "--labels rtstruct": expected("p#/image", "p#/RS.dcm", numbers=TWO),
        "--labels {case}/mask.nii.gz": expected("p#", "p#/mask.nii.gz", numbers=TWO),
    }


def test_each_flag_picks_its_version_of_the_contours(cli):
    for number in TWO:
        slices = series(f"p{number}/ct", number)
        for name, day in (("auto", "20200102"), ("approved", "20200103")):
            tags = {"StructureSetLabel": name, "StructureSetDate": day}
            contours(f"p{number}/{day}.dcm", slices, GLAND, **tags)
    first, last = (expected("p#/ct", f"p#/2020010{day}.dcm", numbers=TWO) for day in (2, 3))
    meant = {"--labels auto": first, "--labels approved": last, "--labels newest": last}
    assert answers(cli) == meant


def test_a_second_set_of_one_patient_costs_no_other_patient(cli):
    for number in TWO:
        contours(f"p{number}/RS.{number}.dcm", slices := series(f"p{number}", number), GLAND)
    contours("p2/RS.7.dcm", slices, GLAND)
    assert answers(cli) == {
        f"--labels p2/{name}": {("p1", "p1/RS.1.dcm"), ("p2", f"p2/{name}")}
        for name in ("RS.2.dcm", "RS.7.dcm")
    }


@pytest.mark.parametrize("refers_to", [None, "1.2.9"])
def test_each_flag_picks_its_series(cli, refers_to):
    """Both series have contours; or these were drawn on a third, which is not there."""
    for number in TWO:
        for kind in ("MR", "CT"):
            slices = series(f"p{number}/{kind}", number, kind.lower() + "_tra", kind)
            if kind == "MR" or not refers_to:
                contours(f"p{number}/{kind}.dcm", slices, GLAND, refers_to=refers_to)
    found = answers(cli)
    for kind in ("MR", "CT"):
        labels = "p#/MR.dcm" if refers_to else f"p#/{kind}.dcm"
        assert found[f"--series {kind}"] == expected(f"p#/{kind}", labels, numbers=TWO)
