"""The masks that `evaluate` compares with: found in a folder, or made by a model."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from segnet.config.schema import Inference, Settings
from segnet.data.case import with_channel_order
from segnet.data.labels import ReadOptions
from segnet.errors import UserError, stage
from segnet.evaluation.cases import cases_with_masks
from segnet.evaluation.pairs import EvalCase, Subset
from segnet.evaluation.provenance import is_of_scan, mask_records, scan_checksum, with_provenance
from segnet.inference.jobs import CaseJob
from segnet.inference.predictor import Ensemble
from segnet.inference.store import PredictionStore
from segnet.labels.scheme import LabelScheme, name_key
from segnet.model.model_dir import CARD_FILE, FOLDS_FILE
from segnet.pipeline.infer import segment, summarise
from segnet.pipeline.models import open_predictor
from segnet.project import Project
from segnet.report.model_methods import TrainedModel
from segnet.runtime.devices import usable_threads
from segnet.runtime.files import digest
from segnet.runtime.parallel import ErrorCollector, for_each
from segnet.stored.masks import MaskRecord
from segnet.text import join_some, plural
from segnet.training.run_dir import RunDir

log = logging.getLogger(__name__)

MASKS_FOLDER = "compared"
_LEARNT: tuple[Subset, ...] = ("training", "unlabelled")


@dataclass(frozen=True)
class Scope:
    """What all sets of masks in a call have in common."""

    cases: Sequence[EvalCase]
    reading: ReadOptions
    settings: Settings
    folder: Path  # Of the tables.
    project: Project | None = None  # With `subset`, if the cases are a config's.
    subset: str = ""

    @property
    def threads(self) -> int:
        return self.settings.threads or usable_threads()


@dataclass(frozen=True)
class Compared:
    """Checked as far as that is quick. A model's cases have no masks yet."""

    name: str
    cases: list[EvalCase]
    model: TrainedModel | None = None


def find_compared(name: str, path: Path, scope: Scope) -> Compared:
    if _is_model(path):
        model = TrainedModel.of(RunDir(path))
        _check_classes(name, model, scope.reading.scheme)
        return Compared(name, _with_channels(name, model, scope.cases), model)
    if "{case}" not in str(path) and not path.is_dir():
        raise UserError(
            f"--compare {path} is no model, no folder of masks, and no pattern",
            remedy="give a config's model_dir, a .zip from export, a folder of CASE.EXT files, or "
            "a pattern with {case}.",
        )
    cases = cases_with_masks([replace(case.source, problem=None) for case in scope.cases], path)
    _check_has_all(path, cases)
    return Compared(name, cases)


def refuse_before_segmenting(firsts: Sequence[EvalCase], compared: Sequence[Compared]) -> None:
    """Without a model to run, scoring lists these problems together with those that it finds."""
    if any(own.model for own in compared):
        problems = ErrorCollector(len(firsts))
        for case in chain(firsts, *(own.cases for own in compared if not own.model)):
            if case.source.problem:
                problems.add(case.name, case.source.problem)
        problems.refuse()


def with_masks(compared: Compared, firsts: Sequence[EvalCase], scope: Scope) -> list[EvalCase]:
    """A case counts in the set of the `firsts`, unless the compared model learnt from it."""
    if compared.model:
        cases = _of_model(compared.name, compared.model, compared.cases, scope)
    else:
        cases = with_provenance(compared.cases, None, None, scope.threads)
        records = mask_records(cases)
        cases = [
            replace(case, own=case.name in records and is_of_scan(case, records[case.name]))
            for case in cases
        ]
    return [
        replace(case, subset=_most_learnt(first.subset, case.subset))
        for first, case in zip(firsts, cases, strict=True)
    ]


def _most_learnt(*subsets: Subset) -> Subset:
    return next((own for own in _LEARNT if own in subsets), subsets[0])


def _is_model(path: Path) -> bool:
    if path.is_file():
        return path.suffix.lower() in (".zip", ".onnx")
    parts = (CARD_FILE, FOLDS_FILE, "checkpoints", "fold_0/checkpoints")
    return any((path / part).exists() for part in parts)


def _check_has_all(path: Path, cases: Sequence[EvalCase]) -> None:
    """Where only some are lacking, scoring lists them with all other problems."""
    if any(case.prediction != path for case in cases):
        return
    held = sorted(own.name for own in path.glob("[!.]*")) if path.is_dir() else []
    raise UserError(
        f"--compare {path} has no single mask for any of these cases",
        details=[
            f"the cases are {join_some(case.name for case in cases)}",
            *([f"it holds {join_some(held) or 'nothing'}"] if path.is_dir() else []),
        ],
        remedy="give masks of the same cases, one for each, or the folder of the model that is to "
        "make them. If the files have longer names, give a pattern such as DIR/{case}_seg.nii.gz.",
    )


def _check_classes(name: str, model: TrainedModel, scheme: LabelScheme) -> None:
    """A value that means another class in the model would be scored as the wrong structure."""
    theirs = LabelScheme(model.cards[0].model.classes)
    ours = {name_key(own): values for own, values in scheme.values.items()}
    written = {name_key(own): values[0] for own, values in theirs.values.items()}
    moved = any(own in ours and value not in ours[own] for own, value in written.items())
    if not scheme.is_open and (moved or scheme.unknown_values(written.values())):
        raise UserError(
            f"--compare: the model {name} has other classes",
            details=[f"it has:     {theirs}", f"these have: {scheme}"],
            remedy="compare models whose classes have the same values.",
        )


