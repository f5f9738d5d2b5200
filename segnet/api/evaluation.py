"""The verb `evaluate`."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from segnet.api.entries import entries_of_call, entries_of_cases
from segnet.api.loading import PathLike, as_config, config_for_scoring
from segnet.api.provenance import with_what_trained
from segnet.api.reports import shown_cases
from segnet.api.runs import Runs, finished
from segnet.api.selection import cases_to_infer, check_set
from segnet.cases.case import Case, without
from segnet.cases.finding import described
from segnet.cases.structures import with_named_classes
from segnet.config.schema import Config, Data
from segnet.devices import usable_threads
from segnet.errors import UserError, listed, stage
from segnet.evaluation import findings
from segnet.evaluation.pairs import Entry
from segnet.evaluation.scoring import Results, score_cases
from segnet.evaluation.statistics import summarise
from segnet.evaluation.tables import check_replaceable, write_tables
from segnet.files import make_folder
from segnet.inference.outputs import PREDICTIONS
from segnet.model.folder import WEIGHTS_FILE, load_model
from segnet.niftynet.project import Project
from segnet.niftynet.scoring import entries_to_score
from segnet.niftynet.tables import write_niftynet_tables
from segnet.report.page import REPORT_FILE, Scored, write_report
from segnet.report.run_notes import RunNotes

log = logging.getLogger(__name__)

EVALUATION = "evaluation"


@stage("scoring")
def evaluate(
    config: Config | PathLike | None = None,
    *,
    cases: str | None = None,
    predictions: PathLike | None = None,
    labels: PathLike | None = None,
    images: PathLike | None = None,
    compare: PathLike | None = None,
    output: PathLike | None = None,
    overrides: Sequence[str] = (),
) -> dict[str, Any]:
    """Score the masks of `infer`, or any tool's, and write the tables and report.html.

    The arguments are those of `net_segment evaluate`. Returns what summary.json holds.
    """
    masks, drawn, scans, others, folder = (
        None if path is None else Path(path).expanduser().absolute()
        for path in (predictions, labels, images, compare, output)
    )
    if config is not None and not drawn and not scans and (folder or not masks):
        return evaluate_config(as_config(config, overrides), cases, masks, others, folder)[1]
    if not masks or not drawn or not folder or cases:
        raise UserError(
            "evaluate takes either a config, or predictions with labels and an output folder",
            details=[
                "net_segment evaluate -c CONFIG [--cases test|validation|all]",
                "net_segment evaluate -c CONFIG --predictions DIR -o OUT_DIR",
                "net_segment evaluate --predictions DIR --labels PATTERN -o OUT_DIR",
            ],
            remedy="call it in one of these ways.",
        )
    loaded = config_for_scoring(config, overrides)
    entries = entries_of_call(masks, drawn, scans, others)
    kept = without((entry.case for entry in entries), loaded.data.exclude)
    if excluded := [entry.name for entry in entries if entry.name in loaded.data.exclude]:
        log.warning("data.exclude leaves out %s", listed(excluded))
    told = {case.name: case for case in described(kept, loaded.data, patient_needed=False)}
    entries = [replace(entry, case=told[entry.name]) for entry in entries if entry.name in told]
    data = with_named_classes(loaded.data, [entry.case for entry in entries])
    return _score(entries, loaded, data, folder, f"Scores of '{masks.name}'", [])[1]


def evaluate_config(
    config: Config,
    wanted: str | None = None,
    predictions: Path | None = None,
    compare: Path | None = None,
    folder: Path | None = None,
) -> tuple[Results, dict[str, Any]]:
    runs = Runs.of(config)
    home, project = runs.home, Project.of(runs.home)
    if project and not predictions and not compare:
        return _evaluate_project(project, runs, wanted, folder)
    name, cases = cases_to_infer(runs, wanted, project)
    folder = folder or home.model_dir / EVALUATION / name
    if predictions:
        entries = entries_of_cases(cases, predictions, compare, None)
        data = with_named_classes(home.data, cases)
        return _score(entries, home, data, folder, f"Scores of '{predictions.name}'", [])
    models = finished([run.model_dir for run in runs.each])
    data = home.data.model_copy(update={"classes": load_model(models[0])[0].model.classes})
    masks = project.mask_folder if project else home.model_dir / PREDICTIONS / name
    own_name: Callable[[Case], str] = project.mask_name if project else lambda case: case.name
    entries = entries_of_cases(cases, masks, compare, own_name)
    _warn_if_outdated(entries, models)
    notes = [
        own.model_copy(update={"title": model.name * runs.pooled})
        for model in models
        if (own := RunNotes.load(model))
    ]
    kind = "Out-of-fold scores" if runs.pooled and name != "test" else f"{name.title()} cases"
    return _score(entries, home, data, folder, f"{kind} of '{home.model_dir.name}'", notes)


def _evaluate_project(
    project: Project, runs: Runs, wanted: str | None, folder: Path | None
) -> tuple[Results, dict[str, Any]]:
    """segnet's tables and report, and NiftyNet's tables. It needs no model."""
    check_set(wanted)
    home = runs.home
    name, entries, data = entries_to_score(project, wanted, runs.held_out())
    notes = [own for run in runs.each if (own := RunNotes.load(run.model_dir))]
    title = f"{name.title()} cases of '{home.model_dir.name}'"
    scored = _score(entries, home, data, folder or home.model_dir / EVALUATION / name, title, notes)
    folder = folder or project.in_model_dir(project.settings.save_csv_dir)
    write_niftynet_tables(folder, entries, data, project.settings, home.threads or usable_threads())
    project.write_record("evaluation")
    log.info("NiftyNet's tables are in %s", folder)
    return scored


def _score(
    entries: Sequence[Entry],
    config: Config,
    data: Data,
    folder: Path,
    title: str,
    notes: Sequence[RunNotes],
) -> tuple[Results, dict[str, Any]]:
    if not entries:
        raise UserError("no case is left to score", remedy="take cases out of data.exclude.")
    check_replaceable(folder, [REPORT_FILE])
    make_folder(folder)
    threads = config.threads or usable_threads()
    entries = with_what_trained(entries, config.model_dir, threads)
    results = score_cases(entries, data, config.evaluation, threads, config.seed)
    summaries = summarise(results)
    summary = write_tables(folder, results, summaries)
    shown = shown_cases(entries, results, data)
    write_report(folder / REPORT_FILE, title, notes, Scored(results, summaries, shown))
    for finding in findings.attention(results, summaries):
        log.warning("%s", finding)
    log.info("%s", "\n".join(findings.headline(summaries)))
    log.info("The tables and %s are in %s", REPORT_FILE, folder)
    return results, summary


def _warn_if_outdated(entries: Sequence[Entry], models: Sequence[Path]) -> None:
    trained = min((model / WEIGHTS_FILE).stat().st_mtime for model in models)
    if any(e.prediction.is_file() and e.prediction.stat().st_mtime < trained for e in entries):
        log.warning("some masks are older than the model. Run net_segment infer again.")
