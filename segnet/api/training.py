"""The verb `train`."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path

from segnet import ranks
from segnet.api.evaluation import evaluate_config
from segnet.api.inference import infer_config
from segnet.api.launch import train_in_ranks
from segnet.api.loading import PathLike, as_config
from segnet.api.one_run import holding, set_aside, train_run
from segnet.api.run_setup import examine
from segnet.api.runs import Runs, note_folds
from segnet.config.schema import Config
from segnet.config.values import composed
from segnet.devices import usable_threads
from segnet.errors import stage
from segnet.exchange import gathered, together
from segnet.inference.outputs import PREDICTIONS
from segnet.model.folder import CARD_FILE
from segnet.niftynet.project import Project, choose_cards
from segnet.report.tensorboard import check_tensorboard
from segnet.volumes.formats import is_scan, stem

log = logging.getLogger(__name__)


def train(
    config: Config | PathLike,
    *,
    restart: bool = False,
    overrides: Sequence[str] = (),
    started: float | None = None,
) -> Path:
    """Start or resume a run, or each fold of a cross-validation, and return the model folder.

    `restart` sets an old run aside. A time budget counts from `started`, a reading of
    `time.monotonic()`, or else from this call.
    """
    started = time.monotonic() if started is None else started
    config = as_config(config, overrides)
    choose_cards(config)
    project = Project.of(config)
    if project and project.ranks > 1 and not ranks.launched():
        with stage("training", run_started=True):
            train_in_ranks(config, project.ranks, restart, started)
        return config.model_dir
    if config.training.tensorboard:
        check_tensorboard()
    runs = Runs.of(config)
    with together():
        if runs.pooled:
            _cross_validate(runs, restart, started)
        else:
            train_run(runs.home, restart, started)
            note_folds(config)
    return runs.home.model_dir


def _cross_validate(runs: Runs, restart: bool, started: float) -> None:
    if restart:
        # All at once, so that the command goes on without --restart wherever it was stopped.
        examine(runs.each[0], runs.home.threads or usable_threads(), None)
        for run in (*runs.each, runs.home):
            with holding(run.model_dir):
                if ranks.is_first():
                    set_aside(run.model_dir)
    with stage("cross-validating", run_started=True):
        for number, run in enumerate(runs.each):
            log.info("Fold %d, of 0 to %d", number, len(runs.each) - 1)
            train_run(run, False, time.monotonic() if number else started, run_started=True)
            note_folds(runs.home)
        if not gathered(ranks.is_first() and _segmented(runs))[0]:
            infer_config(runs.home, "validation")
        if ranks.is_first():
            evaluate_config(runs.home, "validation")


def _segmented(runs: Runs) -> bool:
    """Whether each validation case has a mask that is newer than all folds' models."""
    trained = max((run.model_dir / CARD_FILE).stat().st_mtime for run in runs.each)
    masks = filter(is_scan, (runs.home.model_dir / PREDICTIONS / "validation").glob("*"))
    fresh = {composed(stem(mask)) for mask in masks if mask.stat().st_mtime > trained}
    return fresh >= runs.held_out().keys()
