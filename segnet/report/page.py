"""report.html: one file that needs no network."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

import jinja2

from segnet.evaluation import findings
from segnet.evaluation.statistics import LEAST_PATIENTS, RESAMPLES
from segnet.evaluation.study import Study
from segnet.report import charts
from segnet.report.figures import SavedFigure
from segnet.report.headings import COLUMNS, scored_metrics
from segnet.report.markup import Section
from segnet.report.paper_tables import Table
from segnet.report.patches import Sample
from segnet.report.run_summary import RunSummary
from segnet.report.slices import class_colour
from segnet.report.viewer import ShownCase, kinds_of
from segnet.runtime.files import write_text
from segnet.runtime.own_files import replacing
from segnet.version import __version__

REPORT_FILE = "report.html"
HOLDS_PICTURES = "holds pictures of patients. Remove it before you hand its folder on."
REPORT_SHAPE = r"(?s)<!doctype html>.*\nWritten by segnet .*</script>\n</body>\n</html>\n?"
_MOST_CELLS = 100_000  # With the pictures' limits, this keeps a page under 10 MB.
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
    study: Study
    shown: Sequence[ShownCase] = ()
    colours: Mapping[str, str] = field(default_factory=dict)  # Of the classes, in their order.
    tables: Sequence[Table] = ()
    figures: Sequence[SavedFigure] = ()
    methods: Sequence[Section] = ()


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
        "curves": charts.curves(losses, dice) if any(losses) and not scored else None,
        "scored": scored,
        "samples": samples,
        "colours": list(scored.colours.values()) if scored else _sample_colours(samples),
        "has_pictures": bool(samples or (scored and scored.shown)),
    }
    if scored:
        attention = [*findings.attention(scored.study), *attention]
        fields |= _score_fields(scored.study)
    return _PAGES.get_template("page.html").render(fields, attention=attention, findings=findings)


def _sample_colours(samples: Sequence[Sample]) -> list[str]:
    drawn = (own for sample in samples for own in sample.slice.outlines if own.kind != "ignored")
    return [class_colour(n + 1) for n in range(max((own.number for own in drawn), default=0))]


def _attention(runs: Sequence[RunSummary]) -> list[str]:
    """What holds for all folds, as the data's oddities do, is said once."""
    notes = (
        note if all(note in other.attention for other in runs) else f"{run.title}: {note}"
        for run in runs
        for note in run.attention
    )
    return list(dict.fromkeys(notes))


def _score_fields(study: Study) -> dict[str, object]:
    """The table of cases has a column of Dice for each of the compared masks."""
    results = study.results
    shown = scored_metrics(study).intersection(results.metrics)
    columns = {metric: form for metric, form in COLUMNS.items() if metric in shown}
    alike = zip(*results.by_masks.values(), strict=True)
    rows = sorted(alike, key=lambda own: own[0].scores.values.get("dice", 2))
    most = _MOST_CELLS // max(len(columns) + len(results.compared) + len(study.by), 10)
    return {
        "results": results,
        "columns": columns,
        "headline": {m: columns[m] for m in _HEADLINE if m in columns},
        "rows": rows[:most],
        "rows_left_out": max(len(rows) - most, 0),
        "kinds": dict(zip(kinds_of(len(results.by_masks)), results.by_masks, strict=True)),
        "resamples": RESAMPLES,
        "least_patients": LEAST_PATIENTS,
    }
