"""A task as structures that overlap, learnt in one of three ways and always scored the same."""

from pathlib import Path

import SimpleITK as sitk

from benchmarks.tasks import Cases, Counts, counts
from segnet.errors import UserError

WAYS = ("classes", "overlapping", "regions")
# The label values that make up each structure.
_STRUCTURES = {
    "Hippocampus": {"anterior": (1,), "posterior": (2,), "whole": (1, 2)},
    "Heart": {"right_ventricle": (1,), "left_heart": (2, 3), "left_ventricle": (3,)},
}


def settings_for(way: str, cases: Cases, folder: Path) -> tuple[dict[str, object], dict[str, str]]:
    """The keys of `data`, and those of `training`. A file for each structure goes into `folder`."""
    if cases.task.title not in _STRUCTURES:
        raise UserError(
            f"--structures knows none for {cases.task.title}",
            remedy="add --tasks hippocampus heart.",
        )
    structures = _STRUCTURES[cases.task.title]
    if way == "regions":
        regions = {name: list(values) for name, values in structures.items()}
        return {"regions": regions}, {"targets": "regions"}
    if way == "classes":
        return {}, {}
    for case in cases.names:
        if not (folder / case).exists():
            (folder / case).mkdir(parents=True)
            for name, values in structures.items():
                sitk.WriteImage(
                    _union(cases.labels(case), values), folder / case / f"{name}.nii.gz"
                )
    return {"labels": str(folder / "{case}/{class}.nii.gz")}, {}


def counts_of(cases: Cases, case: str, mask: Path) -> dict[int, Counts]:
    """By the structure's number. The mask is a label map, or a folder with a file for each."""
    found: dict[int, Counts] = {}
    for number, (name, values) in enumerate(_STRUCTURES[cases.task.title].items(), start=1):
        own = mask / f"{name}.nii.gz" if mask.is_dir() else _union(mask, values)
        drawn = counts(own, _union(cases.labels(case), values), [1])
        found |= {number: drawn[1]} if drawn else {}
    return found


def _union(label_map: Path, values: tuple[int, ...]) -> sitk.Image:
    labels = sitk.ReadImage(label_map)
    return sitk.NaryMaximum([labels == value for value in values])
