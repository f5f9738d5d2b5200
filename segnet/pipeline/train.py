"""One run of `train`, stage by stage. `check` is the same code, stopped after stage 5."""

import json
import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from segnet.config.schema import Config, Data, Training
from segnet.data.agreement import check_agreement
from segnet.data.cache import Cache, remove_old_cache
from segnet.data.dataset import Dataset, check_cases
from segnet.data.grids import with_finest_first
from segnet.data.holdout import split_dataset
from segnet.data.kinds import kinds_of_cases, notes_on_validation
from segnet.data.labels import ReadOptions
from segnet.data.overview import overview
from segnet.data.styles import class_styles
from segnet.errors import is_out_of_memory, stage
from segnet.inference.confidence import absent_shares
from segnet.inference.postprocess import check_postprocessing
from segnet.inference.precision import precision_name
from segnet.model.losses import check_marginal_loss
from segnet.model.model_dir import ModelDir, SavedModel
from segnet.model.networks import build_network
from segnet.model.unet import LeanUNet
from segnet.planning.choices import Request
from segnet.planning.describe import describe_pace, plan_as_yaml
from segnet.planning.fingerprint import fingerprint_of
from segnet.planning.planner import make_plan
from segnet.project import Project
from segnet.report.page import HOLDS_PICTURES, REPORT_SHAPE, write_report
from segnet.report.patches import patch_samples
from segnet.report.run_summary import (
    RunSummary,
    drop_hidden_slices,
    summary_before_training,
    versions,
    with_training,
)
from segnet.runtime import probe, ranks
from segnet.runtime.devices import Device, choose_device, tuned_for
from segnet.runtime.distributed import all_gather, all_gather_numbers, barrier
from segnet.runtime.own_files import check_replaceable, own_or_free
from segnet.runtime.signals import deferred_signals
from segnet.stored.plan import Plan
from segnet.stored.run import ModelCard, RunSpec, Split
from segnet.text import format_duration, plural
from segnet.training import resume
from segnet.training.budget import Budget
from segnet.training.checkpoint import Checkpoint, Checkpointer, check_room_for_run
from segnet.training.finetune import load_pretrained, open_pretrained, warn_if_trained_on
from segnet.training.logs import MetricsLog
from segnet.training.loop import fit, make_step
from segnet.training.preflight.mps import MpsFailed, fall_back_to_cpu
from segnet.training.preflight.trial import advice_on_memory, preflight
from segnet.training.state import TrainingState
from segnet.training.teacher import Teacher
from segnet.training.tensorboard import check_tensorboard, curves_to_tensorboard
from segnet.training.validation import Validation, check_logits
from segnet.transforms.cache import CachedCases, preprocess_cases
from segnet.transforms.loader import PatchLoader
from segnet.transforms.spatial import NO_AUGMENTATION

log = logging.getLogger(__name__)

Clock = Callable[[], float]


@dataclass(frozen=True)
class TrainingData:
    """Cases that have passed their checks."""

    settings: Data  # The config's, with what the project's files add.
    dataset: Dataset
    split: Split
    cache: Cache
    pretrained: SavedModel | None  # Only a new run needs it.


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


def train_run(
    project: Project, restart: bool, started: float, clock: Clock = time.monotonic
) -> None:
    """A time budget counts from `started`, a reading of the `clock`."""
    with project.run_dir.held():
        device = training_device(project.config)
        with tuned_for(device):
            setup = set_up(project, device, restart, started, clock)  # Stages 1 to 5.
            ready_folder(project, setup, restart)  # 6
            with stage("training", run_started=True), deferred_signals() as stop_if_asked:
                if setup.is_finished:
                    log.info(
                        "This run is finished. To go on, raise its budget of %s.", setup.budget
                    )
                else:
                    run_loop(project, setup, stop_if_asked)  # 7
                if ranks.is_main():
                    finish(project, setup)  # 8
                stop_if_asked()  # The caller may have more in mind, such as the next fold.


def check(project: Project, report: bool | Path) -> str:
    """Only the cache is written, and on request a report. Returns the plan as YAML."""
    page = project.run_dir.check_report if report is True else report or None
    if page:
        check_replaceable(page.parent, {page.name: REPORT_SHAPE})
    device = training_device(project.config)
    with tuned_for(device):
        setup = set_up(project, device, False, time.monotonic(), time.monotonic)
        log.info("%s", overview(setup.dataset))
        if not setup.is_new:
            step = setup.state.counters.step
            log.info("%s holds a run at step %d, whose plan stands", project.run_dir, step)
            log.info("%s", plan_as_yaml(setup.run.plan))
        if page:
            title = f"'{project.run_dir.path.name}', before training"
            samples = patch_samples(setup.loader, len(setup.dataset.scheme))
            write_report(page, title, _summary(setup), samples)
            log.info("# The report %s %s", page, HOLDS_PICTURES)
    log.info("# No problem found. The preprocessed cases are in %s", project.cache_dir)
    return plan_as_yaml(setup.run.plan)


