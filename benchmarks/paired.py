"""The results of `recipes`: a line of JSON for each run, and their paired differences."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median, stdev
from typing import NamedTuple

from pydantic import TypeAdapter

from benchmarks.measuring import print_header, print_row
from benchmarks.tasks import Counts
from segnet.text import format_duration


class Setting(NamedTuple):
    task: str
    seconds: int  # Of two cores.
    fold: int
    seed: int


@dataclass(frozen=True)
class Result:
    recipe: str
    setting: Setting
    steps: int
    counts: dict[str, dict[int, Counts]]  # By case, and then by label value.

    @property
    def by_class(self) -> list[list[Counts]]:
        values = sorted({value for own in self.counts.values() for value in own})
        return [[own[value] for own in self.counts.values() if value in own] for value in values]

    @property
    def dice(self) -> float:
        """Over cases, and then over classes."""
        return fmean(fmean(own.dice for own in cases) for cases in self.by_class)

    def dice_of(self, case: str) -> float:
        return fmean(own.dice for own in self.counts[case].values())


_LINE = TypeAdapter(Result)


def read(file: Path) -> list[Result]:
    lines = file.read_bytes().splitlines() if file.exists() else []
    return [_LINE.validate_json(line) for line in lines]


def append(file: Path, result: Result) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("ab") as lines:
        lines.write(_LINE.dump_json(result) + b"\n")


def print_table(results: Sequence[Result]) -> None:
    """The baseline of a task and budget is the first recipe that ran on it."""
    groups: dict[tuple[str, int], dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        groups[result.setting.task, result.setting.seconds][result.recipe].append(result)
    errors = ("Error, by runs", "Error, by cases")
    print_header("Task", "Recipe", "Runs", "Steps", "Dice", "Difference", *errors, "Volume bias")
    for (task, seconds), recipes in sorted(groups.items()):
        baseline = next(iter(recipes.values()))
        for recipe, own in recipes.items():
            print_row(
                f"{task}, {format_duration(seconds)}",
                recipe,
                str(len(own)),
                f"{fmean(run.steps for run in own):,.0f}",
                f"{fmean(run.dice for run in own):.4f}",
                *(["", "", ""] if own is baseline else _difference(own, baseline)),
                _volume_bias(own),
            )


def _difference(runs: Sequence[Result], baseline: Sequence[Result]) -> list[str]:
    """Between runs of one fold and seed, with its standard errors.

    That by runs tells whether other seeds would agree, and that by cases whether other cases would.
    """
    pairs = [(one, other) for one in runs for other in baseline if one.setting == other.setting]
    if not pairs:
        return ["", "", ""]
    by_run = [one.dice - other.dice for one, other in pairs]
    by_case = defaultdict(list)
    for one, other in pairs:
        for case in one.counts:
            if one.counts[case] and other.counts[case]:
                by_case[case].append(one.dice_of(case) - other.dice_of(case))
    return [f"{fmean(by_run):+.4f}", _error(by_run), _error(list(map(fmean, by_case.values())))]


def _error(values: Sequence[float]) -> str:
    return f"{stdev(values) / len(values) ** 0.5:.4f}" if len(values) > 1 else ""


def _volume_bias(runs: Sequence[Result]) -> str:
    """For each class, by how much the median mask is too large."""
    ratios: dict[int, list[float]] = defaultdict(list)
    for run in runs:
        for case in run.counts.values():
            for value, own in case.items():
                ratios[value] += [own.predicted / own.drawn] if own.drawn else []
    return ", ".join(f"{median(own) - 1:+.0%}" for _, own in sorted(ratios.items()) if own)
