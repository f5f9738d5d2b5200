import csv
import json
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from tests.niftynet.files import edit, refused, succeeds
from tests.scans import on_grid

INI = """\
[drawn]
path_to_search = drawn
[found]
path_to_search = found
[NETWORK]
name = toynet
volume_padding_size = 4
[SEGMENTATION]
label = drawn
inferred = found
num_classes = 3
"""
DISTANCES = ("average_distance", "hausdorff_distance", "hausdorff95_distance")


def write_masks(subjects, shape=(10, 9, 7), spacing=(0.5, 1.0, 3.0)):
    for subject, own in subjects.items():
        for folder, boxes in (("drawn", own["reference"]), ("found", own["prediction"])):
            array = np.zeros(shape, np.int16)
            for value, *ends in boxes:
                array[*map(slice, ends[::2], ends[1::2])] = value
            Path(folder).mkdir(exist_ok=True)
            sitk.WriteImage(on_grid(array.T, spacing), f"{folder}/{subject}.nii.gz")
    Path("old.ini").write_text(INI)


def table(text):
    return list(csv.DictReader(text.splitlines()))


def written(name):
    return Path("model/evaluation", name).read_text()


def test_tables_are_niftynets_with_true_distances(cli, shared):
    known = json.loads((shared / "niftynet/expected/metrics.json").read_text())
    write_masks(known["subjects"], known["shape"], known["spacing"])
    right = {
        (row["subject_id"], str(row["label"])): row["mm"]
        for row in known["correct_distances_computed_independently"]
    }
    runs = [run for run in known["runs"] if run["csv"] and "cc" not in run["evaluation_units"]]
    assert len(runs) == 3
    for run in runs:
        options = (f"--{key}={run[key]}" for key in ("evaluations", "evaluation_units"))
        succeeds(cli("evaluation", "-c", "old.ini", *options))
        for name, text in run["csv"].items():
            assert written(name).splitlines()[0] == text.splitlines()[0]
            for ours, theirs in zip(table(written(name)), table(text), strict=True):
                subject = theirs.pop("subject_id", None)
                assert ours.get("subject_id") == subject
                for column, cell in theirs.items():
                    if column in DISTANCES:
                        cell = right.get((subject, theirs["label"]), {}).get(column, "")
                    elif column.endswith(DISTANCES):
                        continue
                    expected = pytest.approx(float(cell), abs=1e-5) if cell != "" else ""
                    assert (ours[column] and float(ours[column])) == expected, (name, column)


def test_labels_get_their_new_numbers_and_distances_are_in_millimetres(cli):
    sheets = {"reference": [[5, 0, 9, 0, 9, 1, 2], [9, 0, 1, 0, 1, 6, 7]]}
    write_masks({"007": sheets | {"prediction": [[5, 0, 9, 0, 9, 3, 4]]}})
    assert "value 5" in refused(cli("evaluation", "-c", "old.ini"))
    options = ("--label_normalisation=True", "--evaluations=tn, Dice,average_distance")
    succeeds(cli("evaluation", "-c", "old.ini", *options))
    header, first, second = written("eval_subject_id_label.csv").splitlines()
    assert header == "subject_id,label,average_distance,dice,tn"
    assert first.split(",")[:2] == ["007", "1"]
    assert list(map(float, first.split(",")[2:])) == pytest.approx([6, 0, 630 - 2 * 81])
    assert second == "007,2,,0.0,629.0"


def test_labels_are_never_compared_with_themselves(cli):
    write_masks({"a": {"reference": [[1, 0, 2, 0, 2, 0, 2]], "prediction": []}})
    assert "both the prediction and" in refused(
        cli("evaluation", "-c", "old.ini", "--inferred=drawn")
    )
    edit(Path("old.ini"), "inferred = found\n", "")
    assert "inferred.csv does not exist" in refused(cli("evaluation", "-c", "old.ini"))
