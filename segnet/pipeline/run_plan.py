"""Stage 3 of `train`: the plan that a run follows. The folds of a cross-validation share theirs."""

import logging
from dataclasses import replace

from segnet.config.schema import Config
from segnet.data.styles import class_styles
from segnet.inference.confidence import absent_shares
from segnet.pipeline.training_data import TrainingData
from segnet.planning.choices import Request
from segnet.planning.describe import describe_pace, plan_as_yaml
from segnet.planning.fingerprint import fingerprint_of
from segnet.planning.planner import make_plan
from segnet.planning.shapes import Shapes
from segnet.project import Project
from segnet.runtime import probe
from segnet.runtime.devices import Device
from segnet.runtime.distributed import all_gather
from segnet.runtime.files import digest
from segnet.stored.plan import Plan
from segnet.training import resume
from segnet.training.checkpoint import Checkpoint
from segnet.training.preflight.trial import preflight

log = logging.getLogger(__name__)


def choose_plan(
    project: Project, data: TrainingData, checkpoint: Checkpoint | None, device: Device, joins: bool
) -> Plan:
    """Take the checkpoint's plan or the other folds', or make one; then try it on the device.

    Only a fold that `joins` tells the others of its plan.
    """
    config, agreement, key = project.config, project.fold_agreement, _plan_key(project, data)
    if checkpoint:
        plan, training = checkpoint.run.plan, config.training
        budget = (training.steps, training.budget_seconds(plan.schedule.default_seconds))
        is_raised = checkpoint.counters.finished_budget not in (None, budget)
        if is_raised and not checkpoint.run.inherited:
            resume.warn_if_outgrown(plan, _fresh_plan(config, data, device))
        preflight(plan, device, config.network.folder)
        if agreement and joins:  # A fold that is still to start gets it, also with a raised budget.
            agreement.agree_on_plan(key, plan)
        return plan
    shared = agreement.plan(key) if agreement else None
    plan = shared or all_gather(_fresh_plan(config, data, device))[0]  # Machines can differ.
    own = _announced(plan, config, data, device)
    if agreement and joins and (first := agreement.agree_on_plan(key, plan)) != plan:
        shared, own = first, _announced(first, config, data, device)
    if agreement and shared:
        log.info("# This is the plan of the other folds, from %s", agreement.folder.agreement)
    return own


def _announced(plan: Plan, config: Config, data: TrainingData, device: Device) -> Plan:
    """As this run will follow it: printed, and tried."""
    plan = _with_own_labels(plan, data).model_copy(update={"seed": config.seed})
    log.info("%s", plan_as_yaml(plan))
    if seconds := config.training.budget_seconds(plan.schedule.default_seconds):
        timed = replace(device, throughput=probe.measured_throughput(device))
        log.info("%s", describe_pace(plan, timed, config.training.steps, seconds))
    for warning in plan.warnings:
        log.warning("%s", warning)
    preflight(plan, device, config.network.folder)
    return plan


def _fresh_plan(config: Config, data: TrainingData, device: Device) -> Plan:
    training, pretrained = config.training, data.pretrained
    if pretrained and not training.init_from:  # Cases are added to the run's own model.
        training = training.model_copy(update={"init_from": config.model_dir})
    request = Request(
        config.seed, data.settings, config.augmentation, config.network, training, config.inference
    )
    found = fingerprint_of(data.dataset, data.planned_from)
    # How often a case is drawn depends on how many train in one fold.
    counts = {
        name: max(round(count * data.training_share), min(count, 1))
        for name, count in (("cases", found.cases), ("sparse", found.sparse))
    }
    if found.sparse < found.cases:  # Rounding must not make all labels sparse.
        counts["cases"] = max(counts["cases"], counts["sparse"] + 1)
    found = replace(found, cases=counts["cases"], sparse=counts["sparse"])
    return make_plan(found, device, request, pretrained.card.model if pretrained else None)


def _with_own_labels(plan: Plan, data: TrainingData) -> Plan:
    """What acts on a mask directly must not come from the labels that the mask is scored by."""
    dataset, split = data.dataset, data.split
    trained = dataset.named(split.training)
    usual = [c for c in dataset.named(dataset.usual(split.training)) if c.case.label_files]
    shapes = Shapes(usual, dataset.scheme)
    model = {
        "styles": class_styles(dataset, data.settings),
        "single_pieces": shapes.single_pieces,
        "solid": shapes.solid,
        "absent_shares": absent_shares(trained, dataset.scheme),
    }
    has_scans_to_label = split.unlabelled or any(case.is_sparse for case in trained)
    changes = {
        "model": plan.model.model_copy(update=model),
        "self_training": plan.self_training if has_scans_to_label else None,
    }
    return plan.model_copy(update=changes)


def _plan_key(project: Project, data: TrainingData) -> str:
    """All that a plan depends on, but the device and which fold this is."""
    settings, training = project.settings(), project.config.training
    binding = resume.binding_settings(settings)
    del binding["data.validation"], binding["seed"]
    planned = ("inference.", "data.regions")  # They may change in a run, but a plan holds them.
    others = {key: own for key, own in settings.items() if key.startswith(planned)}
    cases = sorted(data.dataset.checksums.items())
    return digest([binding, others, training.steps, training.time, project.fold_count, cases])
