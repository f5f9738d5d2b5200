"""Configs for a task's cases, and runs of segnet on them."""

import logging
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import torch
import yaml

import segnet
from benchmarks.measuring import seconds_of
from benchmarks.tasks import FOLDS, Cases
from segnet.model.model_dir import CARD_FILE, ModelDir
from segnet.pipeline.loading import open_project
from segnet.pipeline.run_setup import RunSetup, set_up, training_device
from segnet.pipeline.runs import train
from segnet.runtime.devices import keep_freed_memory, tuned_for
from segnet.text import format_shape
from segnet.training.objective import Objective
from segnet.training.step import TrainStep

CHECKOUT = Path(__file__).resolve().parent.parent
EXAMPLE_INI = CHECKOUT / "apps/promise12/config.ini"
_WARM_UP = 3


@dataclass(frozen=True)
class Trained:
    steps: int
    seconds: float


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


def train_by_command(config: Path, overrides: Sequence[str]) -> Trained:
    """A whole `net_segment train`, so that its budget pays for starting Python too."""
    command = [sys.executable, "-m", "segnet", "train", "-c", str(config.resolve())]
    command += [f"--set={override}" for override in overrides]
    seconds = seconds_of(lambda: run_command(command))
    (card,) = config.parent.glob(f"model/**/{CARD_FILE}")
    return Trained(ModelDir(card.parent).card().steps, seconds)


def train_in_cpu_time(config: Path, overrides: Sequence[str]) -> Trained:
    """In this process. The budget pays for neither starting nor preprocessing."""
    segnet.check(config, overrides=overrides)
    settings, began = segnet.load_config(config, overrides), time.process_time()
    model = train(settings, False, began, time.process_time)
    return Trained(ModelDir(model).card().steps, time.process_time() - began)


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


def print_share_of_data(setup: RunSetup, steps: int) -> None:
    """In CPU time on one thread, with each batch drawn in turn and not ahead."""
    torch.set_num_threads(1)  # An idle thread spins, which is CPU time too.
    plan, state = setup.run.plan, setup.state
    step, drawing, whole = TrainStep(state, Objective(plan, state.network)), [], []
    for number in range(_WARM_UP + steps):
        began = time.process_time()
        batch = setup.loader.draw(number)
        drawing.append(time.process_time() - began)
        step.compute_gradients(batch)
        step.apply_gradients(1)
        whole.append(time.process_time() - began)
    on_data, on_step = 1000 * fmean(drawing[_WARM_UP:]), 1000 * fmean(whole[_WARM_UP:])
    print(
        f"A step on {plan.patches.batch_size} x ({format_shape(plan.patches.voxels)}) voxels: "
        f"{on_step:.0f} ms, of which data: {on_data:.1f} ms ({on_data / on_step:.1%})"
    )


@contextmanager
def errors_only() -> Iterator[None]:
    """For models that have learnt nothing, on which segnet would remark at every scan."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
