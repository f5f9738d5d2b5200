"""The training loop."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from segnet.model.networks import is_built_in
from segnet.runtime import ranks
from segnet.runtime.devices import keep_freed_memory
from segnet.stored.plan import Plan
from segnet.text import join_some, plural
from segnet.training.budget import Budget
from segnet.training.checkpoint import Checkpointer
from segnet.training.compiling import compile_objective, compiling_pays
from segnet.training.data_parallel import data_parallel, loader_of_rank
from segnet.training.logs import MetricsLog
from segnet.training.objective import Objective
from segnet.training.state import TrainingState
from segnet.training.step import TrainStep
from segnet.training.teacher import Teacher
from segnet.training.validation import DIVERGED, Validation
from segnet.transforms.loader import Batch, PatchLoader

log = logging.getLogger(__name__)

_MOST_SKIPS_IN_A_ROW = 20  # More than the halvings that float16's loss scale can need at first.
_SKIPS_NAMED = 3


def fit(
    step: TrainStep,
    teacher: Teacher,
    budget: Budget,
    validation: Validation,
    metrics: MetricsLog,
    checkpointer: Checkpointer,
    stop_if_asked: Callable[[], None],
) -> None:
    """Train until the budget is spent. The first step is always taken, so that there is a model."""
    state, counters, done = step.state, step.state.counters, False
    with (
        closing(_Batches(teacher.labelled)) as batches,
        _saving_on_failure(state, batches, checkpointer),
    ):
        batches.start(teacher.loader(stop_if_asked), counters.step)
        while not done:
            stop_if_asked()
            if teacher.is_due(budget.progress(counters)):
                teacher.begin_round()
                batches.start(teacher.loader(stop_if_asked), counters.step)
            step.schedule_statistics(budget.progress(counters), batches.loader)
            loss = step(batches.take(), budget.lr_factor(counters), batches.seed, batches.make)
            done = budget.charge_step(counters)
            _watch_skips(state, batches.loader, done)
            dice = None
            if validation.is_due(counters, budget, done):
                dice = validation.dice(state.model)
            metrics.add(counters, loss, dice, done)
            budget.record(counters, done)
            if done or checkpointer.is_due(counters):
                checkpointer.save(state)
            budget.charge_overhead(counters)


def make_step(state: TrainingState, plan: Plan, loader: PatchLoader, budget: Budget) -> TrainStep:
    """The step that suits the device, ready to run."""
    step = TrainStep(state, Objective(plan, state.network), data_parallel(state.model))
    if state.device.where.type == "cpu":
        keep_freed_memory()
    # A user's network may keep state from call to call, and so does DistributedDataParallel.
    if state.device.is_cuda and is_built_in(plan.model.network.name) and not ranks.launched():
        batch = loader.draw(state.counters.step)
        if compiling_pays(plan.patches, budget, state.counters):
            compile_objective(step, batch)
        step.rehearse(batch)
        budget.charge_preparation(state.counters)  # Or it would use up the rate's warm-up.
    return step


class _Batches:
    """This rank's. The next is made while an accelerator still works on this one.

    A failure to make it is raised only when it is taken, so the step before it is whole.
    """

    def __init__(self, loader: PatchLoader) -> None:
        own = loader_of_rank(loader, ranks.rank())
        self.loader, self.seed, self._batches = loader, own.seed, own.stream(0)

    def start(self, loader: PatchLoader, step: int) -> None:
        self.close()
        self.loader, self._batches = loader, loader_of_rank(loader, ranks.rank()).stream(step)
        self.make()

    def close(self) -> None:
        self._batches.close()

    def make(self) -> None:
        try:
            self._next: Batch | Exception = next(self._batches)
        except Exception as error:  # noqa: BLE001  `take` raises it.
            self._next = error

    def take(self) -> Batch:
        if isinstance(self._next, Exception):
            raise self._next
        return self._next


def _watch_skips(state: TrainingState, loader: PatchLoader, done: bool) -> None:
    counters = state.counters
    skips, step = counters.skipped_in_a_row, counters.step
    # With loss scaling, a skip now and then is how the scale is found.
    if skips and counters.skipped <= _SKIPS_NAMED and not state.scaler.is_enabled():
        names = _cases(loader, step)
        log.warning("step %d is skipped: its loss or gradients are not finite (%s).", step, names)
    if skips >= _MOST_SKIPS_IN_A_ROW or (done and skips == step):
        first = step - skips + 1
        error = FloatingPointError(
            f"loss or gradients were not finite in {plural(skips, 'step')} in a row, from step "
            f"{first} to {step}. The weights are still those of step {first - 1}."
        )
        for skipped in range(first, step + 1)[:_SKIPS_NAMED]:
            error.add_note(f"  step {skipped}: {_cases(loader, skipped)}")
        error.add_note(f"Look at these cases. If they are sound: {DIVERGED}")
        raise error


def _cases(loader: PatchLoader, step: int) -> str:
    """Of all ranks. Steps count from 1 here, as users see them."""
    each = (loader_of_rank(loader, rank) for rank in range(ranks.count()))
    return join_some(dict.fromkeys(case.name for own in each for case in own.cases_of(step - 1)))


@contextmanager
def _saving_on_failure(
    state: TrainingState, batches: _Batches, checkpointer: Checkpointer
) -> Iterator[None]:
    """Save the last whole step, and tell the error where it happened and what was saved."""
    try:
        yield
    except BaseException as error:
        step = state.counters.step
        names = _cases(batches.loader, step + 1)
        error.add_note(f"Training ended after step {step}; the next step's cases are {names}.")
        error.add_note(checkpointer.rescue(state, error))
        raise
