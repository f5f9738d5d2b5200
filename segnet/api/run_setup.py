"""From a config to all that the training loop needs."""

import logging

import torch

from segnet.api.selection import cases_to_train
from segnet.cases.case import labelled
from segnet.cases.split import Split, split_cases
from segnet.cases.survey import Survey, check_training_classes, survey
from segnet.config.plan import Plan
from segnet.config.schema import Config
from segnet.devices import Device
from segnet.model.networks import build_network, check_shapes
from segnet.niftynet.project import Project
from segnet.planning.planner import make_plan
from segnet.planning.summary import summarise
from segnet.training import resuming
from segnet.training.checkpoints import Checkpoint, Run
from segnet.training.state import TrainingState
from segnet.transforms.preparation import PreparedCase, prepare_cases

log = logging.getLogger(__name__)


def set_up(
    given: Config, device: Device, checkpoint: Checkpoint | None
) -> tuple[Run, TrainingState, list[PreparedCase]]:
    """Check the cases, plan, build the network and prepare: the cheap checks come first."""
    project = Project.of(given)
    config, found = (
        project.before_training(checkpoint is not None)
        if project
        else (given, cases_to_train(given))
    )
    cases = labelled(found, skip_others=config.data.unlabelled == "skip")
    names = [case.name for case in cases]
    if checkpoint:
        resuming.check_cases(names, checkpoint.run.checksums)
        split, plan = checkpoint.run.split, checkpoint.run.plan
        # A key that was taken out of the config since must not change what the labels mean.
        frozen = {"classes": plan.model.classes, "orientation": plan.model.preparation.orientation}
        seen = survey(cases, config.data.model_copy(update=frozen), device.threads)
    else:
        split = split_cases(names, config.data.validation, config.seed)
        seen = survey(cases, config.data, device.threads)
        plan = _new_plan(config, seen, split, device)
    check_shapes(plan.model, plan.windows.batch_size)
    torch.manual_seed(plan.seed)
    state = TrainingState(build_network(plan.model, config.network.folder), plan, device)
    prepared, fitted = prepare_cases(seen, split.training, plan.model.preparation, device.threads)
    checksums = {a.name: a.checksum + b.checksum for a, b in zip(prepared, seen.cases, strict=True)}
    if checkpoint:
        before = checkpoint.run.checksums
        resuming.check_cases(names, before, (n for n in names if checksums[n] != before[n]))
        state.restore(checkpoint.tensors, checkpoint.counters, checkpoint.path)
        return checkpoint.run, state, prepared
    plan = plan.model_copy(update={"model": plan.model.model_copy(update={"preparation": fitted})})
    if project:
        project.after_preparation(plan.model)
    settings = resuming.frozen_settings(given, plan)
    return Run(plan=plan, split=split, settings=settings, checksums=checksums), state, prepared


def _new_plan(config: Config, seen: Survey, split: Split, device: Device) -> Plan:
    log.info("Cases: %d to train on, %d to validate", len(split.training), len(split.validation))
    log.info("Classes: %s", seen.classes)
    check_training_classes(seen, split.training)
    plan = make_plan(summarise(seen, split.training), device, config)
    if plan.decisions:
        log.info("Chosen for you; any of these keys can be set in the config:")
    for decision in plan.decisions:
        log.info("  %s", decision)
    return plan