def check_restart(project: Project) -> None:
    """Refuse what a new run would, whatever the folder holds now."""
    device = training_device(project.config)
    with tuned_for(device):
        set_up(project, device, True, time.monotonic(), time.monotonic)


@stage("setting up the run")
def set_up(
    project: Project, device: Device, restart: bool, started: float, clock: Clock
) -> RunSetup:
    """The cheap checks come first, and nothing is written into the model folder."""
    config = project.config
    checkpoint = None if restart else find_checkpoint(project)  # 1
    data = load_data(project, checkpoint)  # 2
    try:
        plan = choose_plan(config, data, checkpoint, device)  # 3
    except MpsFailed as failure:
        device = training_device(config, fall_back_to_cpu(failure, config.device, device.threads))
        plan = choose_plan(config, data, checkpoint, device)
    state = build_state(plan, device, config.network.folder, data.pretrained, checkpoint)  # 4
    cases, plan = preprocess(project, data, plan)  # 5
    run = checkpoint.run if checkpoint else _new_run(project, data, plan)
    resume.check_ranks_agree(all_gather((state.counters.step, run)), project.run_dir)
    budget = _budget(config.training, plan, state, started, clock)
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


def choose_plan(
    config: Config, data: TrainingData, checkpoint: Checkpoint | None, device: Device
) -> Plan:
    """Stage 3: fingerprint and plan, or take the checkpoint's plan; then try it on the device."""
    if checkpoint:
        plan, training = checkpoint.run.plan, config.training
        budget = (training.steps, training.budget_seconds(plan.schedule.default_seconds))
        if checkpoint.counters.finished_budget not in (None, budget) and not training.init_from:
            resume.warn_if_outgrown(plan, _fresh_plan(config, data, device))
    else:
        plan = all_gather(_fresh_plan(config, data, device))[0]  # Machines can differ.
        log.info("%s", plan_as_yaml(plan))
        if seconds := config.training.budget_seconds(plan.schedule.default_seconds):
            timed = replace(device, throughput=probe.measured_throughput(device))
            log.info("%s", describe_pace(plan, timed, config.training.steps, seconds))
        for warning in plan.warnings:
            log.warning("%s", warning)
    preflight(plan, device, config.network.folder)
    return plan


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
    cases, fitted = preprocess_cases(
        replace(data.dataset, unlabelled=data.dataset.named(data.split.unlabelled)),
        data.dataset.usual(data.split.learnt_from),
        plan.model.preprocessing,
        plan.patches,
        data.cache,
        project.threads,
    )
    data.cache.trim(project.config.cache_limit_gb * 1e9)
    remove_old_cache(project.runs_folder, project.cache_dir)
    return cases, plan.with_preprocessing(fitted)


@stage("setting up the run")
def ready_folder(project: Project, setup: RunSetup, restart: bool) -> None:
    """Stage 6: only now, so that a mistake in a new config leaves the old model in place."""
    run_dir, step = project.run_dir, setup.state.counters.step
    if ranks.is_main():
        if setup.is_new:
            project.record_training(setup.run.plan.model)
        if restart:
            run_dir.archive_run()
        elif project.config.training.from_checkpoint:
            run_dir.archive_after(step)
        run_dir.tidy(step)
        drop_hidden_slices(run_dir)
        run_dir.save_split(setup.run.split)
    barrier()


