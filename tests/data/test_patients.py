"""No patient lies on both sides of a split, whatever shows who they are."""

import csv
import logging
import shutil
from pathlib import Path

import pytest

import segnet
from segnet.config.schema import Data
from segnet.data.cache import Cache, default_folder
from segnet.data.case import Case
from segnet.data.load import read_scan
from segnet.data.patients import patients_of, read_patients
from segnet.data.split import fold_of
from segnet.niftynet.subjects import Subjects
from segnet.pipeline.loading import open_project
from segnet.stored.run import Split
from tests.data.projects import data_of, refusal_of
from tests.exports import save, write_dicom_seg, write_series
from tests.hooked import HOOKED
from tests.scans import make_case, voxels, write_cases

FRAMES = [f"patient{number // 2:03}_frame{number % 2 * 11 + 1:02}" for number in range(8)]
PLAIN = [f"c{number}" for number in range(8)]


def write_config(*lines):
    Path("c.yaml").write_text("\n  ".join(["model_dir: run\nthreads: 1\ndata:", *lines]))
    return "c.yaml"


def write_files(names, seeds=range(99)):
    for name, seed in zip(names, seeds, strict=False):
        for folder, volume in zip(("images", "labels"), make_case(seed), strict=True):
            save(volume, Path(f"{folder}/{name}.mha"))
    return write_config("images: images/{case}.mha", "labels: labels/{case}.mha")


def write_tagged(folder, scan, **own):
    write_series(Path(folder), scan[:, :, 4:6], edit=lambda tags, _: tags.update(own))


def write_dicom(ids):
    for number, patient in enumerate(ids):
        scan, labels = make_case(number)
        write_tagged(f"images/c{number}", scan, PatientID=patient)
        save(labels[:, :, 4:6], Path(f"labels/c{number}.mha"))
    return write_config("images: images/{case}", "labels: labels/{case}.mha")


def write_list():
    write_files(PLAIN)
    rows = (f"c{n},images/c{n}.mha,labels/c{n}.mha,{'pP'[n % 2]}{n // 2}" for n in range(8))
    Path("list.csv").write_text("\n".join(["case,image,label,PatientID", *rows]))
    return write_config("cases: list.csv")


