"""What a run tells while it goes: metrics.csv, train.log and reports of progress."""

import csv
import faulthandler
import logging
import math
import re
import sys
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
_ROW = re.compile(r"\d+,\d+\.\d,(-?\d+\.\d{5}|nan),(\d\.\d{4})?\n")
_STEPS_PER_ROW = 20
_SECONDS_PER_LINE = 15


@dataclass(frozen=True)
class Progress:
    step: int
    share: float  # Of the budget.
    loss: float
    validation: tuple[int, float] | None  # The latest: its step, and its Dice.
    seconds_left: float

    def __str__(self) -> str:
        dice = ""
        if self.validation:
            step, value = self.validation
            dice = f"  validation Dice {value:.3f}" + (
                f" at step {step}" if step < self.step else ""
            )
        left = format_duration(self.seconds_left)
        return f"step {self.step}  loss {self.loss:.3f}{dice}  {left} left"


class MetricsLog:
    """Each step is logged with a `progress` attribute: now and then as INFO, else as DEBUG."""

    def __init__(self, path: Path, budget: Budget, first_step: int) -> None:
        self._path, self._budget, self._first_step = path, budget, first_step
        self._dice: tuple[int, float] | None = None
        self._next_line = 0.0
        self._waiting: list[str] = []  # Rows that the file does not have yet.
        self._is_started = self._has_warned = False
        self._write()

    def add(self, counters: Counters, loss: float, dice: float | None, last: bool) -> None:
        if math.isfinite(loss):
            counters.recent_losses = [*counters.recent_losses, loss][-_STEPS_PER_ROW:]
        mean = fmean(counters.recent_losses) if counters.recent_losses else math.nan
        if dice is not None:
            self._dice = (counters.step, dice)
        if last or dice is not None or counters.step % _STEPS_PER_ROW == 0:
            shown = "" if dice is None else f"{dice:.4f}"
            self._waiting.append(f"{counters.step},{counters.seconds:.1f},{mean:.5f},{shown}\n")
            self._write()
        if last and self._waiting:
            log.info("These rows are missing from %s:\n%s", self._path, "".join(self._waiting))
        line = last or counters.seconds >= self._next_line
        if line:
            self._next_line = counters.seconds + _SECONDS_PER_LINE
        share = 1.0 if last else self._budget.progress(counters)
        left = 0.0 if last else self._budget.seconds_left(counters)
        progress = Progress(counters.step, share, mean, self._dice, left)
        log.log(
            logging.INFO if line else logging.DEBUG, "%s", progress, extra={"progress": progress}
        )

    def _write(self) -> None:
        """On Windows, a spreadsheet locks the file that it shows. The rows then wait."""
        try:
            if ranks.is_main():
                if not self._is_started:
                    self._start_table()
                with self._path.open("a", encoding="utf-8", newline="") as file:
                    file.writelines(self._waiting)
            self._waiting.clear()
        except PermissionError:
            if not self._has_warned:
                log.warning("%s is locked. Training goes on, and its rows wait.", self._path)
            self._has_warned = True

    def _start_table(self) -> None:
        # Rows after the checkpoint belong to steps that are about to be taken again.
        rows = (row for row in _lines(self._path)[1:] if row.endswith("\n"))
        kept = [row for row in rows if int(row.partition(",")[0]) <= self._first_step]
        write_text(self._path, "".join([_HEADER, *kept]))
        self._is_started = True


def is_own_table(path: Path) -> bool:
    """Whether it holds nothing but what a run writes. A kill may have cut its last row."""
    header, *rows = _lines(path) or [_HEADER]
    whole = [row for row in rows if row.endswith("\n")]
    cut = "".join(rows[len(whole) :]).strip("\0")
    return (
        header == _HEADER and all(map(_ROW.fullmatch, whole)) and set(cut) <= set("0123456789.,-na")
    )


def _lines(path: Path) -> list[str]:
    return path.read_text("utf-8", "replace").splitlines(True) if path.exists() else []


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
