"""The verb `check`."""

import logging
from collections.abc import Sequence
from functools import partial

from segnet.api.loading import PathLike, as_config, config_for_model
from segnet.api.run_setup import examine, new_plan, new_state, prepare
from segnet.cases.overview import overview
from segnet.config.schema import Config
from segnet.devices import Device, tuned_for
from segnet.errors import UserError, counted, stage
from segnet.model.folder import load_model
from segnet.planning.wording import model_in_words, plan_as_yaml
from segnet.training import resuming
from segnet.training.verdicts import on_working_device

log = logging.getLogger(__name__)


def check(
    config: Config | PathLike | None = None,
    *,
    model: PathLike | None = None,
    overrides: Sequence[str] = (),
) -> str:
    """Do all that `train` does before its first step, and return the plan as YAML.

    Only the cache is written. For a `model`, return what it takes and gives.
    """
    if config is not None and model is None:
        loaded = as_config(config, overrides)
        with stage("checking"):
            return on_working_device(loaded.device, loaded.threads, partial(_check_config, loaded))
    if config is not None or model is None:
        raise UserError(
            "check takes either a config or a model",
            remedy="run net_segment check -c CONFIG, or net_segment check --model DIR.",
        )
    card, _ = load_model(config_for_model(model, overrides).model_dir)
    scans = counted(len(card.training_checksums), "scan")
    text = "\n".join(
        [*model_in_words(card.model), f"Trained: {counted(card.steps, 'step')} on {scans}"]
    )
    log.info("%s", text)
    return text


def _check_config(config: Config, device: Device) -> str:
    log.info("Device: %s", device)
    checkpoint = resuming.checkpoint_to_resume(config)
    if checkpoint:
        log.info(
            "%s holds a run at step %d, whose plan stands",
            config.model_dir,
            checkpoint.counters.step,
        )
    with tuned_for(device):
        examined = examine(config, device.threads, checkpoint)
        log.info("%s", "\n".join(overview(examined.survey)))
        if checkpoint:
            log.info("%s", plan_as_yaml(checkpoint.run.plan))
        plan = checkpoint.run.plan if checkpoint else new_plan(examined, device)
        new_state(plan, config, device)
        prepare(examined, plan, device.threads)
    log.info("# No problem found. The prepared cases are in %s", examined.cache.folder)
    return plan_as_yaml(plan)
