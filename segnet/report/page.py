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
from segnet.evaluation.statistics import LEAST_PATIENTS, RESAMPLES, ClassSummary
from segnet.report import charts
from segnet.report.patches import Sample
from segnet.report.run_summary import RunSummary
from segnet.report.viewer import ShownCase
from segnet.runtime.files import write_text
from segnet.runtime.own_files import replacing
from segnet.version import __version__

REPORT_FILE = "report.html"
HOLDS_PICTURES = "holds pictures of patients. Remove it before you hand its folder on."
REPORT_SHAPE = r"(?s)<!doctype html>.*\nWritten by segnet .*</script>\n</body>\n</html>\n?"
_MOST_ROWS = 10_000  # With the pictures' limits, this keeps a page under 10 MB.
# The columns of the tables, with their headings and decimals.
_COLUMNS = {
    "dice": ("Dice", 3),
    "hd95_mm": ("HD95, mm", 1),
    "assd_mm": ("ASSD, mm", 2),
    "hd95_voxels": ("HD95, voxels", 1),
    "assd_voxels": ("ASSD, voxels", 2),
    "surface_dice": ("Surface Dice", 3),
    "sensitivity": ("Sensitivity", 3),
    "precision": ("Precision", 3),
    "label_ml": ("Reference, ml", 2),
    "predicted_ml": ("Predicted, ml", 2),
    "label_voxels": ("Reference, voxels", 0),
    "predicted_voxels": ("Predicted, voxels", 0),
    "volume_difference_percent": ("Volume difference, %", 1),
    "promise12_score": ("PROMISE12-style score", 1),
}
_HEADLINE = (
    "dice",
    "hd95_mm",
    "assd_mm",
    "hd95_voxels",
    "assd_voxels",
    "surface_dice",
    "volume_difference_percent",
    "promise12_score",
)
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


def write_report(path: Path, title: str, run: RunSummary, samples: Sequence[Sample] = ()) -> None:
    """A run's page, with no scores."""
    with replacing(path.parent, {path.name: REPORT_SHAPE}) as staged:
        write_text(staged / path.name, report_text(title, [run], samples=samples))


def report_text(
    title: str,
    runs: Sequence[RunSummary],
    scored: Scored | None = None,
    samples: Sequence[Sample] = (),
) -> str:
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
        "samples": samples,
        "has_pictures": bool(samples or (scored and scored.shown)),
    }
    if scored:
        attention = [*findings.attention(scored.results, scored.summaries), *attention]
        fields |= _score_fields(scored.results)
    return _PAGES.get_template("page.html").render(fields, attention=attention, findings=findings)


def _attention(runs: Sequence[RunSummary]) -> list[str]:
    """What holds for all folds, as the data's oddities do, is said once."""
    notes = (
        note if all(note in other.attention for other in runs) else f"{run.title}: {note}"
        for run in runs
        for note in run.attention
    )
    return list(dict.fromkeys(notes))


def _score_fields(results: Results) -> dict[str, object]:
    scored = {"dice", *(metric for row in results.rows for metric in row.scores.values)}
    shown = scored.intersection(results.metrics)
    columns = {metric: form for metric, form in _COLUMNS.items() if metric in shown}
    rows = sorted(results.rows, key=lambda row: row.scores.values.get("dice", 2))
    return {
        "columns": columns,
        "headline": {m: columns[m] for m in _HEADLINE if m in columns},
        "rows": rows[:_MOST_ROWS],
        "rows_left_out": max(len(rows) - _MOST_ROWS, 0),
        "distributions": _distributions(results.rows, shown),
        "resamples": RESAMPLES,
        "least_patients": LEAST_PATIENTS,
    }


def _distributions(rows: Sequence[Row], shown: set[str]) -> str | None:
    by_metric: dict[str, dict[str, list[float]]] = {}
    distance = "hd95_mm" if "hd95_mm" in shown else "hd95_voxels"
    for metric in ("dice", distance, "volume_difference_percent"):
        by_class = by_metric[_COLUMNS[metric][0]] = defaultdict(list)
        for row in rows:
            if metric in row.scores.values:
                name = row.name + (
                    f" ({row.subset})" if row.subset in ("training", "unlabelled") else ""
                )
                by_class[name].append(row.scores.values[metric])
    measured = {title: by_class for title, by_class in by_metric.items() if by_class}
    return charts.distributions(measured) if measured else None
