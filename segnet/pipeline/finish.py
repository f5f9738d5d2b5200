"""Stage 8 of `train`: the model and its report."""

import json
import logging

from segnet.inference.precision import precision_name
from segnet.model.model_dir import ModelDir, SavedModel
from segnet.pipeline.run_setup import RunSetup
from segnet.project import Project
from segnet.report.page import REPORT_SHAPE, write_report
from segnet.report.run_summary import (
    RunSummary,
    summary_before_training,
    versions,
    with_training,
)
from segnet.runtime.own_files import own_or_free
from segnet.stored.card import About
from segnet.stored.run import ModelCard
from segnet.text import format_duration, plural
from segnet.training.calibration import calibrate
from segnet.training.ema import FEWEST_STEPS
from segnet.training.validation import check_logits

log = logging.getLogger(__name__)


def finish(project: Project, setup: RunSetup) -> None:
    """Stage 8: the EMA's weights become the model, and the report is written."""
    state, run, run_dir, counters = setup.state, setup.run, project.run_dir, setup.state.counters
    state.ema.copy_to(state.model, setup.loader, counters)
    if run.plan.calibrates and counters.step >= FEWEST_STEPS:
        calibrate(state.model, setup.loader, counters.step)
    check_logits(state.model, setup.loader)
    if counters.skipped:
        log.warning("%s skipped, as not finite.", plural(counters.skipped, "step"))
    card = ModelCard(
        model=run.plan.model.with_inference(project.config.inference.changes),
        training_checksums=run.training_checksums,
        unlabelled_checksums=run.unlabelled_checksums,
        training_scans=len(run.split.training),
        training_patients=run.training_patients,
        about=About(**project.config.card.model_dump()),
        parent=run.parent,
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
    if counters.rounds:
        log.info("To see some of the scans that the model labelled, run check with --report.")
    if not setup.is_finished or not run_dir.report.exists():
        summary = with_training(summary_of(setup), run_dir.metrics, counters, state.device.hardware)
        summary.save(run_dir.summary)
        # Nobody asked for it, so it has no slices.
        page = own_or_free(run_dir.report, REPORT_SHAPE)
        write_report(page, f"Training of '{run_dir.path.name}'", summary)


def summary_of(setup: RunSetup) -> RunSummary:
    return summary_before_training(setup.dataset, setup.run.split, setup.run.plan)
