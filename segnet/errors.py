"""The ways in which segnet stops, and the words that go with them."""

import difflib
import signal
from collections.abc import Iterable, Sequence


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


class Stopped(KeyboardInterrupt):
    """A signal ended the work at a safe point."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(signal_number).name}")
        self.signal_number = signal_number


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


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest choice, with a leading space; empty if none is near."""
    nearest = difflib.get_close_matches(word, list(choices), n=1, cutoff=0.6)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")


def listed(items: Iterable[object], most: int = 8) -> str:
    words = [str(item) for item in items]
    rest = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def crossed(numbers: Iterable[float]) -> str:
    """Such as `64 x 64 x 16`."""
    return " x ".join(f"{number:.4g}" for number in numbers)
