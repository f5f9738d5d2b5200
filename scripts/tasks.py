"""The benchmarks' real tasks: their files, their folds, Dice, and a run of segnet on one fold."""

import json
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import SimpleITK as sitk
import yaml

import segnet
from segnet.data.split import fold_of

FOLDS = 5
_HOME = Path(segnet.__file__).parent.parent  # From here, a child imports this very segnet.


@dataclass(frozen=True)
class Task:
    title: str
    images: str
    labels: str
    values: tuple[int, ...]  # Of the classes, without the background.


TASKS = {
    "hippocampus": Task("Hippocampus", "imagesTr/{case}.nii.gz", "labelsTr/{case}.nii.gz", (1, 2)),
    "promise12": Task("PROMISE12", "{case}.mhd", "{case}_segmentation.mhd", (1,)),
}
DATA_HELP = "holds imagesTr/ and labelsTr/, or CaseNN.mhd and CaseNN_segmentation.mhd"


def find_files(task: Task, data: Path) -> dict[str, tuple[Path, Path]]:
    """The scan and the label map of each case. The Decathlon's archives hold hidden strays."""
    ending = task.labels.partition("{case}")[2]
    maps = data.glob(task.labels.format(case="[!.]*"))
    names = sorted(file.name.removesuffix(ending) for file in maps)
    if len(names) < FOLDS:
        sys.exit(
            f"Error: {data / task.labels} matches {len(names)} label maps, too few for {FOLDS} "
            f"folds. Give the folder that holds the {task.title} cases."
        )
    return {
        name: (data / task.images.format(case=name), data / task.labels.format(case=name))
        for name in names
    }


def held_out(names: Sequence[str], fold: int) -> list[str]:
    return sorted(fold_of(names, FOLDS, fold))


def dice(mask: Path | sitk.Image, labels: Path, values: Iterable[int]) -> list[float]:
    """Of each value, with none of segnet's code."""
    images = mask if isinstance(mask, sitk.Image) else sitk.ReadImage(mask), sitk.ReadImage(labels)
    found, drawn = map(sitk.GetArrayFromImage, images)
    pairs = ((found == value, drawn == value) for value in values)
    return [float(2 * (one & other).sum() / (one.sum() + other.sum())) for one, other in pairs]


def write_config(folder: Path, task: Task, data: Path, fold: int, budget: str) -> Path:
    """Three keys, the fold and the budget. The folder is new, so the cache starts empty."""
    folder.mkdir(parents=True)
    scans = {"images": str(data / task.images), "labels": str(data / task.labels)}
    settings = {
        "model_dir": "model",
        "data": scans | {"validation": {"folds": FOLDS, "fold": fold}},
        "training": {"time": budget},
    }
    config = folder / "config.yaml"
    config.write_text(yaml.safe_dump(settings, sort_keys=False))
    return config


def train(config: Path, overrides: Sequence[str] = ()) -> tuple[int, float]:
    """Steps and wall seconds of a whole `net_segment train`, whose budget pays for its start."""
    command = [sys.executable, "-m", "segnet", "train", "-c", config.resolve()]
    began = time.monotonic()
    run([*command, *(f"--set={override}" for override in overrides)], _HOME)
    seconds = time.monotonic() - began
    (card,) = config.parent.glob("model/fold_*/model.json")
    return json.loads(card.read_text())["steps"], seconds


def run(command: Sequence[str | Path], cwd: Path | None = None) -> None:
    """Standard output is kept for the figures."""
    if status := subprocess.run(command, check=False, cwd=cwd, stdout=sys.stderr).returncode:
        sys.exit(f"Error: status {status} from {' '.join(map(str, command))}")
