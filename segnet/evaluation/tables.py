"""cases.csv, summary.csv, summary.json and comparison.csv."""

import json
from collections.abc import Sequence
from dataclasses import asdict, astuple, fields
from pathlib import Path
from typing import Any

from segnet.evaluation.scoring import Results
from segnet.evaluation.statistics import RESAMPLES, ClassSummary, Spread, mean_dice
from segnet.runtime.files import write_csv, write_text
from segnet.version import __version__

SUMMARY_FILE = "summary.json"
_COUNTED = ("missed", "false_alarm", "both_empty", "not_drawn")
_SPREAD = [field.name for field in fields(Spread)]
_SET = r",(held_out|training|unlabelled|unknown)\n"
_BY_METRIC = rf"class,metric,cases,mean,[\w,]*,set\n(.*,[-+.\de]+{_SET})*"
TABLE_SHAPES = {
    "cases.csv": r"case,class,dice,jaccard,[\w,]*,status,set\n"
    rf"(.*,(ok|missed|false_alarm|both_empty|not_drawn){_SET})*",
    "summary.csv": _BY_METRIC,
    "comparison.csv": _BY_METRIC,
    SUMMARY_FILE: r'(?s)\{\n  "sets": .*"segnet": "[^"]*"\n  \}\n\}\n',
}


def write_tables(
    folder: Path, results: Results, summaries: Sequence[ClassSummary]
) -> dict[str, Any]:
    """Returns what summary.json holds."""
    sparse = set(results.sparse)

    def labels(case: str) -> list[str]:
        return ["sparse" if case in sparse else "dense"] if sparse else []

    write_csv(
        folder / "cases.csv",
        ["case", "class", *results.metrics, *(["labels"] if sparse else []), "status", "set"],
        (
            [
                r.case,
                r.name,
                *map(r.scores.values.get, results.metrics),
                *labels(r.case),
                r.scores.status,
                r.subset,
            ]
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
    summary = _as_json(results, summaries)
    write_text(folder / SUMMARY_FILE, json.dumps(summary, indent=2, ensure_ascii=False) + "\n")
    return summary


def _as_json(results: Results, summaries: Sequence[ClassSummary]) -> dict[str, Any]:
    sets: dict[str, Any] = {}
    for summary in summaries:
        own = {status: summary.statuses[status] for status in _COUNTED}
        own["sparse_labels"] = summary.sparse
        spreads = {metric: asdict(spread) for metric, spread in summary.metrics.items()}
        differences = {metric: asdict(spread) for metric, spread in summary.differences.items()}
        counts = {"cases": summary.statuses.total(), "patients": summary.patients}
        part = sets.setdefault(summary.subset, counts | {"classes": {}})
        part["classes"][summary.name] = (
            own | spreads | ({"difference": differences} if differences else {})
        )
    for subset, dice in mean_dice(summaries, results).items():
        sets[subset]["mean_dice"] = dice
    method: dict[str, Any] = {"tolerance_mm": results.options.tolerance_mm, "resamples": RESAMPLES}
    method |= {"labels_began_as_predictions": results.assisted} if results.assisted else {}
    return {"sets": sets, "method": method | {"seed": results.seed, "segnet": __version__}}


def _cells(spread: Spread | None) -> list[object]:
    return list(astuple(spread)) if spread else [0, *[None] * (len(_SPREAD) - 2), 0]
