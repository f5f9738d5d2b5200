"""The verb `check`."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from segnet.api.loading import PathLike, as_config, config_for_model
from segnet.api.reports import notes_before_training
from segnet.api.run_setup import examine, new_plan, new_state, prepare
from segnet.api.runs import Runs, model_folders
from segnet.cases.overview import overview
from segnet.config.schema import Config
from segnet.devices import Device, tuned_for
from segnet.errors import UserError, counted, stage
from segnet.files import make_folder
from segnet.model.folder import load_model
from segnet.niftynet.project import choose_cards
from segnet.planning.wording import model_in_words, plan_as_yaml
from segnet.report.page import REPORT_FILE, write_report
from segnet.report.run_notes import NOTES_FILE
from segnet.report.tensorboard import check_tensorboard
from segnet.training import resuming
from segnet.training.probe import for_training
from segnet.training.verdicts import on_working_device
from segnet.transforms.windows import Windows

log = logging.getLogger(__name__)


def check(
    config: Config | PathLike | None = None,
    *,
    model: PathLike | None = None,
    report: bool | PathLike = False,
    overrides: Sequence[str] = (),
) -> str:
    """Do all that `train` does before its first step, and return the plan as YAML.

    Only the cache is written, and on request a report: True puts it into the model folder. For a
    `model`, return what it takes and gives.
    """
    if config is not None and model is None:
        loaded = Runs.of(as_config(config, overrides)).each[0]
        choose_cards(loaded)
        with stage("checking"):
            return on_working_device(
                loaded.device,
                loaded.threads,
                partial(_check_config, loaded, _report_path(report, loaded)),
            )
    if config is not None or model is None or report:
        raise UserError(
            "check takes either a config or a model",
            remedy="run net_segment check -c CONFIG, or net_segment check --model DIR.",
        )
    folders = model_folders(config_for_model(model, overrides).model_dir)
    if len(folders) > 1:
        log.info("An ensemble of %d folds. This is the first:", len(folders))
    card, _ = load_model(folders[0])
    scans = counted(len(card.training_checksums), "scan")
    text = "\n".join(
        [*model_in_words(card.model), f"Trained: {counted(card.steps, 'step')} on {scans}"]
    )
    log.info("%s", text)
    return text


def _report_path(report: bool | PathLike, config: Config) -> Path | None:
    if isinstance(report, bool):
        trained = (config.model_dir / NOTES_FILE).exists()  # Its report tells more.
        return config.model_dir / ("check.html" if trained else REPORT_FILE) if report else None
    if Path(report).suffix.lower() != ".html":
        raise UserError(f"the report cannot be {report}", remedy="give a name that ends in .html.")
    return Path(report).expanduser().absolute()


def _check_config(config: Config, report: Path | None, device: Device) -> str:
    if config.training.tensorboard:
        check_tensorboard()
    device = for_training(device, config)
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
        log.info("%s", overview(examined.survey))
        if checkpoint:
            log.info("%s", plan_as_yaml(checkpoint.run.plan))
        plan = checkpoint.run.plan if checkpoint else new_plan(examined, device)
        new_state(plan, examined, device)
        cases, _ = prepare(examined, plan, device.threads)
        if report:
            trained = [case for case in cases if case.name in examined.split.training]
            windows = Windows(trained, plan.windows, plan.augmentation, plan.seed, device)
            notes = notes_before_training(examined.survey, examined.split, plan, windows)
            make_folder(report.parent)
            write_report(report, f"'{config.model_dir.name}', before training", [notes])
            log.info("# The report is %s", report)
    log.info("# No problem found. The prepared cases are in %s", examined.cache.folder)
    return plan_as_yaml(plan)
