"""The training loop."""

import logging
import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import numpy as np

from segnet.errors import listed
from segnet.training.budget import Budget
from segnet.training.checkpoints import Run, checkpoint_files, save_checkpoint
from segnet.training.optimizers import rate_share
from segnet.training.record import Record
from segnet.training.signals import deferred_signals
from segnet.training.state import Counters, TrainingState
from segnet.training.step import apply_gradients, compute_gradients
from segnet.training.validation import BATCHES, DIVERGED, validation_is_due, window_dice
from segnet.training.warm_up import warm_up
from segnet.transforms.windows import Batch, Windows

log = logging.getLogger(__name__)

_MOST_SKIPS_IN_A_ROW = 20  # More than the halvings that float16's loss scale can need at first.


@dataclass
class Saver:
    model_dir: Path
    run: Run
    every: int | timedelta  # 0 for never.
    keep: int
    saved_at_seconds: float

    def is_due(self, counters: Counters) -> bool:
        if isinstance(self.every, timedelta):
            return counters.seconds - self.saved_at_seconds >= self.every.total_seconds()
        return self.every > 0 and counters.step % self.every == 0

    def save(self, state: TrainingState) -> Path:
        self.saved_at_seconds = state.counters.seconds
        return save_checkpoint(self.model_dir, self.run, state, self.keep)


def run_training(
    state: TrainingState, windows: Windows, held_out: Windows | None, budget: Budget, saver: Saver
) -> None:
    counters, plan = state.counters, saver.run.plan
    record = Record(saver.model_dir, budget, counters.step)
    done = False
    with (
        deferred_signals() as stop_if_asked,
        _saving_on_failure(state, windows, saver),
        closing(windows.stream(counters.step)) as batches,
    ):
        if state.replays:
            warm_up(state, windows.draw(counters.step))
            budget.charge_preparation(counters)  # Or it would use up the rate's own warm-up.
        while not done:
            stop_if_asked()
            share = rate_share(plan.optimizer.schedule, budget.progress(counters))
            loss = _take_step(state, next(batches), share, plan.seed)
            budget.charge_step(counters)
            done = budget.spent(counters)
            _stop_if_diverged(counters, done)
            due = done or validation_is_due(counters.step, windows.device)
            validates = due and budget.has_time_for(counters, BATCHES)
            dice = window_dice(state.scorer, held_out) if held_out and validates else None
            record.add(counters, loss, dice, done)
            counters.finished_budget = (budget.steps, budget.seconds) if done else None
            if done or saver.is_due(counters):
                saver.save(state)
            budget.charge_overhead(counters)


def _take_step(state: TrainingState, batch: Batch, share: float, seed: int) -> float:
    """A step that is not finite is counted, and changes nothing else."""
    counters = state.counters
    state.scorer.device.seed(int(np.random.default_rng([seed, 2, counters.step]).integers(2**63)))
    with state.stepping() as undo:
        loss = compute_gradients(state, batch).item()  # The one wait for the device.
        state.whole = False
        if math.isfinite(loss):
            apply_gradients(state, share)
            counters.skipped_in_a_row = 0
        else:
            undo()
            counters.skipped += 1
            counters.skipped_in_a_row += 1
        counters.step += 1
        state.whole = True
    return loss


def _stop_if_diverged(counters: Counters, done: bool) -> None:
    skips = counters.skipped_in_a_row
    if skips >= _MOST_SKIPS_IN_A_ROW or (done and skips == counters.step):
        raise FloatingPointError(
            f"loss or gradients were not finite in {skips} steps in a row. {DIVERGED}"
        )


@contextmanager
def _saving_on_failure(state: TrainingState, windows: Windows, saver: Saver) -> Iterator[None]:
    """Save the last whole step, and tell the error where it happened and what was saved."""
    try:
        yield
    except BaseException as error:
        step = state.counters.step
        names = listed(case.name for case in windows.cases_of(step))
        error.add_note(f"Training ended after step {step}; the next step's cases are {names}.")
        error.add_note(_rescue(state, saver))
        raise


def _rescue(state: TrainingState, saver: Saver) -> str:
    if state.counters.step == state.counters.skipped:
        return "Nothing was learnt yet, so no checkpoint was saved."
    reason = "the failure came in the middle of an update"
    if state.whole:
        try:
            return f"Saved {saver.save(state)}. The same command resumes from it."
        except Exception as error:  # noqa: BLE001  It must not hide the first failure.
            reason = f"saving failed too ({error})"
    if files := checkpoint_files(saver.model_dir):
        return f"Nothing new was saved, since {reason}. The same command resumes from {files[0]}."
    return f"No checkpoint was saved, since {reason}."
