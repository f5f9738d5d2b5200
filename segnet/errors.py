"""The ways in which segnet stops, and the words that go with them."""

import importlib
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

# Only CUDA's allocator has a class for it. These are the words of the others.
_NO_MEMORY = ("out of memory", "allocate memory", "not enough memory", "_alloc_failed")


class UserError(Exception):
    """The config, the data or the call is at fault. The command line exits with status 2."""

    def __init__(self, what: str, *, details: Sequence[str] = (), remedy: str = "") -> None:
        super().__init__(what)
        self.what = what
        self.details = tuple(details)
        self.remedy = remedy

    def __str__(self) -> str:
        lines = [self.what, *(f"  {detail}" for detail in self.details)]
        return "\n".join([*lines, f"Next: {self.remedy}"] if self.remedy else lines)


class ScanWarning(UserWarning):
    """A scan or its mask is doubtful, or the scan failed. volumes.csv has the same as its note."""


class Stopped(KeyboardInterrupt):
    """A signal ended the work: at a safe point, unless the user insisted."""

    def __init__(self, signal_number: int, at_once: bool = False) -> None:
        super().__init__(f"Stopped by {signal.Signals(signal_number).name}")
        self.signal_number = signal_number
        self.at_once = at_once


class RankLost(Exception):
    """Another process of the command has failed. Unless it died, it has told the details."""

    def __init__(self, what: str, status: int = 1, told: bool = True) -> None:
        super().__init__(what)
        self.told = told
        self.status = status


@dataclass(frozen=True)
class Stage:
    doing: str  # It completes "Error while ...".
    run_started: bool = False  # From here on, --restart would set the new run aside too.


@contextmanager
def stage(doing: str, run_started: bool = False) -> Iterator[None]:
    """Mark whatever ends the work here with the innermost stage, and leave its type alone."""
    try:
        yield
    except BaseException as error:
        inner = vars(error).get("segnet_stage", Stage(doing))
        vars(error)["segnet_stage"] = Stage(inner.doing, inner.run_started or run_started)
        raise


def stage_of(error: BaseException) -> Stage | None:
    found: Stage | None = vars(error).get("segnet_stage")
    return found or (stage_of(error.__cause__) if error.__cause__ else None)


def notes_of(error: BaseException) -> list[str]:
    return list(getattr(error, "__notes__", ()))


def first_line(error: BaseException) -> str:
    line = str(error).strip().partition("\n")[0] or type(error).__name__
    return line if len(line) <= 300 else f"{line[:300]}..."


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    return isinstance(error, RuntimeError) and any(w in str(error).lower() for w in _NO_MEMORY)


def refuse_together(problems: Sequence[UserError], headline: str) -> None:
    """Raise one error that lists all the problems, if there are any."""
    if not problems:
        return
    details = [
        line
        for problem in problems
        for line in (problem.what, *(f"  {detail}" for detail in problem.details))
    ]
    remedies = dict.fromkeys(problem.remedy for problem in problems if problem.remedy)
    raise UserError(headline, details=details, remedy="\n      ".join(remedies))


def need_extra(extra: str, purpose: str, *modules: str) -> None:
    """Refuse with the install command, unless these modules of an extra can be imported."""
    for module in modules:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise UserError(
                f"{purpose} needs {module}, which is not installed ({first_line(error)})",
                remedy=f'in segnet\'s own folder, run: pip install ".[{extra}]"',
            ) from error
