"""From a config to all that the training loop needs. The cheap checks come first."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from segnet import ranks
from segnet.api.runs import model_folders
from segnet.api.selection import cases_to_train
from segnet.cases.cache import Cache
from segnet.cases.split import Split, split_cases
from segnet.cases.survey import Survey, SurveyedCase, check_split, survey
from segnet.config.plan import Plan
from segnet.config.schema import Config
from segnet.devices import Device
from segnet.errors import UserError, listed, stage
from segnet.exchange import gathered
from segnet.inference.cleaning import agreed_cleaning
from segnet.model.folder import load_model
from segnet.model.networks import build_network
from segnet.niftynet.project import Project
from segnet.planning.planner import budget_seconds, make_plan
from segnet.planning.summary import summarise
from segnet.planning.wording import plan_as_yaml
from segnet.training import resuming
from segnet.training.checkpoints import Checkpoint, Run
from segnet.training.state import TrainingState
from segnet.training.transfer import FirstModel, take_over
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
    first: FirstModel | None = None  # Only a new run needs it.

    def __post_init__(self) -> None:
        agreed_cleaning([(self.survey.classes, self.config.inference)])  # For its errors.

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
    budget = (given.training.steps, budget_seconds(given, plan.pace.default_seconds))
    raised = checkpoint and checkpoint.counters.finished_budget not in (None, budget)
    if raised and not given.training.init_from:
        resuming.warn_if_outgrown(plan, _planned(examined, device))
    state = new_state(plan, examined, device)
    with stage("preparing the cases"):
        prepared, plan = prepare(examined, plan, device.threads)
    if checkpoint:
        state.restore(checkpoint.tensors, checkpoint.counters, checkpoint.path)
        return checkpoint.run, state, prepared, examined.survey
    if examined.project and ranks.is_first():
        examined.project.after_preparation(plan.model)
    settings = resuming.frozen_settings(given, plan)
    run = Run(
        plan=plan,
        split=examined.split,
        settings=settings,
        checksums=examined.checksums,
        inherited=examined.first.card.training_checksums if examined.first else (),
    )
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
    first = _first_model(config)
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
    if first:
        _warn_if_known(first, [*seen.named(split.validation), *seen.test])
    return Examined(config, seen, split, cache, project, first)


def _first_model(config: Config) -> FirstModel | None:
    if (source := config.training.init_from) is None:
        return None
    folder, *others = model_folders(source)
    if others:
        raise UserError(
            f"training.init_from: {source} holds several folds",
            remedy=f"name one of them, such as {folder}.",
        )
    return FirstModel(*load_model(folder))


def _warn_if_known(first: FirstModel, held_out: Sequence[SurveyedCase]) -> None:
    known = set(first.card.training_checksums)
    if names := [case.name for case in held_out if case.facts.scan_checksum in known]:
        log.warning(
            "the model of training.init_from trained on these held-out cases, so they count as "
            "training cases: %s",
            listed(names),
        )


def new_plan(examined: Examined, device: Device) -> Plan:
    plan = _planned(examined, device)
    log.info("%s", plan_as_yaml(plan))
    for warning in plan.warnings:
        log.warning("%s", warning)
    return plan


def _planned(examined: Examined, device: Device) -> Plan:
    data, first = summarise(examined.survey, examined.split.training), examined.first
    return make_plan(data, device, examined.config, first.card.model if first else None)


def new_state(plan: Plan, examined: Examined, device: Device) -> TrainingState:
    folder = examined.config.network.folder
    try_plan(plan, device, folder)
    torch.manual_seed(plan.seed)
    network = build_network(plan.model, folder)
    if examined.first:
        take_over(network, plan.model, examined.first, folder)
    return TrainingState(network, plan, device)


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
