"""From a config to all that the training loop needs. The cheap checks come first."""

import logging
from dataclasses import dataclass

import torch

from segnet import ranks
from segnet.api.selection import cases_to_train
from segnet.cases.cache import Cache
from segnet.cases.split import Split, split_cases
from segnet.cases.survey import Survey, check_split, survey
from segnet.config.plan import Plan
from segnet.config.schema import Config
from segnet.devices import Device
from segnet.errors import stage
from segnet.exchange import gathered
from segnet.model.networks import build_network
from segnet.niftynet.project import Project
from segnet.planning.planner import budget_seconds, make_plan
from segnet.planning.summary import summarise
from segnet.planning.wording import plan_as_yaml
from segnet.training import resuming
from segnet.training.checkpoints import Checkpoint, Run
from segnet.training.state import TrainingState
from segnet.training.trial import try_plan
from segnet.transforms.caching import prepare_cases
from segnet.transforms.preparation import PreparedCase

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Examined:
    """Cases that have passed their checks."""

    config: Config  # With what NiftyNet's side files say.
    survey: Survey
    split: Split
    cache: Cache
    project: Project | None

    @property
    def checksums(self) -> dict[str, str]:
        return {case.name: case.checksum for case in self.survey.cases}


def set_up(
    given: Config, device: Device, checkpoint: Checkpoint | None
) -> tuple[Run, TrainingState, list[PreparedCase], Survey]:
    with stage("checking the cases"):
        examined = examine(given, device.threads, checkpoint)
    # Machines can differ, and so would their plans.
    plan = gathered(checkpoint.run.plan if checkpoint else new_plan(examined, device))[0]
    budget = (given.training.steps, budget_seconds(given))
    if checkpoint and checkpoint.counters.finished_budget not in (None, budget):
        resuming.warn_if_outgrown(plan, _planned(examined, device))
    state = new_state(plan, examined.config, device)
    with stage("preparing the cases"):
        prepared, plan = prepare(examined, plan, device.threads)
    if checkpoint:
        state.restore(checkpoint.tensors, checkpoint.counters, checkpoint.path)
        return checkpoint.run, state, prepared, examined.survey
    if examined.project and ranks.is_first():
        examined.project.after_preparation(plan.model)
    settings = resuming.frozen_settings(given, plan)
    run = Run(plan=plan, split=examined.split, settings=settings, checksums=examined.checksums)
    return run, state, prepared, examined.survey


def examine(given: Config, threads: int, checkpoint: Checkpoint | None) -> Examined:
    project = Project.of(given)
    config, sets = (
        project.before_training(checkpoint is not None)
        if project
        else (given, cases_to_train(given))
    )
    resuming.check_start(config, checkpoint)
    data, cache = config.data, Cache.of(config)
    if checkpoint:
        # A key that was taken out of the config since must not change what the labels mean.
        model = checkpoint.run.plan.model
        frozen = {"classes": model.classes, "orientation": model.preparation.orientation}
        seen = survey(sets, data.model_copy(update=frozen), cache, threads)
        examined, before = (
            Examined(config, seen, checkpoint.run.split, cache, project),
            checkpoint.run.checksums,
        )
        now = examined.checksums
        resuming.check_cases(now, before, (n for n in now if now[n] != before.get(n, now[n])))
        return examined
    seen = survey(sets, data, cache, threads)
    cases = [case.case for case in seen.cases]
    split = split_cases(cases, data, config.seed, Split.load(config.model_dir))
    tested = f", {len(seen.test)} to test" if seen.test else ""
    log.info(
        "Cases: %d to train on, %d to validate%s",
        len(split.training),
        len(split.validation),
        tested,
    )
    log.info("Classes: %s", seen.classes)
    check_split(seen, split)
    return Examined(config, seen, split, cache, project)


def new_plan(examined: Examined, device: Device) -> Plan:
    plan = _planned(examined, device)
    log.info("%s", plan_as_yaml(plan))
    for warning in plan.warnings:
        log.warning("%s", warning)
    return plan


def _planned(examined: Examined, device: Device) -> Plan:
    return make_plan(summarise(examined.survey, examined.split.training), device, examined.config)


def new_state(plan: Plan, config: Config, device: Device) -> TrainingState:
    try_plan(plan, device, config.network.folder)
    torch.manual_seed(plan.seed)
    return TrainingState(build_network(plan.model, config.network.folder), plan, device)


def prepare(examined: Examined, plan: Plan, threads: int) -> tuple[list[PreparedCase], Plan]:
    """The plan comes back with what the preparation learnt from the scans."""
    cases, fitted = prepare_cases(
        examined.survey,
        examined.split.training,
        plan.model.preparation,
        plan.windows,
        examined.cache,
        threads,
    )
    model = plan.model.model_copy(update={"preparation": fitted})
    return cases, plan.model_copy(update={"model": model})
