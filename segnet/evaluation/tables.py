"""cases.csv, summary.csv, summary.json and comparison.csv."""

import json
from collections.abc import Sequence
from dataclasses import asdict, astuple, fields
from pathlib import Path
from typing import Any

from segnet.errors import UserError
from segnet.evaluation.scoring import Results
from segnet.evaluation.statistics import RESAMPLES, ClassSummary, Spread, mean_dice
from segnet.runtime.files import read_text, write_csv, write_text
from segnet.version import __version__

SUMMARY_FILE = "summary.json"
_START = "case,class,dice,jaccard,"
_COUNTED = ("missed", "false_alarm", "both_empty")
_SPREAD = [field.name for field in fields(Spread)]


def check_replaceable(folder: Path, others: Sequence[str]) -> None:
    """A user's own list of cases may well be called cases.csv."""
    names = ("cases.csv", "summary.csv", SUMMARY_FILE, "comparison.csv", *others)
    present = [name for name in names if (folder / name).exists()]
    if present and not (
        present[0] == "cases.csv" and read_text(folder / present[0]).startswith(_START)
    ):
        raise UserError(
            f"{folder} holds a {present[0]} that is not from segnet's evaluate",
            remedy="choose another folder with -o.",
        )


def write_tables(
    folder: Path, results: Results, summaries: Sequence[ClassSummary]
) -> dict[str, Any]:
    """Returns what summary.json holds."""
    write_csv(
        folder / "cases.csv",
        ["case", "class", *results.metrics, "status", "set"],
        (
            [r.case, r.name, *map(r.scores.values.get, results.metrics), r.scores.status, r.subset]
            for r in results.rows
        ),
    )
    write_csv(
        folder / "summary.csv",
        ["class", "metric", *_SPREAD, *_COUNTED, "set"],
        (
            [
                s.name,
                metric,
                *_cells(s.metrics.get(metric)),
                *(s.statuses[c] for c in _COUNTED),
                s.subset,
            ]
            for s in summaries
            for metric in results.metrics
        ),
    )
    differences = [
        [summary.name, metric, *_cells(spread), summary.subset]
        for summary in summaries
        for metric, spread in summary.differences.items()
    ]
    if differences:
        write_csv(folder / "comparison.csv", ["class", "metric", *_SPREAD, "set"], differences)
    else:  # An earlier one would pass for this run's.
        (folder / "comparison.csv").unlink(missing_ok=True)
    summary = _as_json(results, summaries)
    write_text(folder / SUMMARY_FILE, json.dumps(summary, indent=2, ensure_ascii=False) + "\n")
    return summary


def _as_json(results: Results, summaries: Sequence[ClassSummary]) -> dict[str, Any]:
    sets: dict[str, Any] = {}
    for summary in summaries:
        own = {status: summary.statuses[status] for status in _COUNTED}
        spreads = {metric: asdict(spread) for metric, spread in summary.metrics.items()}
        differences = {metric: asdict(spread) for metric, spread in summary.differences.items()}
        part = sets.setdefault(summary.subset, {"cases": summary.statuses.total(), "classes": {}})
        part["classes"][summary.name] = (
            own | spreads | ({"difference": differences} if differences else {})
        )
    for subset, dice in mean_dice(summaries, results).items():
        sets[subset]["mean_dice"] = dice
    method = {"tolerance_mm": results.options.tolerance_mm, "resamples": RESAMPLES}
    return {"sets": sets, "method": method | {"seed": results.seed, "segnet": __version__}}


def _cells(spread: Spread | None) -> list[object]:
    return list(astuple(spread)) if spread else [0, *[None] * (len(_SPREAD) - 1)]
