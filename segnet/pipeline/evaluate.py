"""`evaluate`: pair masks with label maps, score them, and write the tables and the report."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from segnet.config.schema import Data, Settings
from segnet.config.values import Folds
from segnet.data.case import Case
from segnet.data.find import with_patients_and_series
from segnet.data.labels import ReadOptions
from segnet.data.not_drawn import with_not_drawn
from segnet.data.reviewed import as_reviewed, reviewed_folder_of, with_reviewed_settings
from segnet.data.table import read_cases
from segnet.errors import UserError, stage
from segnet.evaluation.cases import cases_of_patterns, cases_with_masks, with_patients
from segnet.evaluation.names import Source, names_of
from segnet.evaluation.pairs import EvalCase
from segnet.evaluation.provenance import IsOfModel, mask_records, with_provenance
from segnet.evaluation.scoring import Results, score_cases
from segnet.evaluation.study import study_of
from segnet.evaluation.subgroups import Subgroup, subgroups_of, with_columns
from segnet.inference.identity import file_checksums
from segnet.labels.scheme import LabelScheme, name_key
from segnet.model.model_dir import ModelDir
from segnet.pipeline.compare import (
    Compared,
    Scope,
    find_compared,
    refuse_before_segmenting,
    with_masks,
)
from segnet.pipeline.held_out import record_evaluated
from segnet.pipeline.infer import infer_missing
from segnet.pipeline.models import model_or_checkpoint
from segnet.pipeline.results import Context, result_files, write_results
from segnet.project import Project
from segnet.report.model_methods import TrainedModel
from segnet.report.run_summary import RunSummary, drop_hidden_slices
from segnet.report.slices import class_colour
from segnet.report.viewer import shown_cases
from segnet.runtime.files import make_folder
from segnet.runtime.own_files import check_replaceable
from segnet.stored.masks import MaskRecord, manifest_recipes
from segnet.text import join_some

log = logging.getLogger(__name__)

Evaluated = tuple[Results, dict[str, Any]]  # The second is what summary.json holds.


@dataclass(frozen=True)
class Request:
    """What a call asks for, beyond the scores of its first masks."""

    name: str | None = None  # Of those masks.
    compare: Sequence[Source] = ()
    by: Sequence[str] = ()
    pictures: bool = True  # A report that nobody asked for has none.

    def names(self, first: Path) -> list[str]:
        return names_of([Source(first, self.name), *self.compare])


@stage("scoring")
def evaluate_project(
    project: Project,
    subset: str | None = None,
    folder: Path | None = None,
    request: Request | None = None,
) -> Evaluated:
    """The masks of a config's model. Those that `infer` has not yet written are made first."""
    masks, request = project.masks_to_score(subset), request or Request()
    project.check_evaluation(folder)
    own_folder = folder or project.run_dir.evaluation / masks.subset
    scope = Scope(masks.cases, masks.reading, project.config, own_folder, project, masks.subset)
    names = request.names(project.run_dir.path)
    if masks.missing:
        _checked(scope, names, request)  # A mistake shows before the long wait.
        made = infer_missing(project, masks.subset, masks.missing)
        cases = [
            project.own_mask(
                replace(case.source, problem=None), made[case.name], masks.reading.scheme
            )
            if case.name in made
            else case
            for case in masks.cases
        ]
        masks = replace(masks, cases=cases)
    pooled = project.folds and masks.subset != "test"
    kind = "Out-of-fold scores" if pooled else f"{masks.subset.title()} cases"
    title = f"{kind} of '{names[0]}'"
    if isinstance(step := project.config.inference.checkpoint, int):
        title += f", at step {step}"
    model = _model_of(project) if all(case.own for case in masks.cases) else None
    context = Context(title, masks.subset, _summaries(project), {names[0]: model} if model else {})
    is_of_model = _test_of_model(project, model) if model else None
    evaluated = _score(replace(scope, cases=masks.cases), names, request, context, is_of_model)
    project.record_evaluation(masks, folder)
    if model:
        record_evaluated(project, masks, evaluated[0])
    if own_folder.is_relative_to(project.run_dir.path):
        drop_hidden_slices(project.run_dir)
    return evaluated


