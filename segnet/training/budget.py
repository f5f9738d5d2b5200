"""How much training is allowed, in steps, in time, or in both."""

import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from segnet.runtime import ranks
from segnet.stored.plan import Schedule
from segnet.stored.run import Counters
from segnet.text import format_duration, plural
from segnet.training.optimizers import lr_factor

log = logging.getLogger(__name__)

_GRACE_SECONDS = 8  # Of the 15 that a command may end late; saving needs some of the rest.


@dataclass
class Budget:
    steps: int | None
    seconds: float | None
    schedule: Schedule  # Of the learning rate, which follows the share that is spent.
    last_tick: float  # At first, when the command began.
    clock: Callable[[], float]
    # If the run ended now, finishing the model would take as long as so many steps.
    finishing_steps: Callable[[Counters], int] = lambda counters: 0
    _latest: deque[float] = field(default_factory=lambda: deque(maxlen=3))  # Steps, in seconds.

    def __str__(self) -> str:
        return _spelt(self.steps, self.seconds)

    def begin(self, counters: Counters, is_default: bool) -> None:
        """Charge all that came before the first step, and say where the run stands."""
        preparing = self.charge_preparation(counters)
        if self.seconds and preparing > self.seconds / 2:
            log.warning(
                "starting and preprocessing the cases took %s, over half of the budget of %s. "
                "Raise "
                "training.time for a better model.",
                format_duration(preparing),
                format_duration(self.seconds),
            )
        if counters.step:
            log.info("Resuming from step %d", counters.step)
        if counters.step and counters.ranks != ranks.count():
            before = plural(counters.ranks, "rank")
            log.info("It had %s, so from here on a step sees another number of patches.", before)
        if counters.finished_budget:
            log.info("%s", self._describe_raise(counters))
        hint = " (set training.time or training.steps)" if is_default else ""
        log.info("Budget: %s%s", self, hint)

    def _describe_raise(self, counters: Counters) -> str:
        """For a run that had finished a smaller budget."""
        share = self.lr_factor(counters)
        rate = (
            "The learning rate stays constant."
            if self.schedule == "constant"
            else f"The learning rate had fallen to zero. It goes back to {share:.0%} of its peak, "
            "as at this point of an unbroken run of the new budget, and ends at zero again."
        )
        before = _spelt(*counters.finished_budget or (None, None))
        return f"The budget rises from {before} to {self}. The plan stays. {rate}"

    def charge_preparation(self, counters: Counters) -> float:
        return self._charge(counters, as_training=False)

    def charge_step(self, counters: Counters) -> bool:
        """Whether that step was the last."""
        self._latest.append(self._charge(counters, as_training=True))
        return self.spent(counters)

    def record(self, counters: Counters, done: bool) -> None:
        """Note what a checkpoint must know of the step just taken."""
        counters.ranks = ranks.count()
        counters.finished_budget = (self.steps, self.seconds) if done else None

    def lr_factor(self, counters: Counters) -> float:
        return lr_factor(self.schedule, self.progress(counters))

    def charge_overhead(self, counters: Counters) -> None:
        """Validating and saving count as training, but say nothing of the next step's length."""
        self._charge(counters, as_training=True)

    def progress(self, counters: Counters) -> float:
        """From 0 at the first step to 1 at the end. Preparation is no part of it."""
        by_steps = counters.step / self.steps if self.steps else 0.0
        if self.seconds is None or not counters.training_seconds:
            return min(by_steps, 1.0)
        left = max(self.seconds - counters.seconds, 0.0)
        by_time = counters.training_seconds / (counters.training_seconds + left)
        return min(max(by_steps, by_time), 1.0)

    def spent(self, counters: Counters) -> bool:
        """The first step is always taken, so that there is a model."""
        if self.steps and counters.step >= self.steps:
            return True
        over = self.seconds is not None and counters.seconds >= self.seconds
        return counters.step > 0 and (over or not self.has_time_for(counters, steps=1))

    def has_time_for(self, counters: Counters, steps: int) -> bool:
        """Judged by the quickest of the latest steps, so that one stall does not end a run."""
        steps += self.finishing_steps(counters)
        end = counters.seconds + steps * min(self._latest, default=0)
        return self.seconds is None or end <= self.seconds + _GRACE_SECONDS

    def finished(self, counters: Counters) -> bool:
        """Whether a saved run has nothing left to do."""
        return counters.finished_budget == (self.steps, self.seconds) or self.spent(counters)

    def seconds_left(self, counters: Counters) -> float:
        done = self.progress(counters)
        return counters.training_seconds * (1 - done) / done if done else self.seconds or 0.0

    def _charge(self, counters: Counters, as_training: bool) -> float:
        """The seconds since the last charge."""
        before, self.last_tick = self.last_tick, self.clock()
        seconds = self.last_tick - before
        counters.seconds += seconds
        if as_training:
            counters.training_seconds += seconds
        return seconds


def _spelt(steps: int | None, seconds: float | None) -> str:
    limits = [plural(steps, "step")] if steps else []
    return " or ".join(limits + ([format_duration(seconds)] if seconds else []))
