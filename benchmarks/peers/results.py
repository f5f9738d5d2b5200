"""The results of time-to-accuracy: their file, their table and their plot."""

import csv
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.tasks import TASKS
from segnet.text import format_duration, plural

# Name, colour and marker. The colours stay apart for colour-blind readers.
SYSTEMS = {
    "segnet": ("segnet", "#0072B2", "o"),
    "monai": ("MONAI UNet", "#D55E00", "s"),
    "nnunet": ("nnU-Net", "#007A5A", "D"),
}
_WIDEST_RANGE = 0.12  # Of Dice. One far lower score would press all others into one line.


@dataclass(frozen=True)
class Setting:
    """Results stand side by side only where all of this is the same."""

    task: str
    cases: int
    fold: int
    threads: int

    def __str__(self) -> str:
        where = f"fold {self.fold} of {self.cases} cases, on {plural(self.threads, 'CPU core')}"
        return f"{TASKS[self.task].title}, {where}"


@dataclass(frozen=True)
class Result:
    system: str
    budget_s: int
    spent_s: float
    steps: int
    dice: float

    def __str__(self) -> str:
        run = f"{SYSTEMS[self.system][0]}, {format_duration(self.budget_s)}"
        return f"{run}: Dice {self.dice:.4f}, {self.steps} steps in {self.spent_s:.0f} s"


def append(path: Path, setting: Setting, result: Result) -> None:
    row = asdict(setting) | asdict(result)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", newline="") as file:
        writer = csv.DictWriter(file, list(row), lineterminator="\n")
        if not file.tell():
            writer.writeheader()
        writer.writerow(row)


def read(path: Path, setting: Setting) -> dict[tuple[str, int], Result]:
    """The latest result of each system and budget."""
    rows = csv.DictReader(path.read_text().splitlines() if path.exists() else [])
    found = [
        Result(
            r["system"], int(r["budget_s"]), float(r["spent_s"]), int(r["steps"]), float(r["dice"])
        )
        for r in rows
        if all(r[key] == str(value) for key, value in asdict(setting).items())
    ]
    return {(result.system, result.budget_s): result for result in found}


def table(results: Mapping[tuple[str, int], Result]) -> str:
    budgets = sorted({budget for _, budget in results})
    rows = [["Dice (steps)", *map(_spelt, budgets)], ["---", *["--:"] * len(budgets)]]
    for system, (name, _, _) in SYSTEMS.items():
        own = [results.get((system, budget)) for budget in budgets]
        rows.append([name, *(f"{r.dice:.3f} ({r.steps:,})" if r else "" for r in own)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def plot(path: Path, setting: Setting, results: Collection[Result]) -> None:
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    best = max(result.dice for result in results)
    floor = max(min(result.dice for result in results), best - _WIDEST_RANGE)
    span = max(best - floor, 0.02)
    for system in SYSTEMS:
        if own := sorted((r for r in results if r.system == system), key=lambda r: r.budget_s):
            _draw_line(axes, own, floor)
    budgets = sorted({result.budget_s for result in results})
    for budget in budgets:
        _write_scores(axes, [r for r in results if r.budget_s == budget], floor, span)
    axes.set(xscale="log", xlabel="Training time", ylabel="Mean Dice on the held-out cases")
    axes.set(xlim=(budgets[0] / 1.4, budgets[-1] * 1.4))
    axes.set(ylim=(floor - 0.14 * span, floor + 1.12 * span))
    axes.set_xticks(budgets, map(_spelt, budgets))
    axes.minorticks_off()
    axes.set_title(str(setting), loc="left", fontweight="bold")
    axes.grid(axis="y", color="0.92")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=140)


def _draw_line(axes: Axes, results: list[Result], floor: float) -> None:
    """A score below the floor is an arrow on it, which no line joins."""
    name, colour, marker = SYSTEMS[results[0].system]
    shown = [result for result in results if result.dice >= floor]
    points = [result.budget_s for result in shown], [result.dice for result in shown]
    axes.plot(*points, color=colour, marker=marker, linewidth=2, label=name)
    below = [result.budget_s for result in results if result.dice < floor]
    axes.plot(below, [floor] * len(below), "v", color=colour, markerfacecolor="white")


def _write_scores(axes: Axes, results: list[Result], floor: float, span: float) -> None:
    """Those of one budget: the best above its point, the others clear below theirs."""
    ranked, line = sorted(results, key=lambda result: -result.dice), 0.055 * span
    points = [max(result.dice, floor) for result in ranked]
    height = points[0] + line
    for rank, result in enumerate(ranked):
        if rank:
            height = min(points[rank], height) - line
            for lower in points[rank + 1 :]:
                height = lower - line if abs(lower - height) < line else height
        text = f"{result.dice:.3f} (off scale)" if result.dice < floor else f"{result.dice:.3f}"
        style = {"color": SYSTEMS[result.system][1], "size": 9, "ha": "center", "va": "center"}
        axes.text(result.budget_s, height, text, style, bbox={"color": "white", "pad": 0.5})


def _spelt(seconds: int) -> str:
    return f"{seconds} s" if seconds % 60 else f"{seconds // 60} min"
