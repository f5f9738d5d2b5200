"""One run, from its lock to its model and its report."""

import json
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from segnet import ranks
from segnet.api.evaluation import EVALUATION
from segnet.api.reports import notes_before_training, report_training, versions
from segnet.api.run_setup import set_up
from segnet.cases.split import SPLIT_FILE
from segnet.cases.survey import Survey
from segnet.config.schema import Config, Training
from segnet.config.values import format_duration
from segnet.devices import Device, tuned_for
from segnet.errors import counted, is_out_of_memory, stage
from segnet.exchange import gathered, gathered_numbers, wait_for_all
from segnet.files import locked, make_folder
from segnet.inference.outputs import PREDICTIONS
from segnet.model.folder import CARD_FILE, WEIGHTS_FILE, ModelCard, save_model
from segnet.planning.planner import budget_seconds
from segnet.report.page import REPORT_FILE
from segnet.report.run_notes import NOTES_FILE
from segnet.report.tensorboard import TENSORBOARD, curves_to_tensorboard
from segnet.training import resuming
from segnet.training.budget import Budget
from segnet.training.checkpoints import (
    CHECKPOINTS,
    Run,
    check_room_for_run,
    checkpoint_files,
    step_of,
    tidy_checkpoints,
)
from segnet.training.driver import run_training
from segnet.training.log_file import logging_to
from segnet.training.probe import for_training
from segnet.training.record import METRICS_FILE
from segnet.training.saver import Saver
from segnet.training.signals import deferred_signals
from segnet.training.state import TrainingState
from segnet.training.trial import advice_on_memory
from segnet.training.validation import Validation, check_scores
from segnet.training.verdicts import on_working_device
from segnet.transforms.augmentation import NO_AUGMENTATION
from segnet.transforms.preparation import PreparedCase
from segnet.transforms.windows import Windows

log = logging.getLogger(__name__)

_RUN_FILES = (
    *(CARD_FILE, WEIGHTS_FILE, CHECKPOINTS, METRICS_FILE, SPLIT_FILE),
    *(REPORT_FILE, NOTES_FILE, TENSORBOARD, PREDICTIONS, EVALUATION),
)


def train_run(config: Config, restart: bool, started: float, run_started: bool = False) -> None:
    with holding(config.model_dir), stage("setting up the run", run_started):
        on_working_device(config.device, config.threads, partial(_train, config, started, restart))


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    with ExitStack() as held:
        if ranks.is_first():
            make_folder(folder)
            held.enter_context(locked(folder))
            held.enter_context(logging_to(folder))
        wait_for_all()
        yield


def _train(config: Config, started: float, restart: bool, device: Device) -> None:
    device = for_training(device, config)
    log.info("Device: %s%s", device, f", in {counted(ranks.count(), 'rank')}" * ranks.launched())
    with tuned_for(device):
        checkpoint = None if restart else resuming.checkpoint_to_resume(config)
        run, state, cases, survey = set_up(config, device, checkpoint)
        resuming.check_ranks_agree(gathered((state.counters.step, run)), config.model_dir)
        # All ranks read the first one's clock, and so decide alike whatever depends on the time.
        budget = Budget(
            config.training.steps,
            budget_seconds(config, run.plan.pace.default_seconds),
            gathered_numbers(started)[0],
            lambda: gathered_numbers(time.monotonic())[0],
            state.average.closing_steps,
        )
        finished = checkpoint is not None and budget.finished(state.counters)
        del checkpoint  # It is several times as large as the network.
        if finished:
            log.info("This run is finished. To go on, raise its budget of %s.", budget)
        if ranks.is_first():
            _ready_folder(config, run, state, restart, finished)
        wait_for_all()
        try:
            with stage("training", run_started=True), deferred_signals() as stop_if_asked:
                _train_and_write(config, run, state, cases, survey, None if finished else budget)
                stop_if_asked()  # The caller may have more in mind, such as the next of many runs.
        except Exception as error:
            if is_out_of_memory(error):
                del state, budget
                advice = advice_on_memory(error, run.plan, device, config.network.folder)
                error.add_note(f"If no other program took the memory, {advice}, and add --restart.")
            raise


