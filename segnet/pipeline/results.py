"""The last stage of `evaluate`: its tables, figures, methods and page, written as one set."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from segnet.evaluation import findings
from segnet.evaluation.study import Study
from segnet.evaluation.tables import TABLE_SHAPES, write_tables
from segnet.report import figures, markup
from segnet.report.methods import methods_of
from segnet.report.model_methods import TrainedModel
from segnet.report.page import HOLDS_PICTURES, REPORT_FILE, REPORT_SHAPE, Scored, report_text
from segnet.report.paper_tables import paper_tables
from segnet.report.run_summary import RunSummary
from segnet.report.viewer import ShownCase
from segnet.runtime.files import write_bytes, write_text
from segnet.runtime.own_files import replacing

log = logging.getLogger(__name__)

_METHODS, _MARKDOWN, _LATEX = "methods.md", "table.md", "table.tex"


@dataclass(frozen=True)
class Context:
    """What the files tell beside the scores."""

    title: str
    subset: str = ""  # Of a config's cases.
    runs: Sequence[RunSummary] = ()
    models: Mapping[str, TrainedModel] = field(default_factory=dict)  # By the name of their masks.
    colours: Mapping[str, str] = field(default_factory=dict)  # Of all classes, in their order.
    shown: Sequence[ShownCase] = ()


def result_files(folder: Path) -> dict[str, str | None]:
    """Those that a call replaces or removes, each with the shape that segnet 0.1 gave it."""
    newer = dict.fromkeys([_METHODS, _MARKDOWN, _LATEX, *figures.figure_names(folder)])
    return {**TABLE_SHAPES, REPORT_FILE: REPORT_SHAPE, **newer}


def write_results(folder: Path, study: Study, context: Context) -> dict[str, Any]:
    """Returns what summary.json holds."""
    tables, methods = paper_tables(study), methods_of(study, context.models, context.subset)
    drawn = figures.figures_of(study, context.shown, context.colours, context.runs)
    pictures = {name: data for figure in drawn for name, data in figure.files.items()}
    scored = Scored(study, context.shown, context.colours, tables, drawn, methods)
    texts = {
        REPORT_FILE: report_text(context.title, context.runs, scored),
        _METHODS: markup.sections_as_markdown("Methods", methods),
        _MARKDOWN: markup.tables_as_markdown(tables),
        _LATEX: markup.tables_as_latex(tables),
    }
    with replacing(folder, result_files(folder) | dict.fromkeys(pictures)) as staged:
        summary = write_tables(staged, study)
        for name, text in texts.items():
            write_text(staged / name, text)
        for name, data in pictures.items():
            write_bytes(staged / name, data)
    for finding in findings.attention(study):
        log.warning("%s", finding)
    log.info("%s", "\n".join([*findings.headline(study.summaries), *findings.comparisons(study)]))
    log.info("The tables, the figures, %s and %s are in %s", _METHODS, REPORT_FILE, folder)
    earlier = sorted(path.name for path in folder.glob("report.old*.html"))
    for name in [*earlier, REPORT_FILE] if context.shown else earlier:
        log.info("%s %s", name, HOLDS_PICTURES)
    if overlays := [name for name in pictures if name.startswith(figures.OVERLAYS)]:
        log.info("The same goes for %s.", " and ".join(overlays))
    return summary