def _with_channels(name: str, model: TrainedModel, cases: Sequence[EvalCase]) -> list[EvalCase]:
    """A model may take fewer channels than the cases have. One image's name cannot matter."""
    wanted = list(model.cards[0].model.channels)
    given = list(dict.fromkeys(channel for case in cases for channel in case.source.images))
    if not given:
        raise UserError(
            f"--compare: the model {name} needs the scans",
            remedy="name them with --images, or give a folder of its masks.",
        )
    if len(given) == len(wanted) == 1:
        wanted = given
    if not set(wanted) <= set(given):
        raise UserError(
            f"--compare: the model {name} takes {join_some(wanted)}, and these cases have "
            f"{join_some(given)}",
            remedy="make its masks with net_segment infer, and compare their folder.",
        )
    return [
        replace(
            case,
            source=replace(source, images={n: f for n, f in source.images.items() if n in wanted}),
            own=True,
            read=None,
        )
        for case, source in zip(
            cases, with_channel_order((case.source for case in cases), wanted), strict=True
        )
    ]


def _of_model(
    name: str, model: TrainedModel, cases: Sequence[EvalCase], scope: Scope
) -> list[EvalCase]:
    """Each case by the fold that held it out. Masks in the model's folder serve if current."""
    members, by_patient = _members_for(model, cases, scope)
    masks = _masks_at_hand(model, cases, members, scope.subset)
    if lacking := [case for case in cases if case.name not in masks]:
        masks |= _segmented(name, model, lacking, members, scope)
    found = [replace(case, prediction=masks[case.name]) for case in cases]
    return [
        replace(case, subset=_most_learnt(case.subset, by_patient.get(case.name, case.subset)))
        for case in with_provenance(found, None, None, scope.threads)
    ]


def _members_for(
    model: TrainedModel, cases: Sequence[EvalCase], scope: Scope
) -> tuple[dict[str, list[int]], Mapping[str, Subset]]:
    """By case: the folds that are to segment it, and whether they learnt from its patient."""
    cards, everyone = model.cards, list(range(len(model.cards)))
    checksums = for_each(cases, lambda case: scan_checksum(case, cards[0]), scope.threads)
    known = [set(card.training_checksums) for card in cards]
    members = {}
    for case, checksum in zip(cases, checksums, strict=True):
        clean = [number for number in everyone if checksum not in known[number]]
        members[case.name] = clean[:1] if 0 < len(clean) < len(cards) else everyone
    # Another dataset may use the same names, so they count only beside scans in common.
    is_related = scope.subset == "test" or not set(checksums).isdisjoint(set().union(*known))
    if scope.project is None or not is_related:
        return members, {}
    config = scope.project.config
    runs = [Project(config.model_copy(update={"model_dir": own.path})) for own in model.members]
    project = Project(config, runs)
    if scope.subset != "test":
        members |= {name: [number] for name, number in project.held_out().items()}
    return members, project.of_training_patients(scope.subset, [case.source for case in cases])


def _masks_at_hand(
    model: TrainedModel, cases: Sequence[EvalCase], members: Mapping[str, list[int]], subset: str
) -> dict[str, Path]:
    def is_current(case: EvalCase, record: MaskRecord) -> bool:
        cards = [model.cards[number] for number in members[case.name]]
        weights = [card.weights_checksum for card in cards]
        inference = cards[0].model.inference.model_dump(mode="json")
        return (record.weights, record.inference) == (weights, inference) and is_of_scan(
            case, record
        )

    folder = model.folder.predictions / subset
    if not subset or not folder.is_dir():
        return {}
    found = cases_with_masks([case.source for case in cases], folder, lambda case: case.name)
    records = mask_records(found)
    return {
        case.name: case.prediction
        for case in found
        if case.name in records and is_current(case, records[case.name])
    }


@stage("segmenting", run_started=True)
def _segmented(
    name: str,
    model: TrainedModel,
    cases: Sequence[EvalCase],
    members: Mapping[str, list[int]],
    scope: Scope,
) -> dict[str, Path]:
    """With the model's own inference settings. Nothing is written into its folder."""
    given = scope.settings
    settings = Settings(
        device=given.device,
        threads=given.threads,
        network=given.network,
        inference=Inference(allow_unlike=given.inference.allow_unlike),
    )
    log.info("Segmenting %s with %s", plural(len(cases), "case"), name)
    predictors = [open_predictor(own, settings) for own in model.members]
    ensembles = {
        numbers: Ensemble([predictors[number] for number in numbers])
        for numbers in {tuple(members[case.name]) for case in cases}
    }
    plain = re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:40]
    folder = (
        scope.folder / MASKS_FOLDER / (name if name == plain else f"{plain}-{digest(name)[:6]}")
    )
    jobs = [
        CaseJob(case.source, ensembles[tuple(members[case.name])], folder, case.name, None)
        for case in cases
    ]
    store = PredictionStore(folder)
    outcome = segment(jobs, store)
    summarise(outcome, store)
    return {job.name: job.mask for job, _ in outcome.done}
