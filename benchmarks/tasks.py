"""The real tasks: their files, their folds, and Dice."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import imageio.v3 as iio
import SimpleITK as sitk

from segnet.data.split import fold_of
from segnet.errors import UserError

FOLDS = 5


@dataclass(frozen=True)
class Task:
    title: str
    minutes: int  # Its usual budget, on two cores.
    images: str  # This and the labels are patterns inside the task's folder.
    labels: str
    values: tuple[int, ...]  # Of the classes, without the background.
    patient: str | None = None  # As data.patient, where a patient has several cases.
    copies: tuple[str, ...] = ()  # Patients who are one, under several names.


TASKS = {
    "promise12": Task("PROMISE12", 10, "{case}.mhd", "{case}_segmentation.mhd", (1,)),
    "hippocampus": Task(
        "Hippocampus", 5, "imagesTr/{case}.nii.gz", "labelsTr/{case}.nii.gz", (1, 2)
    ),
    "heart": Task(
        "Heart",
        10,
        "images/{case}.nii.gz",
        "labels/{case}.nii.gz",
        (1, 2, 3),
        "^(.+)_frame",
        ("patient074", "patient076"),
    ),
    "neck": Task("Neck", 10, "images/{case}.nii.gz", "labels/{case}.nii.gz", (1, 2, 3)),
    "retina": Task(
        "Retina", 5, "images/{case}_training.tif", "1st_manual/{case}_manual1.gif", (255,)
    ),
    "sarcoma": Task("Sarcoma", 3, "{case}/image", "{case}/mask.nii.gz", (1,)),
}


class Counts(NamedTuple):
    """The voxels of one class in one case."""

    predicted: int
    drawn: int
    both: int

    @property
    def dice(self) -> float:
        return 2 * self.both / (self.predicted + self.drawn)


@dataclass(frozen=True)
class Cases:
    """Those of a task, in a folder."""

    task: Task
    folder: Path
    names: tuple[str, ...]

    @classmethod
    def find(cls, task: Task, folder: Path) -> "Cases":
        """Hidden files are passed over, since the Decathlon's archives hold some."""
        folder = folder.resolve()
        before, _, after = task.labels.partition("{case}")
        maps = (path.relative_to(folder) for path in folder.glob(f"{before}[!.]*{after}"))
        names = sorted(path.as_posix().removeprefix(before).removesuffix(after) for path in maps)
        if len(names) < FOLDS:
            raise UserError(
                f"{folder / task.labels} matches {len(names)} label maps, and needs {FOLDS}",
                remedy=f"give the folder that holds the cases of the task {task.title}.",
            )
        return cls(task, folder, tuple(names))

    def scan(self, name: str) -> Path:
        return self.folder / self.task.images.format(case=name)

    def labels(self, name: str) -> Path:
        return self.folder / self.task.labels.format(case=name)

    def held_out(self, fold: int) -> list[str]:
        """By nnU-Net's rule, over patients. One with a copy in another fold is never held out."""
        patients = {name: self.patient(name) for name in self.names}
        chosen = set(fold_of(set(patients.values()), FOLDS, fold))
        if not chosen.issuperset(self.task.copies):
            chosen -= set(self.task.copies)
        return [name for name in self.names if patients[name] in chosen]

    def dice(self, name: str, mask: Path | sitk.Image) -> dict[int, float]:
        return dice(mask, self.labels(name), self.task.values)

    def counts(self, name: str, mask: Path | sitk.Image) -> dict[int, Counts]:
        return counts(mask, self.labels(name), self.task.values)

    def patient(self, name: str) -> str:
        if self.task.patient is None:
            return name
        if found := re.search(self.task.patient, name):
            return found[1]
        raise UserError(
            f"{self.task.patient} finds no patient in the case {name}",
            remedy=f"give the folder that holds the cases of the task {self.task.title}.",
        )


def dice(mask: Path | sitk.Image, labels: Path, values: Iterable[int]) -> dict[int, float]:
    return {value: own.dice for value, own in counts(mask, labels, values).items()}


def counts(
    mask: Path | sitk.Image, labels: Path | sitk.Image, values: Iterable[int]
) -> dict[int, Counts]:
    """Of each value that either holds, on the label map's grid, with none of segnet's code."""
    if not isinstance(mask, sitk.Image):
        mask = sitk.ReadImage(mask)
    label_map = labels if isinstance(labels, sitk.Image) else read_labels(labels, mask)
    # A scan and its label map may store their axes in different orders.
    mask = sitk.Resample(mask, label_map, sitk.Transform(), sitk.sitkNearestNeighbor)
    predicted, reference = sitk.GetArrayFromImage(mask), sitk.GetArrayFromImage(label_map)
    found = {}
    for value in values:
        one, other = predicted == value, reference == value
        if one.any() or other.any():
            found[value] = Counts(int(one.sum()), int(other.sum()), int((one & other).sum()))
    return found


def read_labels(file: Path, scan: sitk.Image) -> sitk.Image:
    if file.suffix != ".gif":
        return sitk.ReadImage(file)
    # ITK cannot read a GIF. It lies where its scan does.
    label_map = sitk.GetImageFromArray(iio.imread(file, index=0, mode="L"))
    label_map.CopyInformation(scan)
    return label_map
