"""The runs that `train` makes of a config: one or one for each fold, in one process or several."""

import logging
import time
from pathlib import Path

from segnet.config.schema import Config
from segnet.errors import stage
from segnet.pipeline.evaluate import Request, evaluate_project
from segnet.pipeline.infer import infer_project
from segnet.pipeline.loading import open_project
from segnet.pipeline.run_setup import Clock
from segnet.pipeline.train import check_restart, train_run
from segnet.project import Project
from segnet.runtime import ranks
from segnet.runtime.distributed import all_gather, together
from segnet.runtime.launch import launch_ranks

log = logging.getLogger(__name__)


def train(config: Config, restart: bool, started: float, clock: Clock = time.monotonic) -> Path:
    """Returns the model folder. A time budget counts from `started`, a reading of the `clock`."""
    project = open_project(config)
    if project.processes > 1 and not ranks.launched():
        with stage("training", run_started=True):
            launch_ranks(project.processes, "segnet.cli.rank", (config, restart, started))
        return project.run_dir.path
    with together(), project.in_own_terms():
        if project.folds:
            cross_validate(project, restart, started, clock)
        else:
            train_run(project, restart, started, clock)
    return project.run_dir.path


def cross_validate(project: Project, restart: bool, started: float, clock: Clock) -> None:
    """Train each fold with the whole budget, then segment and score every case out of fold."""
    if restart:
        check_restart(project.folds[0].on_its_own())  # A mistake must leave the old runs in place.
        # All at once, so that the command goes on without --restart wherever it was stopped.
        for own in (*project.folds, project):
            with own.run_dir.held():
                if ranks.is_main():
                    own.run_dir.archive_run()
    with stage("cross-validating", run_started=True):
        for number, fold in enumerate(project.folds):
            log.info("Fold %d, of 0 to %d", number, len(project.folds) - 1)
            train_run(fold, False, clock() if number else started, clock)
        if not all_gather(ranks.is_main() and _is_segmented(project))[0]:
            infer_project(project, "validation")
        if ranks.is_main():
            evaluate_project(project, "validation", request=Request(pictures=False))


def _is_segmented(project: Project) -> bool:
    """Whether each validation case has a mask from these models, in whatever format."""
    weights = [fold.run_dir.card().weights_checksum for fold in project.folds]
    store = project.open_store(project.mask_folder("validation"), None, overwrite=False)
    return store.cases_made_by(weights) >= project.held_out().keys()