@stage("scoring")
def evaluate_against_project(
    project: Project, subset: str | None, predictions: Path, folder: Path, request: Request
) -> Evaluated:
    """Any tool's masks, against the label maps of a config."""
    subset, labelled = project.cases_to_infer(subset)
    cases, names = cases_with_masks(labelled, predictions), request.names(predictions)
    reading = ReadOptions.of(project.config.data).with_structures_of(labelled)
    scope = Scope(cases, reading, project.config, folder, project, subset)
    return _score(scope, names, request, Context(f"Scores of '{names[0]}'", subset))


@stage("scoring")
def evaluate_patterns(
    settings: Settings,
    predictions: Path,
    labels: Path,
    images: Path | None,
    folder: Path,
    request: Request,
) -> Evaluated:
    """Any tool's masks, against any label maps."""
    data, found = settings.data, cases_of_patterns(predictions, labels, images)
    if reviewed := next(filter(None, (reviewed_folder_of(one.source) for one in found)), None):
        data = with_reviewed_settings(data.model_copy(update={"reviewed": reviewed}))
        settings = settings.model_copy(update={"data": data})
    if excluded := [one.name for one in found if one.name in data.exclude]:
        log.warning("data.exclude leaves out %s", join_some(excluded))
    kept = [one for one in found if one.name not in data.exclude]
    described = _as_listed([one.source for one in kept], data, needed=bool(request.by))
    described = with_patients_and_series(described, data, patient_needed=False)
    described = with_not_drawn(described, data)
    described = [as_reviewed(case) if reviewed_folder_of(case) else case for case in described]
    if others := sorted(data.not_drawn.keys() - {one.name for one in found}):
        log.warning("data.not_drawn names cases that are not among these: %s", join_some(others))
    cases = [replace(one, source=case) for one, case in zip(kept, described, strict=True)]
    scope = Scope(cases, ReadOptions.of(data).with_structures_of(described), settings, folder)
    names = request.names(predictions)
    return _score(scope, names, request, Context(f"Scores of '{names[0]}'"))


def _as_listed(cases: Sequence[Case], data: Data, needed: bool) -> list[Case]:
    """With the patients and the columns of data.cases, whose files do not matter here."""
    if data.cases is None or not (needed or data.cases.exists()):
        return list(cases)
    listed = {case.name: case for case in read_cases(data.cases, scans_needed=False)}
    if absent := [case.name for case in cases if case.name not in listed]:
        log.warning("%s has no row for %s", data.cases, join_some(absent))
    rows = (listed.get(case.name, case) for case in cases)
    return [
        replace(case, patient=row.patient, columns=row.columns)
        for case, row in zip(cases, rows, strict=True)
    ]


def _checked(
    scope: Scope, names: Sequence[str], request: Request
) -> tuple[list[EvalCase], list[Subgroup], list[Compared]]:
    """Refuse all that needs no mask. The cases come back with their patients and columns."""
    if not scope.cases:
        raise UserError("no case is left to score", remedy="take cases out of data.exclude.")
    check_replaceable(scope.folder, result_files(scope.folder))
    cases = with_patients(scope.cases, scope.settings.data)
    cases = with_columns(cases, _folds(scope), scope.settings.evaluation.columns)
    subgroups, scope = subgroups_of(cases, request.by), replace(scope, cases=cases)
    sources = zip(names[1:], request.compare, strict=True)
    compared = [find_compared(name, source.path, scope) for name, source in sources]
    make_folder(scope.folder)
    return cases, subgroups, compared


