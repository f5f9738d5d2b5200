"""Stages 1 to 5 of `train`: all that comes before the first write into the model folder."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch

from segnet.config.schema import Config
from segnet.data.cache import remove_old_cache
from segnet.data.dataset import Dataset
from segnet.data.holdout import patients_in
from segnet.errors import stage
from segnet.model.model_dir import SavedModel
from segnet.model.networks import build_network
from segnet.model.unet import LeanUNet
from segnet.pipeline.run_plan import choose_plan
from segnet.pipeline.training_data import TrainingData, load_added, load_data
from segnet.project import Project
from segnet.runtime import probe, ranks
from segnet.runtime.devices import Device, choose_device
from segnet.runtime.distributed import all_gather, all_gather_numbers
from segnet.runtime.files import digest
from segnet.stored.card import Parent
from segnet.stored.plan import Plan
from segnet.stored.run import RunSpec
from segnet.text import plural
from segnet.training import resume
from segnet.training.budget import Budget
from segnet.training.checkpoint import Checkpoint, check_room_for_run
from segnet.training.finetune import load_pretrained
from segnet.training.fold_budget import FoldBudget
from segnet.training.preflight.mps import MpsFailed, fall_back_to_cpu
from segnet.training.state import TrainingState
from segnet.training.tensorboard import check_tensorboard
from segnet.transforms.cache import CachedCases, preprocess_cases
from segnet.transforms.loader import PatchLoader

log = logging.getLogger(__name__)

Clock = Callable[[], float]


@dataclass(frozen=True)
class RunSetup:
    """All that the loop needs."""

    dataset: Dataset
    run: RunSpec
    state: TrainingState
    budget: Budget
    loader: PatchLoader
    held_out: CachedCases
    unlabelled: CachedCases  # Those to learn from. Each has an empty label map, and no points.
    is_new: bool
    is_finished: bool
    replaces_parent: bool  # It starts from the model that its own folder holds.


@stage("setting up the run")
def set_up(
    project: Project,
    device: Device,
    restart: bool,
    started: float,
    clock: Clock,
    add_cases: bool = False,
    trains: bool = False,
) -> RunSetup:
    """The cheap checks come first, and nothing is written into the model folder.

    Only a fold that `trains` tells the other folds of its plan.
    """
    config, added = project.config, load_added(project) if add_cases else None
    checkpoint = None if restart or added else find_checkpoint(project)  # 1
    data = added or load_data(project, checkpoint)  # 2
    try:
        plan = choose_plan(project, data, checkpoint, device, trains)  # 3
    except MpsFailed as failure:
        device = training_device(config, fall_back_to_cpu(failure, config.device, device.threads))
        plan = choose_plan(project, data, checkpoint, device, trains)
    state = build_state(plan, device, config.network.folder, data.pretrained, checkpoint)  # 4
    cases, plan = preprocess(project, data, plan)  # 5
    run = checkpoint.run if checkpoint else _new_run(project, data, plan)
    resume.check_ranks_agree(all_gather((state.counters.step, run)), project.run_dir)
    budget = _budget(project, run, state, started, clock, is_new=checkpoint is None)
    is_finished = checkpoint is not None and budget.finished(state.counters)
    if ranks.is_main() and not is_finished:
        check_room_for_run(project.run_dir, state, config.training.most_checkpoints)
    trained, held_out = cases.named(run.split.training), cases.named(run.split.validation)
    loader = PatchLoader(trained, plan.patches, plan.augmentation, plan.seed, device)
    return RunSetup(
        data.dataset,
        run,
        state,
        budget,
        loader,
        held_out,
        cases.named(run.split.unlabelled),
        is_new=checkpoint is None,
        is_finished=is_finished,
        replaces_parent=added is not None,
    )


def training_device(config: Config, device: Device | None = None) -> Device:
    """With its precision, and the speed that is planned for."""
    training = config.training
    if training.tensorboard:
        check_tensorboard()
    device = device or choose_device(config.device, config.threads)
    is_unet = config.network.name in ("auto", "unet")
    device = probe.with_precision(device, training.mixed_precision, on_cpu_too=is_unet)
    device = replace(device, throughput=probe.nominal_throughput(device))
    shared = f", in {plural(ranks.count(), 'rank')}" if ranks.launched() else ""
    log.info("Device: %s%s", device, shared)
    return device


def find_checkpoint(project: Project) -> Checkpoint | None:
    """Stage 1: whether this is a new run, or one that may go on."""
    step = project.config.training.from_checkpoint
    given = project.settings(only_given=True)
    checkpoint = resume.checkpoint_to_resume(project.run_dir, step, given)
    project.run_dir.check_replaceable(checkpoint.run.split if checkpoint else None)
    return checkpoint


def build_state(
    plan: Plan,
    device: Device,
    code_dir: Path | None,
    pretrained: SavedModel | None,
    checkpoint: Checkpoint | None,
) -> TrainingState:
    """Stage 4: network, optimisers and EMA; new, from another model, or as they were saved."""
    torch.manual_seed(plan.seed)
    network = build_network(plan.model, code_dir)
    if isinstance(network, LeanUNet):
        network.expect_background()
    if pretrained:
        load_pretrained(network, plan.model, pretrained, code_dir)
    state = TrainingState(network, plan, device)
    if checkpoint:
        state.restore(checkpoint.tensors, checkpoint.counters, checkpoint.path)
    return state


@stage("preprocessing the cases")
def preprocess(project: Project, data: TrainingData, plan: Plan) -> tuple[CachedCases, Plan]:
    """Stage 5: into the cache. The plan comes back with any fitted histogram landmarks."""
    used = {*data.split.unlabelled, *data.planned_from}
    cases, fitted = preprocess_cases(
        replace(data.dataset, unlabelled=[c for c in data.dataset.unlabelled if c.name in used]),
        data.planned_from,
        plan.model.preprocessing,
        plan.patches,
        data.cache,
        project.threads,
    )
    data.cache.trim(project.config.cache_limit_gb * 1e9)
    remove_old_cache(project.runs_folder, project.cache_dir)
    return cases, plan.with_preprocessing(fitted)


def _budget(
    project: Project, run: RunSpec, state: TrainingState, started: float, clock: Clock, is_new: bool
) -> Budget:
    """All ranks read the first one's clock, and so decide alike whatever depends on the time."""
    training, plan = project.config.training, run.plan
    steps, seconds = training.steps, training.budget_seconds(plan.schedule.default_seconds)
    kind: Callable[..., Budget] = Budget
    if seconds and (agreement := project.fold_agreement):
        work = [steps, seconds, plan.patches.model_dump(), plan.model.network.model_dump()]
        key = digest([*work, sorted(run.checksums.items())])
        kind = partial(
            FoldBudget, agreement=agreement, key=key, agreed=agreement.steps(key, is_new)
        )
    return kind(
        steps=steps,
        seconds=seconds,
        schedule=plan.optimizer.schedule,
        last_tick=all_gather_numbers(started)[0],
        clock=lambda: all_gather_numbers(clock())[0],
        finishing_steps=state.ema.finishing_steps,
    )


def _new_run(project: Project, data: TrainingData, plan: Plan) -> RunSpec:
    first = data.pretrained.card if data.pretrained else None
    return RunSpec(
        plan=plan,
        split=data.split,
        settings=resume.frozen_settings(project.settings(), plan),
        checksums=data.dataset.checksums,
        inherited=first.training_checksums if first else (),
        inherited_unlabelled=first.unlabelled_checksums if first else (),
        training_patients=len(patients_in(data.dataset, data.settings).groups(data.split.training)),
        parent=Parent(weights_checksum=first.weights_checksum, steps=first.steps, about=first.about)
        if first
        else None,
    )
