"""`data.reviewed`, with masks that other programs saved there. tests/review has the page's own."""

import csv
from pathlib import Path

import numpy as np

import segnet
from tests.data.projects import data_of, refusal_of
from tests.exports import save
from tests.scans import make_case, on_grid, voxels


def labels_of(config, *settings):
    return {case.name: case for case in data_of(config, *settings).dataset.cases}


def test_a_reviewed_mask_wins_by_default_beside_the_config_or_where_the_key_says(project, caplog):
    other = make_case(9)[1]
    save(other, Path("reviewed/Case01.nii.gz"))
    save(other, Path("reviewed/Case77.nii.gz"))
    save(other, Path("elsewhere/Case02.mha"))
    cases = labels_of(project)
    assert cases["Case01"].stats.counts[1] == voxels(other).sum()
    assert [name for name, own in cases.items() if own.case.label.suffix != ".mhd"] == ["Case01"]
    assert "masks that are no case's: Case77" in caplog.text
    cases = labels_of(project, "data.reviewed=elsewhere")
    assert [name for name, own in cases.items() if own.case.label.suffix != ".mhd"] == ["Case02"]


def test_two_masks_for_one_case_are_refused(project):
    for name in ("Case01.nii.gz", "Case01.mha"):
        save(make_case(9)[1], Path("reviewed", name))
    assert "has several masks in data.reviewed" in refusal_of(project)


def test_scans_in_a_folder_of_the_default_name_do_not_become_their_own_labels(project):
    Path("scans").rename("reviewed")
    project.write_text(project.read_text().replace("scans/", "reviewed/"))
    assert all("_segmentation" in own.case.label.name for own in labels_of(project).values())


def test_evaluate_scores_against_the_reviewed_mask(project):
    for number in range(5):
        save(make_case(number)[1], Path(f"masks/Case0{number}.mha"))
    save(on_grid(np.roll(voxels(make_case(1)[1]), 3, axis=2)), Path("reviewed/Case01.mha"))
    segnet.evaluate(project, predictions="masks", output="scores")
    rows = csv.DictReader(Path("scores/cases.csv").read_text().splitlines())
    assert [row["dice"] == "1" for row in rows] == [True, False, True, True, True]
