"""report.html: one file that needs no network."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import jinja2

from segnet.evaluation import findings
from segnet.evaluation.scoring import Results, Row
from segnet.evaluation.statistics import RESAMPLES, ClassSummary
from segnet.report import charts
from segnet.report.run_summary import RunSummary
from segnet.report.viewer import ShownCase
from segnet.runtime.files import write_text
from segnet.version import __version__

REPORT_FILE = "report.html"
_MOST_ROWS = 10_000  # With the pictures' limits, this keeps a page under 10 MB.
# The columns of the tables, with their headings and decimals.
_COLUMNS = {
    "dice": ("Dice", 3),
    "hd95_mm": ("HD95, mm", 1),
    "assd_mm": ("ASSD, mm", 2),
    "surface_dice": ("Surface Dice", 3),
    "sensitivity": ("Sensitivity", 3),
    "precision": ("Precision", 3),
    "label_ml": ("Drawn, ml", 2),
    "predicted_ml": ("Predicted, ml", 2),
    "volume_difference_percent": ("Volume difference, %", 1),
    "promise12_score": ("PROMISE12-style score", 1),
}
_HEADLINE = ("dice", "hd95_mm", "assd_mm", "surface_dice", "volume_difference_percent")
_PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader("segnet.report", "assets"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclass(frozen=True)
class Scored:
    results: Results
    summaries: Sequence[ClassSummary]
    shown: Sequence[ShownCase]


def write_report(
    path: Path, title: str, runs: Sequence[RunSummary], scored: Scored | None = None
) -> None:
    script = (files("segnet.report") / "assets/page.js").read_text("utf-8")
    attention = _attention(runs)
    losses, dice = [run.losses for run in runs], [run.dice for run in runs]
    fields: dict[str, object] = {
        "title": title,
        "version": __version__,
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "runs": runs,
        "curves": charts.curves(losses, dice) if any(losses) else None,
        "scored": scored,
    }
    if scored:
        attention = [*findings.attention(scored.results, scored.summaries), *attention]
        fields |= _score_fields(scored.results)
    page = _PAGES.get_template("page.html").render(fields, attention=attention, findings=findings)
    write_text(path, page)


def _attention(runs: Sequence[RunSummary]) -> list[str]:
    """What holds for all folds, as the data's oddities do, is said once."""
    notes = (
        note if all(note in other.attention for other in runs) else f"{run.title}: {note}"
        for run in runs
        for note in run.attention
    )
    return list(dict.fromkeys(notes))


def _score_fields(results: Results) -> dict[str, object]:
    columns = {metric: form for metric, form in _COLUMNS.items() if metric in results.metrics}
    rows = sorted(results.rows, key=lambda row: row.scores.values.get("dice", 2))
    return {
        "columns": columns,
        "headline": {m: columns[m] for m in (*_HEADLINE, "promise12_score") if m in columns},
        "rows": rows[:_MOST_ROWS],
        "rows_left_out": max(len(rows) - _MOST_ROWS, 0),
        "distributions": _distributions(results.rows),
        "resamples": RESAMPLES,
    }


def _distributions(rows: Sequence[Row]) -> str | None:
    by_metric: dict[str, dict[str, list[float]]] = {}
    for metric in ("dice", "hd95_mm", "volume_difference_percent"):
        by_class = by_metric[_COLUMNS[metric][0]] = defaultdict(list)
        for row in rows:
            if metric in row.scores.values:
                name = f"{row.name} (training)" if row.subset == "training" else row.name
                by_class[name].append(row.scores.values[metric])
    return charts.distributions(by_metric) if by_metric["Dice"] else None
