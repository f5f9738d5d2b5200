"""A task with most of its labels taken away, as a list of cases. Held-out cases keep theirs."""

import csv
from collections.abc import Sequence
from pathlib import Path

import SimpleITK as sitk

from benchmarks.tasks import Cases
from segnet.errors import UserError

KINDS = "all, scribbles, one-structure, or a number of patients"
_NOT_DRAWN = 4  # In the heart's scribbles.


def published_split(cases: Cases) -> list[dict[str, str]]:
    """The rows of the split that papers on few labels use, if the task has one."""
    file = cases.folder / "split.csv"
    return list(csv.DictReader(file.read_text().splitlines())) if file.exists() else []


def data_with(kind: str, cases: Cases, held_out: Sequence[str], folder: Path) -> dict[str, object]:
    """The keys of `data`. The list, and any label maps that are made, go into the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    training = [name for name in cases.names if name not in held_out]
    labels: dict[str, Path | None] = {name: cases.labels(name) for name in cases.names}
    data: dict[str, object] = {"images": None, "labels": None, "cases": str(folder / "cases.csv")}
    if kind == "scribbles":
        labels |= {name: cases.folder / "scribbles" / cases.labels(name).name for name in training}
        data["ignore_label"] = _NOT_DRAWN
    elif kind == "one-structure":
        for number, name in enumerate(training):
            value = cases.task.values[number % len(cases.task.values)]
            whole, labels[name] = sitk.ReadImage(cases.labels(name)), folder / f"{name}.nii.gz"
            sitk.WriteImage((whole == value) * value, folder / f"{name}.nii.gz")
        data["missing_structures"] = "not_drawn"
    elif kind.isdecimal():
        kept = _first_patients(cases, training, int(kind))
        labels |= {name: None for name in training if name not in kept}
        data["unlabelled"] = "use"
    elif kind != "all":
        raise UserError(f"--labels is {kind}", remedy=f"give {KINDS}.")
    with (folder / "cases.csv").open("w", newline="") as file:
        rows = ((name, cases.scan(name), path or "") for name, path in labels.items())
        csv.writer(file).writerows([("case", "image", "label"), *rows])
    return data


def _first_patients(cases: Cases, training: Sequence[str], count: int) -> list[str]:
    """The cases of the published choice, or else of patients spread evenly over the names."""
    if ranked := [row for row in published_split(cases) if row["labelled_rank"]]:
        return [row["case"] for row in ranked if int(row["labelled_rank"]) <= count]
    patients = list(dict.fromkeys(map(cases.patient, training)))
    chosen = patients[:: max(len(patients) // count, 1)][:count]
    return [name for name in training if cases.patient(name) in chosen]
