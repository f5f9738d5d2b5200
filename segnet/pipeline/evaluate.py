"""`evaluate`: pair masks with label maps, score them, and write the tables and the report."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from segnet.config.schema import Settings
from segnet.data.find import with_patients_and_series
from segnet.data.labels import ReadOptions
from segnet.errors import UserError, stage
from segnet.evaluation import findings
from segnet.evaluation.cases import cases_of_patterns, cases_with_masks, with_compared, with_subsets
from segnet.evaluation.pairs import EvalCase
from segnet.evaluation.scoring import Results, score_cases
from segnet.evaluation.statistics import summarise
from segnet.evaluation.tables import check_replaceable, write_tables
from segnet.inference.store import PredictionStore
from segnet.model.model_dir import ModelDir
from segnet.project import Project
from segnet.report.page import REPORT_FILE, Scored, write_report
from segnet.report.run_summary import RunSummary
from segnet.report.viewer import shown_cases
from segnet.runtime.devices import usable_threads
from segnet.runtime.files import make_folder
from segnet.text import join_some

log = logging.getLogger(__name__)

Evaluated = tuple[Results, dict[str, Any]]  # The second is what summary.json holds.


@stage("scoring")
def evaluate_project(
    project: Project,
    subset: str | None = None,
    compare: Path | None = None,
    folder: Path | None = None,
) -> Evaluated:
    """The masks that `infer` wrote for a config."""
    masks = project.masks_to_score(subset)
    _warn_if_outdated(masks.cases, project)
    cases = with_compared(masks.cases, compare) if compare else masks.cases
    pooled = project.folds and masks.subset != "test"
    kind = "Out-of-fold scores" if pooled else f"{masks.subset.title()} cases"
    title = f"{kind} of '{project.run_dir.path.name}'"
    own_folder = folder or project.run_dir.evaluation / masks.subset
    evaluated = _score(cases, masks.reading, project.config, own_folder, title, _summaries(project))
    project.record_evaluation(masks, folder)
    return evaluated


@stage("scoring")
def evaluate_against_project(
    project: Project, subset: str | None, predictions: Path, compare: Path | None, folder: Path
) -> Evaluated:
    """Any tool's masks, against the label maps of a config."""
    _, labelled = project.cases_to_infer(subset)
    cases = cases_with_masks(labelled, predictions)
    cases = with_compared(cases, compare) if compare else cases
    reading = ReadOptions.of(project.config.data).with_structures_of(labelled)
    return _score(cases, reading, project.config, folder, f"Scores of '{predictions.name}'")


@stage("scoring")
def evaluate_patterns(
    settings: Settings,
    predictions: Path,
    labels: Path,
    images: Path | None,
    compare: Path | None,
    folder: Path,
) -> Evaluated:
    """Any tool's masks, against any label maps."""
    data, found = settings.data, cases_of_patterns(predictions, labels, images, compare)
    if excluded := [one.name for one in found if one.name in data.exclude]:
        log.warning("data.exclude leaves out %s", join_some(excluded))
    kept = [one for one in found if one.name not in data.exclude]
    described = with_patients_and_series([one.source for one in kept], data, patient_needed=False)
    cases = [replace(one, source=case) for one, case in zip(kept, described, strict=True)]
    reading = ReadOptions.of(data).with_structures_of(described)
    return _score(cases, reading, settings, folder, f"Scores of '{predictions.name}'")


def _score(
    cases: Sequence[EvalCase],
    reading: ReadOptions,
    settings: Settings,
    folder: Path,
    title: str,
    runs: Sequence[RunSummary] = (),
) -> Evaluated:
    if not cases:
        raise UserError("no case is left to score", remedy="take cases out of data.exclude.")
    check_replaceable(folder, [REPORT_FILE])
    make_folder(folder)
    threads = settings.threads or usable_threads()
    model = ModelDir(settings.model_dir) if settings.model_dir else None
    cases = with_subsets(cases, model.card() if model and model.is_finished else None, threads)
    results = score_cases(cases, reading, settings.evaluation, threads, settings.seed)
    summaries = summarise(results)
    summary = write_tables(folder, results, summaries)
    shown = shown_cases(cases, results, reading)
    write_report(folder / REPORT_FILE, title, runs, Scored(results, summaries, shown))
    for finding in findings.attention(results, summaries):
        log.warning("%s", finding)
    log.info("%s", "\n".join(findings.headline(summaries)))
    log.info("The tables and %s are in %s", REPORT_FILE, folder)
    return results, summary


def _summaries(project: Project) -> list[RunSummary]:
    return [
        summary.model_copy(update={"title": run.run_dir.path.name if project.folds else ""})
        for run in project.runs
        if (summary := RunSummary.load(run.run_dir.summary))
    ]


def _warn_if_outdated(cases: Sequence[EvalCase], project: Project) -> None:
    models = [run.run_dir for run in project.runs if run.run_dir.is_finished]
    weights = {model.card().weights_checksum for model in models}
    stores = {folder: PredictionStore(folder) for folder in {c.prediction.parent for c in cases}}
    records = (stores[case.prediction.parent].record_of(case.prediction) for case in cases)
    if models and any(record and not weights.issuperset(record.weights) for record in records):
        log.warning("some masks are older than the model. Run net_segment infer again.")
