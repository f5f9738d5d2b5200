"""What a run tells while it goes: metrics.csv, train.log and reports of progress."""

import csv
import faulthandler
import logging
import math
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from segnet.errors import UserError
from segnet.runtime import ranks
from segnet.runtime.files import write_text
from segnet.stored.run import Counters
from segnet.text import format_duration
from segnet.training.budget import Budget

log = logging.getLogger(__name__)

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


class MetricsLog:
    """Each step is logged with a `progress` attribute: now and then as INFO, else as DEBUG."""

    def __init__(self, path: Path, budget: Budget, first_step: int) -> None:
        self._path, self._budget = path, budget
        self._losses: deque[float] = deque(maxlen=_STEPS_PER_ROW)
        self._dice: float | None = None
        self._next_line = 0.0
        if ranks.is_main():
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
        if ranks.is_main() and (last or dice is not None or counters.step % _STEPS_PER_ROW == 0):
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


class _LogFile(logging.FileHandler):
    """A full disk ends the log with one warning, and hides no other failure."""

    def handleError(self, record: logging.LogRecord) -> None:
        error = sys.exception()
        if not isinstance(error, OSError):
            super().handleError(record)
        elif self.level <= logging.CRITICAL:
            self.setLevel(logging.CRITICAL + 1)
            log.warning("%s ends here: %s.", self.baseFilename, error.strerror)

    def close(self) -> None:
        with suppress(OSError):
            super().close()


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    """What segnet says, any failure in full, and the Python stack of a native crash."""
    logger, file = logging.getLogger("segnet"), _opened(path)
    # Any handler silences Python's last resort, which shows warnings where logging is not set up.
    handlers = [file] if logger.hasHandlers() else [file, logging.lastResort or file]
    level, caught_crashes = logger.level, faulthandler.is_enabled()
    logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
    for handler in handlers:
        logger.addHandler(handler)
    if file.stream:
        faulthandler.enable(file.stream)
    try:
        yield
    except UserError as error:
        # Only its first line, since the details can quote DICOM tags.
        file.handle(logger.makeRecord("segnet", logging.ERROR, "", 0, "%s", (error.what,), None))
        raise
    except BaseException as error:
        details = (type(error), error, error.__traceback__)
        file.handle(logger.makeRecord("segnet", logging.ERROR, "", 0, "Ended early", (), details))
        raise
    finally:
        faulthandler.disable()
        if caught_crashes and sys.__stderr__:
            faulthandler.enable(sys.__stderr__)
        for handler in handlers:
            logger.removeHandler(handler)
        logger.setLevel(level)
        file.close()


def _opened(path: Path) -> _LogFile:
    try:
        file = _LogFile(path, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise UserError(
            f"cannot write {path}: {error.strerror}",
            remedy="choose a model_dir whose files you may write to.",
        ) from error
    file.setLevel(logging.INFO)
    file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    return file


def read_curve(metrics_file: Path, column: str) -> list[tuple[float, float]]:
    """Steps and values."""
    lines = metrics_file.read_text("utf-8").splitlines() if metrics_file.exists() else []
    points = [
        (float(row["step"]), float(row[column])) for row in csv.DictReader(lines) if row[column]
    ]
    return [point for point in points if math.isfinite(point[1])]