# In each, cases 0 and 1 are of one patient, and so are 2 and 3, and so on.
EVIDENCE = {
    "the stem of their names": lambda: write_files(FRAMES),
    "equal voxels": lambda: write_files(PLAIN, [number // 2 for number in range(8)]),
    "DICOM PatientID": lambda: write_dicom(f"Secret{number // 2}" for number in range(8)),
    "the patient that you gave": write_list,
}


@pytest.mark.parametrize("how", EVIDENCE)
def test_fractions_folds_and_lists_keep_a_patient_on_one_side(how, caplog):
    caplog.set_level(logging.INFO)
    config = EVIDENCE[how]()
    names = [case.name for case in data_of(config).dataset.cases]
    assert f"Patients: 4 in 8 cases, grouped by {how}" in caplog.text
    fractions = [("data.validation=0.4", f"seed={seed}") for seed in range(3)]
    folds = [(f"data.validation={{folds: 3, fold: {fold}}}",) for fold in range(3)]
    for settings in fractions + folds:
        validation = data_of(config, *settings).split.validation
        held_out = [name in validation for name in names]
        assert any(held_out) and held_out[::2] == held_out[1::2]
    message = refusal_of(config, f"data.validation=[{names[0]}]")
    assert f"{names[0]} validates, and {names[1]} trains" in message and "data.group_by" in message


def test_the_user_can_overrule_the_grouping():
    config, one = write_files(FRAMES), f"data.validation=[{FRAMES[0]}]"
    for setting in ("data.group_by=[]", "data.group_by=voxels", "data.patient=(.*)"):
        assert data_of(config, one, setting).split.validation == (FRAMES[0],)
    assert "frame01 trains" in refusal_of(config, one, r"data.patient=frame(\d+)")
    assert "finds no patient" in refusal_of(config, "data.patient=(frame01)")


@pytest.mark.parametrize("ids", [["ID4711"] * 4, ["Anonymous", "Anonymous", "", "7"]])
def test_an_anonymisers_patient_id_joins_nobody(ids):
    assert data_of(write_dicom(ids), "data.validation=[c0]").split.training == ("c1", "c2", "c3")


def test_a_patient_id_is_stored_only_as_a_hash_with_each_caches_own_salt():
    config = write_dicom(["Secret0", "Secret0", "Secret1"])
    one, other = (data_of(config, f"cache_dir={folder}").dataset.cases for folder in ("", "own"))
    assert one[0].stats.patient_hash == one[1].stats.patient_hash != other[0].stats.patient_hash
    assert one[0].stats.modalities == ("MR",)
    assert not [file for file in default_folder().glob("??/*") if b"Secret" in file.read_bytes()]
    assert patients_of([c.case for c in one], Data()) == {"c0": "c0", "c1": "c0", "c2": "c2"}


def test_a_scored_test_case_is_of_no_training_patient_and_no_copy():
    config = write_files(FRAMES)
    for folder in ("images", "labels"):
        Path(f"test-{folder}").mkdir()
        shutil.move(f"{folder}/{FRAMES[1]}.mha", f"test-{folder}")
        shutil.copy(f"{folder}/{FRAMES[2]}.mha", f"test-{folder}/new.mha")
    settings = ["data.validation=0", "data.test.images=test-images/{case}.mha"]
    assert len(data_of(config, *settings).dataset.test) == 2
    message = refusal_of(config, *settings, "data.test.labels=test-labels/{case}.mha")
    assert f"test/{FRAMES[1]} goes with {FRAMES[0]}" in message
    assert f"test/new goes with {FRAMES[2]}, {FRAMES[3]}" in message


def test_a_test_set_may_number_its_cases_anew(project):
    write_cases(Path("test"), count=1, first=7)
    for file in Path("test").glob("*.mhd"):
        file.rename(file.with_name(file.name.replace("07", "00")))
    test = "data.test={images: 'test/{case}.mhd', labels: 'test/{case}_segmentation.mhd'}"
    assert len(data_of(project, test, "data.validation=0").dataset.test) == 1


def test_folds_that_were_started_case_by_case_are_completed_so(caplog):
    config = write_files(FRAMES)
    folds = open_project(segnet.load_config(config, ["data.validation={folds: 3}"])).folds
    held_out = [tuple(sorted(fold_of(FRAMES, 3, number))) for number in range(3)]
    assert data_of(config, "data.validation={folds: 3, fold: 1}").split.validation != held_out[1]
    training = tuple(name for name in FRAMES if name not in held_out[0])
    folds[0].run_dir.save_split(Split(training=training, validation=held_out[0]))
    assert data_of(config, "data.validation={folds: 3, fold: 1}").split.validation == held_out[1]
    assert "--restart draws all folds by patient" in caplog.text


@pytest.mark.parametrize(
    ("tag", "what"), [("PatientID", "patient"), ("FrameOfReferenceUID", "frame of reference")]
)
def test_a_channel_of_another_patient_or_frame_is_refused(tag, what):
    config = write_dicom("abc")
    for number, patient in enumerate("abc"):
        tags = {"PatientID": patient} | ({tag: "1.2.9"} if number == 1 else {})
        write_tagged(f"adc/c{number}", make_case(number)[0] * 2, **tags)
    channels = "data.images={t2: 'images/{case}', adc: 'adc/{case}'}"
    message = refusal_of(config, channels)
    assert "1 of 3 cases" in message and f"adc/c1 is of another {what} than 't2'" in message
    assert len(data_of(config, channels, "data.allow_unusual=c1").dataset.cases) == 3
    with pytest.raises(segnet.UserError, match=f"another {what}"):
        read_scan(Case("c1", {"t2": Path("images/c1"), "adc": Path("adc/c1")}), {"t2": 1, "adc": 1})


def test_a_seg_of_another_study_is_refused_in_training_and_in_scoring(cli):
    for number in range(2):
        scan, labels = make_case(number)
        frame = {"FrameOfReferenceUID": f"1.2.{number}"}
        files = write_series(
            Path(f"images/c{number}"), scan, edit=lambda t, _, own=frame: t.update(own)
        )
        write_dicom_seg(
            Path(f"labels/c{number}.dcm"), files, voxels(labels).astype("u1"), ["gland"]
        )
        save(labels, Path(f"masks/c{number}.mha"))
    config = write_config("images: images/{case}", "labels: labels/{case}.dcm")
    assert len(data_of(config).dataset.cases) == 2
    shutil.copy("labels/c0.dcm", "labels/c1.dcm")
    assert "labels/c1.dcm is of another frame of reference" in refusal_of(config)
    result = cli("evaluate", "-c", config, "--predictions", "masks", "--cases", "all", "-o", "out")
    assert result.exit_code == 2 and "c1.dcm is of another frame of reference" in result.stderr


def test_a_started_run_keeps_its_split_and_a_parted_patient_is_not_scored_as_held_out(cli):
    config, held_out = write_files(FRAMES), (FRAMES[1], *FRAMES[6:])
    parting = ["data.group_by=[]", f"data.validation=[{', '.join(held_out)}]"]
    segnet.train(config, overrides=["training.steps=1", HOOKED, *parting])
    segnet.train(config, overrides=["training.steps=2", HOOKED])
    assert Split.model_validate_json(Path("run/split.json").read_text()).validation == held_out
    assert "Mean Dice on 2 held-out cases" in cli("infer", "-c", config, "--set", HOOKED).stdout
    segnet.evaluate(config)
    rows = csv.DictReader(Path("run/evaluation/validation/cases.csv").read_text().splitlines())
    assert [row["set"] for row in rows] == ["training", "held_out", "held_out"]


@pytest.mark.parametrize("seed", range(3))
def test_niftynets_phases_are_drawn_by_patient(seed):
    write_files(PLAIN, [number // 2 for number in range(8)])
    cases = [Case(name, {"image": Path(f"images/{name}.mha")}) for name in PLAIN]
    subjects = Subjects(Path("dataset_split.csv"), ())
    subjects.draw_phases(read_patients(cases, Data(), Cache(Path("own")), 1), [], (0.1, 0.1), seed)
    phases = [subjects.phases[name] for name in PLAIN]
    assert phases[::2] == phases[1::2] and len(set(phases)) == 3
