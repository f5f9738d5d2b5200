"""Scans with no label map are learnt from, unless their patient is held out."""

import logging
from pathlib import Path

import pytest
import SimpleITK as sitk

import segnet
from segnet.pipeline.loading import open_project
from segnet.planning.fingerprint import fingerprint_of
from segnet.training.run_dir import RunDir
from tests.data.projects import data_of, refusal_of
from tests.plans import setup_of
from tests.scans import make_case, on_grid, voxels
from tests.tables import table

USE = "data.unlabelled=use"


def add_scans(*names, first=50):
    for seed, name in enumerate(names, first):
        sitk.WriteImage(make_case(seed)[0], f"scans/{name}.mhd")


def test_one_labelled_case_is_enough_and_all_scans_steer_the_plan(project):
    for number in range(1, 5):
        Path(f"scans/Case0{number}_segmentation.mhd").unlink()
        scan = on_grid(voxels(f"scans/Case0{number}.mhd"), spacing=(1.2, 1.2, 2.5))
        sitk.WriteImage(scan, f"scans/Case0{number}.mhd")
    setup = setup_of(project, USE, "data.validation=0")
    assert setup.loader.cases.names == ["Case00"] and len(setup.unlabelled) == 4
    case = setup.unlabelled[0]
    assert not case.labels.array.any() and [len(own) for own in case.points] == [0, 0]
    found = fingerprint_of(setup.dataset, setup.run.split.learnt_from)
    assert (found.cases, found.unlabelled, found.spacing_mm[0]) == (1, 4, pytest.approx(1.2))


def test_they_are_checked_like_the_others(project):
    add_scans("Case10", "Case11", "Case12")
    Path("scans/Case10.raw").write_bytes(b"")
    sitk.WriteImage(sitk.Compose([make_case(1)[0]] * 2), "scans/Case11.mhd")
    said = refusal_of(project, USE)
    assert "2 of 8 cases" in said and "Case10" in said and "Case11  has 2 channels" in said
    sitk.WriteImage(on_grid(voxels("scans/Case12.mhd"), spacing=(10, 12, 25)), "scans/Case12.mhd")
    assert "Case12  has voxels of" in refusal_of(project, USE, "data.exclude=[Case10, Case11]")


def test_no_scan_of_a_held_out_or_test_patient_is_learnt_from(project, caplog):
    add_scans("Case00_post", "Case01_post", "Case20", "Case30", "Case30_post")
    sitk.WriteImage(make_case(1)[0], "scans/Case21.mhd")  # A copy of Case01.
    Path("test").mkdir()
    sitk.WriteImage(make_case(30)[0], "test/Case30.mhd")
    settings = (USE, "data.test.images=test/{case}.mhd")
    with caplog.at_level(logging.INFO, "segnet"):
        split = data_of(project, *settings, "data.validation=[Case01]").split
    assert split.unlabelled == ("Case00_post", "Case20")
    assert "4  unlabelled and held back" in caplog.text
    for fold in range(2):
        in_fold = (*settings, f"data.validation={{folds: 2, fold: {fold}}}")
        split = data_of(project, *in_fold).split
        assert ("Case00_post" in split.unlabelled) == ("Case00" in split.training)
        assert ("Case21" in split.unlabelled) == ("Case01" in split.training)
        run_dir = open_project(segnet.load_config(project, in_fold)).run_dir
        run_dir.path.mkdir(parents=True)
        run_dir.save_split(split)
    assert "part some patients" not in caplog.text


def test_they_move_no_labelled_case_in_the_split(project):
    add_scans(*(f"Case0{number}-pre" for number in range(5)))
    for number in range(5):  # So that the unlabelled scan comes first among its patient's.
        for name in (f"Case0{number}", f"Case0{number}_segmentation"):
            new = name.replace(str(number), f"{number}_post", 1) if number else name
            sitk.WriteImage(sitk.ReadImage(f"scans/{name}.mhd"), f"scans/{new}.mhd")
            if new != name:
                Path(f"scans/{name}.mhd").unlink()
    for seed in ("seed=0", "seed=1", "seed=2"):
        used, skipped = (data_of(project, seed, k).split for k in (USE, "data.unlabelled=skip"))
        assert used.validation == skipped.validation


def test_a_list_may_leave_the_labels_empty_and_hold_such_a_row_out(project):
    def listed(*rows):
        cells = (
            f"c{n},scans/Case0{n}.mhd,{f'scans/Case0{n}_segmentation.mhd' if n < 1 else ''},{row}"
            for n, row in enumerate(rows)
        )
        Path("list.csv").write_text("\n".join(["case,image,label,patient,set", *cells]))
        Path("list.yaml").write_text("model_dir: run\ndata: {cases: list.csv, unlabelled: use}")
        return "list.yaml"

    config = listed("A,train", "B,val", "B,train", "C,test", "D,")
    assert data_of(config, "data.validation=0").split.unlabelled == ("c4",)
    with Path("list.csv").open("a") as file:
        file.write("\nc5,scans/Case04.mhd,scans/Case04_segmentation.mhd,D,val")
    Path("list.csv").write_text(Path("list.csv").read_text().replace("B,val", "A,val"))
    assert "c1 is held out, and c0 trains" in refusal_of(config)


def test_the_model_knows_that_it_was_not_taught_their_labels(project, cli):
    Path("scans/Case04_segmentation.mhd").rename("kept.mhd")
    settings = [f"--set={own}" for own in (USE, "training.steps=1", "data.validation=[Case03]")]
    assert cli("train", "-c", project, *settings).exit_code == 0
    card = RunDir(Path("run")).card()
    assert (len(card.training_checksums), len(card.unlabelled_checksums)) == (4, 1)
    result = cli("infer", "--model", "run", "scans/Case04.mhd", "-o", "masks")
    assert result.exit_code == 0 and "trained on" not in result.output

    add_scans("Case20")
    with pytest.raises(segnet.UserError, match="new: Case20"):
        setup_of(project, USE)
    Path("scans/Case20.mhd").unlink()

    Path("kept.mhd").rename("scans/Case04_segmentation.mhd")
    assert cli("infer", "-c", project, "--cases", "all").exit_code == 0
    result = cli("evaluate", "-c", project, "--cases", "all")
    assert "without labels" in result.stderr
    sets = [row["set"] for row in table("run/evaluation/all/cases.csv")]
    assert sets == [*["training"] * 3, "held_out", "unlabelled"]
