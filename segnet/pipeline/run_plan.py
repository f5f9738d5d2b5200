"""Stage 3 of `train`: the plan that a run follows."""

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
from segnet.runtime import probe
from segnet.runtime.devices import Device
from segnet.runtime.distributed import all_gather
from segnet.stored.plan import Plan
from segnet.training import resume
from segnet.training.checkpoint import Checkpoint
from segnet.training.preflight.trial import preflight

log = logging.getLogger(__name__)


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
