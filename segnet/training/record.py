"""What a run tells while it goes: metrics.csv, train.log and reports of progress."""

import csv
import logging
import math
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from segnet import ranks
from segnet.config.values import format_duration
from segnet.files import write_text
from segnet.training.budget import Budget
from segnet.training.state import Counters

log = logging.getLogger(__name__)

METRICS_FILE = "metrics.csv"
_HEADER = "step,seconds,loss,validation_dice\n"
_STEPS_PER_ROW = 20
_SECONDS_PER_LINE = 15


@dataclass(frozen=True)
class Progress:
    step: int
    share: float  # Of the budget.
    loss: float
    dice: float | None
    seconds_left: float

    def __str__(self) -> str:
        dice = "" if self.dice is None else f"  validation Dice {self.dice:.3f}"
        left = format_duration(self.seconds_left)
        return f"step {self.step}  loss {self.loss:.3f}{dice}  {left} left"


class Record:
    """Each step is logged with a `progress` attribute: now and then as INFO, else as DEBUG."""

    def __init__(self, model_dir: Path, budget: Budget, first_step: int) -> None:
        self._path, self._budget = model_dir / METRICS_FILE, budget
        self._losses: deque[float] = deque(maxlen=_STEPS_PER_ROW)
        self._dice: float | None = None
        self._next_line = 0.0
        if ranks.is_first():
            self._start_table(first_step)

    def _start_table(self, first_step: int) -> None:
        # Rows after the checkpoint belong to steps that are about to be taken again.
        text = self._path.read_text("utf-8", "replace") if self._path.exists() else ""
        rows = text.splitlines(True)
        steps = ((row, row.partition(",")[0]) for row in rows if row.endswith("\n"))
        kept = [row for row, step in steps if step.isdecimal() and int(step) <= first_step]
        write_text(self._path, "".join([_HEADER, *kept]))

    def add(self, counters: Counters, loss: float, dice: float | None, last: bool) -> None:
        if math.isfinite(loss):
            self._losses.append(loss)
        mean = fmean(self._losses) if self._losses else math.nan
        self._dice = self._dice if dice is None else dice
        if ranks.is_first() and (last or dice is not None or counters.step % _STEPS_PER_ROW == 0):
            row = [counters.step, f"{counters.seconds:.1f}", f"{mean:.5f}"]
            with self._path.open("a", encoding="utf-8", newline="") as file:
                table = csv.writer(file, lineterminator="\n")
                table.writerow([*row, "" if dice is None else f"{dice:.4f}"])
        line = last or counters.seconds >= self._next_line
        if line:
            self._next_line = counters.seconds + _SECONDS_PER_LINE
        share = 1.0 if last else self._budget.progress(counters)
        left = 0.0 if last else self._budget.seconds_left(counters)
        progress = Progress(counters.step, share, mean, self._dice, left)
        level = logging.INFO if line else logging.DEBUG
        log.log(level, "%s", progress, extra={"progress": progress})