def _score(
    scope: Scope,
    names: Sequence[str],
    request: Request,
    context: Context,
    is_of_model: IsOfModel | None = None,
) -> Evaluated:
    cases, subgroups, compared = _checked(scope, names, request)
    settings, cases = scope.settings, _with_sets(cases, scope, is_of_model)
    refuse_before_segmenting(cases, compared)
    by_masks = {names[0]: cases} | {own.name: with_masks(own, cases, scope) for own in compared}
    results = score_cases(
        by_masks, scope.reading, settings.evaluation, scope.threads, settings.seed
    )
    models = {**context.models, **{own.name: own.model for own in compared if own.model}}
    context = replace(
        context,
        models={name: _as_run(model, by_masks[name]) for name, model in models.items()},
        colours=_colours(results.scheme, context.models.get(names[0]), settings.data),
        shown=shown_cases(by_masks, results, scope.reading) if request.pictures else [],
    )
    return results, write_results(scope.folder, study_of(results, subgroups), context)


def _with_sets(
    cases: Sequence[EvalCase], scope: Scope, is_of_model: IsOfModel | None
) -> list[EvalCase]:
    """Each with what the model learnt from: its scan, or another of its patient."""
    folder = ModelDir(scope.settings.model_dir) if scope.settings.model_dir else None
    card = folder.card() if folder and folder.is_finished else None
    sources, project = [case.source for case in scope.cases], scope.project
    seen = project.of_training_patients(scope.subset, sources) if project else {}
    return [
        replace(case, subset=seen[case.name])
        if case.name in seen
        and case.subset != "training"
        and (case.own or case.subset != "unknown")
        else case
        for case in with_provenance(cases, card, is_of_model, scope.threads)
    ]


def _folds(scope: Scope) -> Mapping[str, int]:
    """Of the cases that a cross-validation held out. Test cases may repeat their names."""
    folds = scope.settings.data.validation
    if scope.project is None or not isinstance(folds, Folds) or scope.subset == "test":
        return {}
    return {name: place + (folds.fold or 0) for name, place in scope.project.held_out().items()}


def _colours(scheme: LabelScheme, model: TrainedModel | None, data: Data) -> dict[str, str]:
    """Those of the config, or else of the labels that the model learnt from, or else segnet's."""
    styles = model.cards[0].model.styles if model else {}
    given = {name_key(name): style.colour for name, style in styles.items()}
    given |= {name_key(name): colour for name, colour in data.colours.items()}
    return {
        name: given.get(str(values[0])) or given.get(name_key(name)) or class_colour(number)
        for number, (name, values) in enumerate(scheme.values.items())
        if number
    }


def _as_run(model: TrainedModel, cases: Sequence[EvalCase]) -> TrainedModel:
    """With the inference settings that the masks were made with, which a call may have changed."""
    used = [record.inference for record in mask_records(cases).values() if record.inference]
    if any(own != used[0] for own in used):
        log.warning(
            "the masks of %s were made with differing inference settings, and methods.md gives "
            "only the first's. Run net_segment infer again.",
            model.folder,
        )
    plans = [card.model.with_inference(used[0] if used else {}) for card in model.cards]
    cards = zip(model.cards, plans, strict=True)
    return replace(model, cards=[card.model_copy(update={"model": plan}) for card, plan in cards])


def _summaries(project: Project) -> list[RunSummary]:
    return [
        summary.model_copy(update={"title": run.run_dir.path.name if project.folds else ""})
        for run in project.runs
        if (summary := RunSummary.load(run.run_dir.summary))
    ]


def _model_of(project: Project) -> TrainedModel | None:
    """With the weights that `infer` would take now. None if there are none."""
    folders, wanted = [run.run_dir for run in project.runs], project.config.inference.checkpoint
    if not all(own.is_finished or own.checkpoint_steps() for own in folders):
        return None
    cards = [model_or_checkpoint(own, wanted).card for own in folders]
    return TrainedModel(project.run_dir, folders, cards)


def _test_of_model(project: Project, model: TrainedModel) -> IsOfModel:
    config, weights = project.config, {card.weights_checksum for card in model.cards}
    cards = [json.loads(own.card_file.read_bytes()) for own in model.members if own.is_finished]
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
