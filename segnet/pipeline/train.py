"""One run of `train`, stage by stage. `check` is the same code, stopped after stage 5."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from segnet.data.overview import overview
from segnet.errors import is_out_of_memory, stage
from segnet.pipeline.finish import finish, summary_of
from segnet.pipeline.run_setup import Clock, RunSetup, set_up, training_device
from segnet.planning.describe import plan_as_yaml
from segnet.project import Project
from segnet.report.page import HOLDS_PICTURES, REPORT_SHAPE, write_report
from segnet.report.patches import model_labelled_samples, patch_samples
from segnet.report.run_summary import drop_hidden_slices
from segnet.runtime import ranks
from segnet.runtime.devices import tuned_for
from segnet.runtime.distributed import barrier
from segnet.runtime.own_files import check_replaceable
from segnet.runtime.signals import deferred_signals
from segnet.training.checkpoint import Checkpointer
from segnet.training.fold_budget import FoldBudget
from segnet.training.logs import MetricsLog
from segnet.training.loop import fit, make_step
from segnet.training.preflight.trial import advice_on_memory
from segnet.training.teacher import Teacher
from segnet.training.tensorboard import curves_to_tensorboard
from segnet.training.validation import Validation
from segnet.transforms.spatial import NO_AUGMENTATION

log = logging.getLogger(__name__)


def train_run(
    project: Project,
    restart: bool,
    started: float,
    clock: Clock = time.monotonic,
    add_cases: bool = False,
) -> None:
    """A time budget counts from `started`, a reading of the `clock`."""
    with project.run_dir.held():
        device = training_device(project.config)
        with tuned_for(device):
            # Stages 1 to 5.
            setup = set_up(project, device, restart, started, clock, add_cases, trains=True)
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
            when = "before training" if setup.is_new else f"at step {setup.state.counters.step:,}"
            title, scheme = f"'{project.run_dir.path.name}', {when}", setup.dataset.scheme
            guessed = _teacher(project, setup).pseudo_labelled()
            samples = patch_samples(setup.loader, scheme)
            samples += model_labelled_samples(setup.loader, guessed, scheme)
            write_report(page, title, summary_of(setup), samples)
            log.info("# The report %s %s", page, HOLDS_PICTURES)
    log.info("# No problem found. The preprocessed cases are in %s", project.cache_dir)
    return plan_as_yaml(setup.run.plan)


def check_restart(project: Project) -> None:
    """Refuse what a new run would, whatever the folder holds now."""
    device = training_device(project.config)
    with tuned_for(device):
        set_up(project, device, True, time.monotonic(), time.monotonic)


@stage("setting up the run")
def ready_folder(project: Project, setup: RunSetup, restart: bool) -> None:
    """Stage 6: only now, so that a mistake in a new config leaves the old model in place."""
    run_dir, step = project.run_dir, setup.state.counters.step
    if ranks.is_main():
        if setup.is_new:
            project.record_training(setup.run.plan.model)
        if restart or setup.replaces_parent:
            run_dir.archive_run()
        elif project.config.training.from_checkpoint:
            run_dir.archive_after(step)
        run_dir.tidy(step)
        drop_hidden_slices(run_dir)
        run_dir.save_split(setup.run.split)
        if setup.replaces_parent:  # Or a run that is stopped early would start anew from nothing.
            Checkpointer(run_dir, setup.run, 0, 1, 0).save(setup.state)
    if isinstance(setup.budget, FoldBudget):
        setup.budget.join(setup.state.counters, setup.is_new, setup.is_finished)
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
            teacher = _teacher(project, setup)
            fit(step, teacher, budget, validation, metrics, checkpointer, stop_if_asked)
    except Exception as error:
        if is_out_of_memory(error):
            advice = advice_on_memory(plan)
            error.add_note(f"If no other program took the memory, {advice}, and add --restart.")
        raise


def _teacher(project: Project, setup: RunSetup) -> Teacher:
    code_dir = project.config.network.folder
    return Teacher(setup.state, setup.run.plan, setup.loader, setup.unlabelled, code_dir)
