"""The verb `train`."""

import json
import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from segnet.api.loading import PathLike, as_config
from segnet.api.run_setup import set_up
from segnet.cases.split import SPLIT_FILE
from segnet.config.schema import Config
from segnet.config.values import format_duration
from segnet.devices import Device, choose_device, tuned_for
from segnet.errors import counted, stage
from segnet.files import locked, make_folder
from segnet.inference.outputs import PREDICTIONS
from segnet.model.folder import CARD_FILE, WEIGHTS_FILE, ModelCard, save_model
from segnet.planning.planner import budget_seconds
from segnet.training import resuming
from segnet.training.budget import Budget
from segnet.training.checkpoints import (
    CHECKPOINTS,
    Run,
    check_room_for_run,
    tidy_checkpoints,
)
from segnet.training.driver import Saver, run_training
from segnet.training.log_file import logging_to
from segnet.training.record import METRICS_FILE
from segnet.training.signals import deferred_signals
from segnet.training.state import TrainingState
from segnet.training.validation import check_scores
from segnet.transforms.augmentation import NO_AUGMENTATION
from segnet.transforms.preparation import PreparedCase
from segnet.transforms.windows import Windows
from segnet.version import __version__

log = logging.getLogger(__name__)

_RUN_FILES = (CARD_FILE, WEIGHTS_FILE, CHECKPOINTS, METRICS_FILE, SPLIT_FILE, PREDICTIONS)


def train(
    config: Config | PathLike,
    *,
    restart: bool = False,
    overrides: Sequence[str] = (),
    started: float | None = None,
) -> Path:
    """Start or resume a run, and return its model folder.

    `restart` sets an old run aside. A time budget counts from `started`, a reading of
    `time.monotonic()`, or else from this call.
    """
    started = time.monotonic() if started is None else started
    config = as_config(config, overrides)
    budget = Budget(config.training.steps, budget_seconds(config), started, time.monotonic)
    folder = config.model_dir
    make_folder(folder)
    with locked(folder), logging_to(folder), stage("setting up the run"):
        device = choose_device(config.device, config.threads)
        log.info("Device: %s", device)
        with tuned_for(device):
            _train(config, device, budget, restart)
    return folder


def _train(config: Config, device: Device, budget: Budget, restart: bool) -> None:
    folder, training = config.model_dir, config.training
    checkpoint = None if restart else resuming.checkpoint_to_resume(config)
    run, state, cases = set_up(config, device, checkpoint)
    plan, counters = run.plan, state.counters
    finished = checkpoint is not None and budget.finished(counters)
    if restart:  # Only now, so that a mistake in the new config leaves the old model in place.
        resuming.set_aside(folder, (folder / name for name in _RUN_FILES))
    tidy_checkpoints(folder, counters.step)
    if not finished:
        check_room_for_run(folder, state, training.keep_checkpoints)
    run.split.save(folder)
    trained = [case for case in cases if case.name in run.split.training]
    held_out = [case for case in cases if case.name in run.split.validation]
    windows = Windows(trained, plan.windows, plan.augmentation, plan.seed, device)
    with stage("training", run_started=True), deferred_signals() as stop_if_asked:
        if finished:
            log.info("This run is finished. To go on, raise its budget of %s.", budget)
        else:
            _announce(config, budget, run, state)
            plain = replace(windows, cases=held_out, augmentation=NO_AUGMENTATION)
            keep = training.keep_checkpoints
            saver = Saver(folder, run, training.save_every, keep, counters.seconds)
            run_training(state, windows, plain if held_out else None, budget, saver)
        check_scores(state.scorer, windows)
        _write_model(config, run, state, trained)
        stop_if_asked()  # The caller may have more in mind, such as the next run of a loop.


def _announce(config: Config, budget: Budget, run: Run, state: TrainingState) -> None:
    preparing = budget.charge_preparation(state.counters)
    if budget.seconds and preparing > budget.seconds / 2:
        log.warning(
            "starting and preparing the cases took %s, over half of the budget of %s. Raise "
            "training.time for a better model.",
            *(format_duration(preparing), format_duration(budget.seconds)),
        )
    if state.counters.step:
        log.info("Resuming from step %d", state.counters.step)
    if state.counters.finished_budget:
        log.info("%s", budget.describe_raise(state.counters, run.plan.optimizer.schedule))
    chosen = config.training.time or config.training.steps
    log.info("Budget: %s%s", budget, "" if chosen else " (set training.time or training.steps)")


def _write_model(
    config: Config, run: Run, state: TrainingState, trained: Sequence[PreparedCase]
) -> None:
    counters, model = state.counters, run.plan.model
    if counters.skipped:
        log.warning("%s skipped, as not finite.", counted(counters.skipped, "step"))
    packages = ("torch", "numpy", "SimpleITK", "monai")
    card = ModelCard(
        model=model.model_copy(update={"inference": model.inference.updated(config.inference)}),
        training_checksums=tuple(sorted(case.checksum for case in trained)),
        steps=counters.step,
        record={
            "plan": json.loads(run.plan.model_dump_json(exclude={"model"})),
            "versions": {
                "segnet": __version__,
                **{name: version(name) for name in packages},
            },
        },
    )
    save_model(config.model_dir, card, state.network.state_dict())
    log.info(
        "The model is in %s, after %s in %s",
        *(config.model_dir, counted(counters.step, "step"), format_duration(counters.seconds)),
    )
