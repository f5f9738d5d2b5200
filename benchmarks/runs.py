"""Configs for a task's cases, and runs of segnet on them."""

import argparse
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

import segnet
from benchmarks.measuring import seconds_of
from benchmarks.tasks import FOLDS, Cases
from segnet.model.model_dir import ModelDir
from segnet.pipeline.loading import open_project
from segnet.pipeline.train import RunSetup, set_up, training_device
from segnet.runtime.devices import keep_freed_memory, tuned_for

CHECKOUT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Trained:
    steps: int
    seconds: float


def add_overrides(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--set", action="append", default=[], metavar="SECTION.KEY=VALUE")


def write_config(
    folder: Path, cases: Cases, data: Mapping[str, object] | None = None, **settings: object
) -> Path:
    """The folder must be new, and holds the cache too, which therefore starts empty."""
    task = cases.task
    scans = {"images": str(cases.folder / task.images), "labels": str(cases.folder / task.labels)}
    if task.patient:
        scans["patient"] = task.patient
    own = {"model_dir": "model", "cache_dir": "cache", "data": {**scans, **(data or {})}}
    folder.mkdir(parents=True)
    config = folder / "config.yaml"
    config.write_text(yaml.safe_dump(own | settings, sort_keys=False))
    return config


def write_fold_config(folder: Path, cases: Cases, fold: int, budget: str) -> Path:
    validation = {"folds": FOLDS, "fold": fold}
    return write_config(folder, cases, {"validation": validation}, training={"time": budget})


def train_fold(config: Path, overrides: Sequence[str]) -> Trained:
    """A whole `net_segment train`, so that its budget pays for starting Python too."""
    command = [sys.executable, "-m", "segnet", "train", "-c", str(config.resolve())]
    command += [f"--set={override}" for override in overrides]
    seconds = seconds_of(lambda: run_command(command))
    (folder,) = config.parent.glob("model/fold_*")
    return Trained(ModelDir(folder).card().steps, seconds)


def run_command(command: Sequence[str | Path]) -> None:
    """From the checkout, so that it imports this segnet. Standard output is kept for figures."""
    if status := subprocess.run(command, check=False, cwd=CHECKOUT, stdout=sys.stderr).returncode:
        sys.exit(f"Error: status {status} from {' '.join(map(str, command))}")


@contextmanager
def before_first_step(config: Path, overrides: Sequence[str]) -> Iterator[RunSetup]:
    """All that `train` has by then, with torch set as it is in training."""
    project = open_project(segnet.load_config(config, overrides)).runs[0]
    device = training_device(project.config)
    with tuned_for(device):
        setup = set_up(project, device, False, time.monotonic(), time.monotonic)
        if device.where.type == "cpu":
            keep_freed_memory()
        yield setup