def run_loop(project: Project, setup: RunSetup, stop_if_asked: Callable[[], None]) -> None:
    """Stage 7: steps, validation and checkpoints. The loop itself is `training.loop.fit`."""
    training, run_dir, plan = project.config.training, project.run_dir, setup.run.plan
    state, budget, counters = setup.state, setup.budget, setup.state.counters
    budget.begin(counters, is_default=not (training.time or training.steps))
    if training.validate_every and not setup.held_out:
        log.warning("no case is held out, so there is no validation.")
    held_out = setup.held_out if ranks.is_main() else []
    validation = Validation(
        replace(setup.loader, cases=held_out, augmentation=NO_AUGMENTATION),
        plan.schedule.validate_every
        if training.validate_every is None
        else training.validate_every,
        training.validation_batches,
        early=not training.validate_every,
    )
    interval = plan.schedule.save_every if training.save_every is None else training.save_every
    checkpointer = Checkpointer(
        run_dir, setup.run, interval, training.keep_checkpoints, counters.seconds
    )
    metrics = MetricsLog(run_dir.metrics, budget, counters.step)
    try:
        with ExitStack() as watching:
            if training.tensorboard and ranks.is_main():
                watching.enter_context(curves_to_tensorboard(run_dir, counters.step))
            step = make_step(state, plan, setup.loader, budget)
            code_dir = project.config.network.folder
            teacher = Teacher(state, plan, setup.loader, setup.unlabelled, code_dir)
            fit(step, teacher, budget, validation, metrics, checkpointer, stop_if_asked)
    except Exception as error:
        if is_out_of_memory(error):
            advice = advice_on_memory(plan)
            error.add_note(f"If no other program took the memory, {advice}, and add --restart.")
        raise


def finish(project: Project, setup: RunSetup) -> None:
    """Stage 8: the EMA's weights become the model, and the report is written."""
    state, run, run_dir, counters = setup.state, setup.run, project.run_dir, setup.state.counters
    state.ema.copy_to(state.model, setup.loader, counters)
    check_logits(state.model, setup.loader)
    if counters.skipped:
        log.warning("%s skipped, as not finite.", plural(counters.skipped, "step"))
    card = ModelCard(
        model=run.plan.model.with_inference(project.config.inference.changes),
        training_checksums=run.training_checksums,
        unlabelled_checksums=run.unlabelled_checksums,
        training_scans=len(run.split.training),
        precision=precision_name(state.device),
        steps=counters.step,
        world_size=counters.ranks,
        record={
            "plan": json.loads(run.plan.model_dump_json(exclude={"model"})),
            "versions": dict(versions()),
        },
    )
    run_dir.save(SavedModel.of(card, state.network.state_dict()))
    if project.fold_count:
        ModelDir(run_dir.path.parent).save_fold_count(project.fold_count)
    steps, duration = plural(counters.step, "step"), format_duration(counters.seconds)
    log.info("The model is in %s, after %s in %s", run_dir, steps, duration)
    if not setup.is_finished or not run_dir.report.exists():
        summary = with_training(_summary(setup), run_dir.metrics, counters, state.device.name)
        summary.save(run_dir.summary)
        # Nobody asked for it, so it has no slices.
        page = own_or_free(run_dir.report, REPORT_SHAPE)
        write_report(page, f"Training of '{run_dir.path.name}'", summary)


def _budget(
    training: Training, plan: Plan, state: TrainingState, started: float, clock: Clock
) -> Budget:
    """All ranks read the first one's clock, and so decide alike whatever depends on the time."""
    return Budget(
        steps=training.steps,
        seconds=training.budget_seconds(plan.schedule.default_seconds),
        schedule=plan.optimizer.schedule,
        last_tick=all_gather_numbers(started)[0],
        clock=lambda: all_gather_numbers(clock())[0],
        finishing_steps=state.ema.finishing_steps,
    )


def _fresh_plan(config: Config, data: TrainingData, device: Device) -> Plan:
    request = Request(
        config.seed,
        data.settings,
        config.augmentation,
        config.network,
        config.training,
        config.inference,
    )
    pretrained = data.pretrained.card.model if data.pretrained else None
    plan = make_plan(
        fingerprint_of(data.dataset, data.dataset.usual(data.split.learnt_from)),
        device,
        request,
        pretrained,
    )
    of_classes = {
        "styles": class_styles(data.dataset, data.settings),
        "absent_shares": absent_shares(
            data.dataset.named(data.split.training), data.dataset.scheme
        ),
    }
    return plan.model_copy(update={"model": plan.model.model_copy(update=of_classes)})


def _new_run(project: Project, data: TrainingData, plan: Plan) -> RunSpec:
    return RunSpec(
        plan=plan,
        split=data.split,
        settings=resume.frozen_settings(project.settings(), plan),
        checksums=data.dataset.checksums,
        inherited=data.pretrained.card.training_checksums if data.pretrained else (),
        inherited_unlabelled=data.pretrained.card.unlabelled_checksums if data.pretrained else (),
    )


def _summary(setup: RunSetup) -> RunSummary:
    return summary_before_training(setup.dataset, setup.run.split, setup.run.plan)
