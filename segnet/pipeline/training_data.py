"""Stage 2 of `train`: the cases, checked and split."""

import logging
from dataclasses import dataclass, replace

from segnet.config.schema import Data
from segnet.data.agreement import check_agreement
from segnet.data.cache import Cache
from segnet.data.dataset import Dataset, check_cases
from segnet.data.grids import with_finest_first
from segnet.data.holdout import split_dataset
from segnet.data.kinds import kinds_of_cases, notes_on_validation
from segnet.data.labels import ReadOptions
from segnet.errors import stage
from segnet.inference.postprocess import check_postprocessing
from segnet.model.losses import check_marginal_loss
from segnet.model.model_dir import SavedModel
from segnet.project import Project
from segnet.stored.run import Split
from segnet.training import resume
from segnet.training.checkpoint import Checkpoint
from segnet.training.finetune import open_pretrained, warn_if_trained_on

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingData:
    """Cases that have passed their checks."""

    settings: Data  # The config's, with what the project's files add.
    dataset: Dataset
    split: Split
    cache: Cache
    pretrained: SavedModel | None  # Only a new run needs it.


@stage("checking the cases")
def load_data(project: Project, checkpoint: Checkpoint | None) -> TrainingData:
    """Stage 2: find the cases, read and check each, resolve the classes, and split."""
    config, cache = project.config, Cache(project.cache_dir)
    settings, sets = project.training_cases(resuming=checkpoint is not None)
    resume.check_start(config.training.from_checkpoint, checkpoint)
    reading, pretrained = ReadOptions.of(settings), None
    if checkpoint:
        # A key that was taken out of the config since must not change what the labels mean.
        model = checkpoint.run.plan.model
        sets = sets.with_channel_order(list(model.channels))
        reading = replace(reading, orientation=model.preprocessing.orientation)
        dataset = check_cases(sets, reading.with_classes(model.classes), cache, project.threads)
        dataset = replace(dataset, scheme=replace(dataset.scheme, layers=model.layers))
        resume.check_same_cases(dataset.checksums, checkpoint.run.checksums)
        split = checkpoint.run.split
    else:
        pretrained = open_pretrained(config.training.init_from)
        if order := project.channels_of_other_folds():
            sets = sets.with_channel_order(order)
        else:
            sets = with_finest_first(sets, settings, cache)
        dataset = check_agreement(check_cases(sets, reading, cache, project.threads), settings)
        before, others = project.run_dir.load_split(), project.splits_of_other_folds()
        split = split_dataset(dataset, settings, config.seed, before, others)
        if pretrained:
            warn_if_trained_on(pretrained, [*dataset.named(split.validation), *dataset.test])
    log.info("%s", "\n".join(kinds_of_cases(dataset, split)))
    for note in notes_on_validation(dataset, split):
        log.warning("%s.", note)
    if any(case.not_drawn for case in dataset.named(split.training)):
        check_marginal_loss(config.training.softmax)
    check_postprocessing(dataset.scheme, config.inference.changes)
    return TrainingData(settings, dataset, split, cache, pretrained)
