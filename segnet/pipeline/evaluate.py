"""`evaluate`: pair masks with label maps, score them, and write the tables and the report."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from segnet.config.schema import Settings
from segnet.data.find import with_patients_and_series
from segnet.data.labels import ReadOptions
from segnet.data.not_drawn import with_not_drawn
from segnet.errors import UserError, stage
from segnet.evaluation import findings
from segnet.evaluation.cases import (
    cases_of_patterns,
    cases_with_masks,
    with_compared,
    with_patients,
)
from segnet.evaluation.pairs import EvalCase, Subset
from segnet.evaluation.provenance import IsOfModel, with_provenance
from segnet.evaluation.scoring import Results, score_cases
from segnet.evaluation.statistics import summarise
from segnet.evaluation.tables import TABLE_SHAPES, write_tables
from segnet.inference.identity import file_checksums
from segnet.model.model_dir import ModelDir
from segnet.pipeline.models import model_or_checkpoint
from segnet.project import Project
from segnet.report.page import HOLDS_PICTURES, REPORT_FILE, REPORT_SHAPE, Scored, report_text
from segnet.report.run_summary import RunSummary, drop_hidden_slices
from segnet.report.viewer import shown_cases
from segnet.runtime.devices import usable_threads
from segnet.runtime.files import make_folder, write_text
from segnet.runtime.own_files import check_replaceable, replacing
from segnet.stored.masks import MaskRecord, manifest_recipes
from segnet.text import join_some

log = logging.getLogger(__name__)

Evaluated = tuple[Results, dict[str, Any]]  # The second is what summary.json holds.


@dataclass(frozen=True)
class _Page:
    title: str
    runs: Sequence[RunSummary] = ()
    pictures: bool = True


@stage("scoring")
def evaluate_project(
    project: Project,
    subset: str | None = None,
    compare: Path | None = None,
    folder: Path | None = None,
    pictures: bool = True,
) -> Evaluated:
    """The masks that `infer` wrote for a config. A report unasked for has no `pictures`."""
    masks = project.masks_to_score(subset)
    project.check_evaluation(folder)
    cases = with_compared(masks.cases, compare) if compare else masks.cases
    pooled = project.folds and masks.subset != "test"
    kind = "Out-of-fold scores" if pooled else f"{masks.subset.title()} cases"
    title = f"{kind} of '{project.run_dir.path.name}'"
    if isinstance(step := project.config.inference.checkpoint, int):
        title += f", at step {step}"
    page = _Page(title, _summaries(project), pictures)
    own_folder = folder or project.run_dir.evaluation / masks.subset
    is_of_model = _test_of_model(project) if all(case.own for case in cases) else None
    seen = project.of_training_patients(masks.subset, [case.source for case in cases])
    evaluated = _score(cases, masks.reading, project.config, own_folder, page, is_of_model, seen)
    project.record_evaluation(masks, folder)
    if own_folder.is_relative_to(project.run_dir.path):
        drop_hidden_slices(project.run_dir)
    return evaluated


@stage("scoring")
def evaluate_against_project(
    project: Project, subset: str | None, predictions: Path, compare: Path | None, folder: Path
) -> Evaluated:
    """Any tool's masks, against the label maps of a config."""
    subset, labelled = project.cases_to_infer(subset)
    cases = cases_with_masks(labelled, predictions)
    cases = with_compared(cases, compare) if compare else cases
    reading = ReadOptions.of(project.config.data).with_structures_of(labelled)
    page, seen = (
        _Page(f"Scores of '{predictions.name}'"),
        project.of_training_patients(subset, labelled),
    )
    return _score(cases, reading, project.config, folder, page, None, seen)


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
    described = with_not_drawn(described, data)
    if others := sorted(data.not_drawn.keys() - {one.name for one in found}):
        log.warning("data.not_drawn names cases that are not among these: %s", join_some(others))
    cases = [replace(one, source=case) for one, case in zip(kept, described, strict=True)]
    reading = ReadOptions.of(data).with_structures_of(described)
    return _score(cases, reading, settings, folder, _Page(f"Scores of '{predictions.name}'"))


def _score(
    cases: Sequence[EvalCase],
    reading: ReadOptions,
    settings: Settings,
    folder: Path,
    page: _Page,
    is_of_model: IsOfModel | None = None,
    of_training_patients: Mapping[str, Subset] = {},
) -> Evaluated:
    if not cases:
        raise UserError("no case is left to score", remedy="take cases out of data.exclude.")
    files = {**TABLE_SHAPES, REPORT_FILE: REPORT_SHAPE}
    check_replaceable(folder, files)
    make_folder(folder)
    threads = settings.threads or usable_threads()
    model = ModelDir(settings.model_dir) if settings.model_dir else None
    card = model.card() if model and model.is_finished else None
    cases = with_provenance(with_patients(cases, settings.data), card, is_of_model, threads)
    cases = [
        replace(case, subset=of_training_patients[case.name])
        if case.name in of_training_patients
        and case.subset != "training"
        and (case.own or case.subset != "unknown")
        else case
        for case in cases
    ]
    results = score_cases(cases, reading, settings.evaluation, threads, settings.seed)
    summaries = summarise(results)
    shown = shown_cases(cases, results, reading) if page.pictures else []
    with replacing(folder, files) as staged:
        summary = write_tables(staged, results, summaries)
        text = report_text(page.title, page.runs, Scored(results, summaries, shown))
        write_text(staged / REPORT_FILE, text)
    for finding in findings.attention(results, summaries):
        log.warning("%s", finding)
    log.info("%s", "\n".join(findings.headline(summaries)))
    log.info("The tables and %s are in %s", REPORT_FILE, folder)
    earlier = sorted(path.name for path in folder.glob("report.old*.html"))
    for name in [REPORT_FILE, *earlier] if shown else earlier:
        log.info("%s %s", name, HOLDS_PICTURES)
    return results, summary


def _summaries(project: Project) -> list[RunSummary]:
    return [
        summary.model_copy(update={"title": run.run_dir.path.name if project.folds else ""})
        for run in project.runs
        if (summary := RunSummary.load(run.run_dir.summary))
    ]


def _test_of_model(project: Project) -> IsOfModel | None:
    """Whether a mask is from the weights that `infer` would take now. None if there are none."""
    config, folders = project.config, [run.run_dir for run in project.runs]
    if not all(own.is_finished or own.checkpoint_steps() for own in folders):
        return None
    models = (model_or_checkpoint(own, config.inference.checkpoint) for own in folders)
    weights = {model.card.weights_checksum for model in models}
    cards = [json.loads(own.card_file.read_bytes()) for own in folders if own.is_finished]
    cards = [card for card in cards if card["weights_checksum"] in weights]

    def is_of_model(case: EvalCase, record: MaskRecord) -> bool:
        if record.weights:
            return weights.issuperset(record.weights)
        labels, data = file_checksums(case.source.label_files), config.data.model_dump()
        return any(
            record.settings in manifest_recipes(members, config.inference.changes, data, labels)
            for members in (cards, *([card] for card in cards))
        )

    return is_of_model