def _ready_folder(
    config: Config, run: Run, state: TrainingState, restart: bool, finished: bool
) -> None:
    folder = config.model_dir
    if restart:  # Only now, so that a mistake in the new config leaves the old model in place.
        set_aside(folder)
    elif config.training.from_checkpoint:
        later = [file for file in checkpoint_files(folder) if step_of(file) > state.counters.step]
        resuming.set_aside(folder, later and [*later, folder / CARD_FILE, folder / WEIGHTS_FILE])
    tidy_checkpoints(folder, state.counters.step)
    if not finished:
        check_room_for_run(folder, state, _most_checkpoints(config.training))
    run.split.save(folder)


def _most_checkpoints(training: Training) -> int:
    """A run of few steps never fills a large keep_checkpoints."""
    every = training.save_every
    if training.steps and isinstance(every, int):
        return min(training.keep_checkpoints, 1 + (every and training.steps // every))
    return training.keep_checkpoints


def set_aside(folder: Path) -> None:
    resuming.set_aside(folder, (folder / name for name in _RUN_FILES))


def _train_and_write(
    config: Config,
    run: Run,
    state: TrainingState,
    cases: Sequence[PreparedCase],
    survey: Survey,
    budget: Budget | None,
) -> None:
    plan, training = run.plan, config.training
    trained = [case for case in cases if case.name in run.split.training]
    held_out = [case for case in cases if case.name in run.split.validation and ranks.is_first()]
    windows = Windows(trained, plan.windows, plan.augmentation, plan.seed, state.scorer.device)
    if budget:
        _announce(config, budget, run, state)
        plain = replace(windows, cases=held_out, augmentation=NO_AUGMENTATION)
        every = (
            plan.pace.validate_every if training.validate_every is None else training.validate_every
        )
        validation = Validation(
            plain, every, training.validation_batches, not training.validate_every
        )
        if training.validate_every and not run.split.validation:
            log.warning("no case is held out, so there is no validation.")
        keep, seconds = training.keep_checkpoints, state.counters.seconds
        interval = plan.pace.save_every if training.save_every is None else training.save_every
        saver = Saver(config.model_dir, run, interval, keep, seconds)
        with ExitStack() as watching:
            if training.tensorboard and ranks.is_first():
                watching.enter_context(curves_to_tensorboard(config.model_dir, state.counters.step))
            run_training(state, windows, validation, budget, saver)
    if ranks.is_first():
        state.average.adopt(state.scorer, windows, state.counters.step)
        check_scores(state.scorer, windows)
        _write_model(config, run, state)
        if budget or not (config.model_dir / REPORT_FILE).exists():
            notes = notes_before_training(survey, run.split, plan, windows)
            report_training(config.model_dir, notes, state.counters, state.scorer.device.name)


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
        if state.counters.ranks != ranks.count():
            before = counted(state.counters.ranks, "rank")
            log.info("It had %s, so from here on a step sees another number of windows.", before)
    if state.counters.finished_budget:
        log.info("%s", budget.describe_raise(state.counters, run.plan.optimizer.schedule))
    chosen = config.training.time or config.training.steps
    log.info("Budget: %s%s", budget, "" if chosen else " (set training.time or training.steps)")


def _write_model(config: Config, run: Run, state: TrainingState) -> None:
    counters, model = state.counters, run.plan.model
    if counters.skipped:
        log.warning("%s skipped, as not finite.", counted(counters.skipped, "step"))
    card = ModelCard(
        model=model.model_copy(update={"inference": model.inference.updated(config.inference)}),
        training_checksums=run.training_checksums,
        steps=counters.step,
        world_size=counters.ranks,
        record={
            "plan": json.loads(run.plan.model_dump_json(exclude={"model"})),
            "versions": dict(versions()),
        },
    )
    save_model(config.model_dir, card, state.network.state_dict())
    log.info(
        "The model is in %s, after %s in %s",
        *(config.model_dir, counted(counters.step, "step"), format_duration(counters.seconds)),
    )
