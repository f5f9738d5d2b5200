"""Stage 2 of `train`: the cases, checked and split."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from segnet.config.schema import Data
from segnet.config.values import Folds
from segnet.data.agreement import check_agreement
from segnet.data.cache import Cache
from segnet.data.dataset import Dataset, check_cases
from segnet.data.find import CaseSets
from segnet.data.grids import with_finest_first
from segnet.data.holdout import split_dataset, split_of_all_folds
from segnet.data.kinds import kinds_of_cases, notes_on_validation
from segnet.data.labels import ReadOptions
from segnet.data.split import mean_training_cases
from segnet.errors import UserError, stage
from segnet.inference.postprocess import check_postprocessing
from segnet.model.losses import check_marginal_loss
from segnet.model.model_dir import SavedModel
from segnet.project import Project
from segnet.stored.run import Split
from segnet.training import resume
from segnet.training.checkpoint import Checkpoint, newest_checkpoint
from segnet.training.finetune import open_pretrained, warn_if_seen

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingData:
    """Cases that have passed their checks."""

    settings: Data  # The config's, with what the project's files add.
    dataset: Dataset
    split: Split
    cache: Cache
    pretrained: SavedModel | None  # Only a new run needs it.

    @cached_property
    def planned_from(self) -> Sequence[str]:
        """Folds share a plan, which so rests on the cases that any of them learns from."""
        split = self._of_all_folds or self.split
        return self.dataset.usual(split.learnt_from)

    @property
    def training_share(self) -> float:
        """Of the labelled cases that the plan rests on: those that a run trains on."""
        folds, pooled = self.settings.validation, self._of_all_folds
        if not pooled or not isinstance(folds, Folds):
            return 1.0
        return mean_training_cases(folds, len(pooled.training)) / len(pooled.training)

    @cached_property
    def _of_all_folds(self) -> Split | None:
        return split_of_all_folds(self.dataset, self.settings)


@stage("checking the cases")
def load_data(project: Project, checkpoint: Checkpoint | None) -> TrainingData:
    """Find the cases, read and check each, resolve the classes, and split."""
    config, cache = project.config, Cache(project.cache_dir)
    settings, sets = project.training_cases(resuming=checkpoint is not None)
    resume.check_start(config.training.from_checkpoint, checkpoint)
    if not checkpoint:
        pretrained = open_pretrained(config.training.init_from)
        return _split_anew(project, settings, _checked(project, settings, sets), pretrained)
    # A key that was taken out of the config since must not change what the labels mean.
    model = checkpoint.run.plan.model
    sets = sets.with_channel_order(list(model.channels))
    reading = replace(ReadOptions.of(settings), orientation=model.preprocessing.orientation)
    try:
        dataset = check_cases(sets, reading.with_classes(model.classes), cache, project.threads)
    except UserError as error:
        if "data.classes" in error.remedy and not project.fold_count:
            error.remedy += " A run keeps its classes; for a new one, train with --add-cases."
        raise
    dataset = replace(dataset, scheme=replace(dataset.scheme, layers=model.layers))
    resume.check_same_cases(dataset.checksums, checkpoint.run.checksums, bool(project.fold_count))
    return _described(project, TrainingData(settings, dataset, checkpoint.run.split, cache, None))


@stage("checking the cases")
def load_added(project: Project) -> TrainingData | None:
    """For a new run from the folder's own model. None if its run has these very cases."""
    run_dir = project.run_dir
    if project.config.training.from_checkpoint:
        raise UserError(
            "--add-cases starts from the newest model, and training.from_checkpoint from another",
            remedy="take out training.from_checkpoint.",
        )
    checkpoint, before = newest_checkpoint(run_dir), run_dir.load_split()
    if not checkpoint and not run_dir.is_finished:
        raise UserError(
            f"{run_dir} holds no model to add cases to",
            remedy="correct model_dir, or train without --add-cases.",
        )
    settings, sets = project.training_cases(resuming=True)
    dataset = _checked(project, settings, sets)
    if checkpoint:
        if not (changes := resume.changed_cases(dataset.checksums, checkpoint.run.checksums)):
            log.info("The cases are those of the run, so there is none to add.")
            return None
        log.info("Cases since the run began: %s", "; ".join(changes))
        before = checkpoint.run.split
    is_current = run_dir.is_finished and (
        not checkpoint or checkpoint.counters.step <= run_dir.card().steps
    )
    parent = checkpoint.as_model() if checkpoint and not is_current else run_dir.load()
    # Within one folder, a name still means its patient if the scan was exported anew.
    taught = (*before.training, *before.taught_before) if before else ()
    return _split_anew(project, settings, dataset, parent, taught)


def _checked(project: Project, settings: Data, sets: CaseSets) -> Dataset:
    cache = Cache(project.cache_dir)
    if order := project.channels_of_other_folds():
        sets = sets.with_channel_order(order)
    else:
        sets = with_finest_first(sets, settings, cache)
    dataset = check_cases(sets, ReadOptions.of(settings), cache, project.threads)
    return check_agreement(dataset, settings)


def _split_anew(
    project: Project,
    settings: Data,
    dataset: Dataset,
    pretrained: SavedModel | None,
    known_names: Collection[str] = (),
) -> TrainingData:
    """`known_names` trained the `pretrained` model, as did the scans that it remembers."""
    known = pretrained.card.labelled_checksums if pretrained else frozenset()
    taught = [
        case.name
        for case in (*dataset.pool, *dataset.test)
        if case.stats.scan_checksum in known or case.name in known_names
    ]
    before, others = project.run_dir.load_split(), project.splits_of_other_folds()
    split = split_dataset(dataset, settings, project.config.seed, before, others, taught)
    if pretrained:
        warn_if_seen(pretrained, split, [*dataset.named(split.validation), *dataset.test])
    cache = Cache(project.cache_dir)
    return _described(project, TrainingData(settings, dataset, split, cache, pretrained))


def _described(project: Project, data: TrainingData) -> TrainingData:
    """Say what kinds of cases there are, and refuse settings that do not suit them."""
    config, dataset, split = project.config, data.dataset, data.split
    log.info("%s", "\n".join(kinds_of_cases(dataset, split)))
    for note in notes_on_validation(dataset, split):
        log.warning("%s.", note)
    if any(case.not_drawn for case in dataset.named(split.training)):
        check_marginal_loss(config.training.softmax)
    check_postprocessing(dataset.scheme, config.inference.changes)
    return data
