"""The training loop."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import numpy as np

from segnet import ranks
from segnet.errors import counted, listed, stage
from segnet.exchange import gathered_numbers
from segnet.training.ahead import Ahead
from segnet.training.allocator import keep_freed_memory
from segnet.training.budget import Budget
from segnet.training.optimizers import rate_share
from segnet.training.record import Record
from segnet.training.saver import Saver
from segnet.training.sharing import shared, windows_of_rank
from segnet.training.signals import deferred_signals
from segnet.training.state import TrainingState
from segnet.training.step import apply_gradients, compute_gradients
from segnet.training.validation import DIVERGED, Validation
from segnet.training.warm_up import compiling_pays, warm_up
from segnet.transforms.windows import Batch, Windows

log = logging.getLogger(__name__)

_MOST_SKIPS_IN_A_ROW = 20  # More than the halvings that float16's loss scale can need at first.
_SKIPS_NAMED = 3


def run_training(
    state: TrainingState, windows: Windows, validation: Validation, budget: Budget, saver: Saver
) -> None:
    counters, plan = state.counters, saver.run.plan
    record = Record(saver.model_dir, budget, counters.step)
    own, done = windows_of_rank(windows, ranks.rank()), False
    state.trainee = shared(state.scorer)
    with (
        deferred_signals() as stop_if_asked,
        _saving_on_failure(state, windows, saver),
        closing(own.stream(counters.step)) as stream,
    ):
        if state.scorer.device.where.type == "cpu":
            keep_freed_memory()
        if state.replays:
            compiles = compiling_pays(plan.windows, budget, counters)
            warm_up(state, windows.draw(counters.step), compiles)
            budget.charge_preparation(counters)  # Or it would use up the rate's own warm-up.
        batches = Ahead(stream)
        while not done:
            stop_if_asked()
            share = rate_share(plan.optimizer.schedule, budget.progress(counters))
            loss = _take_step(state, batches.take(), share, own.seed, batches.make)
            budget.charge_step(counters)
            done = budget.spent(counters)
            _watch_skips(state, windows, done)
            due = validation.is_due(counters.step, done)
            validates = due and budget.has_time_for(counters, validation.batches)
            with stage("validation", run_started=True):
                dice = validation.dice(state.scorer) if validates else None
            record.add(counters, loss, dice, done)
            counters.ranks = ranks.count()
            counters.finished_budget = (budget.steps, budget.seconds) if done else None
            if done or saver.is_due(counters):
                saver.save(state)
            budget.charge_overhead(counters)


def _take_step(
    state: TrainingState,
    batch: Batch,
    share: float,
    seed: int,
    meanwhile: Callable[[], None] = lambda: None,
) -> float:
    """A step that is not finite is counted, and changes nothing else."""
    counters = state.counters
    state.scorer.device.seed(int(np.random.default_rng([seed, 2, counters.step]).integers(2**63)))
    with state.stepping() as undo:
        pending = compute_gradients(state, batch)
        meanwhile()
        losses = gathered_numbers(pending.item())  # The one wait.
        loss = sum(losses) / len(losses)  # So if one rank must skip the step, all do.
        state.whole = False
        if math.isfinite(loss):
            apply_gradients(state, share)
            state.average.add(counters.step + 1)
            counters.skipped_in_a_row = 0
        else:
            undo()
            counters.skipped += 1
            counters.skipped_in_a_row += 1
        counters.step += 1
        state.whole = True
    return loss


def _watch_skips(state: TrainingState, windows: Windows, done: bool) -> None:
    counters = state.counters
    skips, step = counters.skipped_in_a_row, counters.step
    # With loss scaling, a skip now and then is how the scale is found.
    if skips and counters.skipped <= _SKIPS_NAMED and not state.scaler.is_enabled():
        names = _cases(windows, step)
        log.warning("step %d is skipped: its loss or gradients are not finite (%s).", step, names)
    if skips >= _MOST_SKIPS_IN_A_ROW or (done and skips == step):
        first = step - skips + 1
        error = FloatingPointError(
            f"loss or gradients were not finite in {counted(skips, 'step')} in a row, from step "
            f"{first} to {step}. The weights are still those of step {first - 1}."
        )
        for skipped in range(first, step + 1)[:_SKIPS_NAMED]:
            error.add_note(f"  step {skipped}: {_cases(windows, skipped)}")
        error.add_note(f"Look at these cases. If they are sound: {DIVERGED}")
        raise error


def _cases(windows: Windows, step: int) -> str:
    """Of all ranks. Steps count from 1 here, as users see them."""
    each = (windows_of_rank(windows, rank) for rank in range(ranks.count()))
    return listed(dict.fromkeys(case.name for own in each for case in own.cases_of(step - 1)))


@contextmanager
def _saving_on_failure(state: TrainingState, windows: Windows, saver: Saver) -> Iterator[None]:
    """Save the last whole step, and tell the error where it happened and what was saved."""
    try:
        yield
    except BaseException as error:
        step = state.counters.step
        names = _cases(windows, step + 1)
        error.add_note(f"Training ended after step {step}; the next step's cases are {names}.")
        error.add_note(saver.rescue(state, error))
        raise
