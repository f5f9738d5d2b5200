from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

import segnet
from benchmarks.accuracy import summary
from benchmarks.runs import write_fold_config
from benchmarks.tasks import FOLDS, TASKS, Cases, dice
from segnet.data.find import find_sets


def touch_cases(task, names):
    for name in names:
        path = Path("data", task.labels.format(case=name))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return Path("data")


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_cases_are_found_without_hidden_files(task):
    names = tuple(f"p{number}_frame01" for number in range(FOLDS))
    assert Cases.find(task, touch_cases(task, [*names, "._p0_frame01"])).names == names


def test_a_folder_of_another_task_is_refused():
    folder = touch_cases(TASKS["promise12"], "abcde")
    with pytest.raises(segnet.UserError, match="matches 0 label maps"):
        Cases.find(TASKS["hippocampus"], folder)


def test_both_frames_of_a_heart_are_held_out_together():
    names = [f"patient{number}_frame{frame}" for number in range(5) for frame in ("01", "12")]
    cases = Cases.find(TASKS["heart"], touch_cases(TASKS["heart"], names))
    assert cases.held_out(1) == ["patient4_frame01", "patient4_frame12"]  # As the seed shuffles.


def test_a_patient_whose_copy_trains_is_not_held_out():
    names = [f"patient{number:03}_frame01" for number in range(71, 81)]
    cases = Cases.find(TASKS["heart"], touch_cases(TASKS["heart"], names))
    held_out = {name for fold in range(FOLDS) for name in cases.held_out(fold)}
    assert set(names) - held_out == {"patient074_frame01", "patient076_frame01"}


def test_dice_pairs_voxels_by_place_and_leaves_out_absent_classes():
    labels, mask = np.zeros((2, 2, 3, 4), np.uint8)
    labels[0, 0, :3], mask[0, 0, :1], mask[1, 2, 3] = 1, 1, 2
    sitk.WriteImage(sitk.GetImageFromArray(labels), "labels.mha")
    stored_otherwise = sitk.DICOMOrient(sitk.GetImageFromArray(mask), "IRA")
    assert dice(stored_otherwise, Path("labels.mha"), [1, 2, 3]) == {1: 0.5, 2: 0.0}


def test_dice_is_averaged_over_cases_and_then_over_classes():
    assert summary({"a": {1: 0.9, 2: 0.2}, "b": {1: 0.7}}) == (
        "Dice 0.5000 (classes: 0.8000, 0.2000) on 2 cases, median 0.625, lowest 0.550 (a)"
    )


@pytest.mark.parametrize("name", TASKS)
def test_segnet_finds_the_same_cases_in_each_shared_task(shared, name):
    cases = Cases.find(TASKS[name], shared / "data" / name)
    config = segnet.load_config(write_fold_config(Path("run"), cases, 0, "1m"))
    found = find_sets(config.data, labels_needed=True).pool
    assert sorted(case.name for case in found) == list(cases.names)
