"""The runs that `train` makes of a config: one or one for each fold, in one process or several."""

import logging
import time
from pathlib import Path

from segnet.config.schema import Config
from segnet.errors import UserError, stage
from segnet.pipeline.evaluate import Request, evaluate_project
from segnet.pipeline.infer import infer_project
from segnet.pipeline.loading import open_project
from segnet.pipeline.run_setup import Clock
from segnet.pipeline.train import check_restart, train_run
from segnet.project import Project
from segnet.runtime import ranks
from segnet.runtime.distributed import all_gather, together
from segnet.runtime.launch import launch_ranks
from segnet.text import join_some

log = logging.getLogger(__name__)


def train(
    config: Config,
    restart: bool,
    started: float,
    clock: Clock = time.monotonic,
    add_cases: bool = False,
) -> Path:
    """Returns the model folder. A time budget counts from `started`, a reading of the `clock`."""
    project = open_project(config)
    if add_cases and (project.folds or project.fold_count):
        raise UserError(
            "new cases move others between the folds, whose models have trained on them",
            remedy="pass --restart in place of --add-cases.",
        )
    if project.processes > 1 and not ranks.launched():
        with stage("training", run_started=True):
            launch_ranks(
                project.processes, "segnet.cli.rank", (config, restart, add_cases, started)
            )
        return project.run_dir.path
    with together(), project.in_own_terms():
        if project.folds:
            cross_validate(project, restart, started, clock)
        else:
            train_run(project, restart, started, clock, add_cases)
    return project.run_dir.path


def cross_validate(project: Project, restart: bool, started: float, clock: Clock) -> None:
    """Train the folds alike, then segment and score every case out of fold."""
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
        _warn_if_unlike(project)
        if not all_gather(ranks.is_main() and _is_segmented(project))[0]:
            infer_project(project, "validation")
        if ranks.is_main():
            evaluate_project(project, "validation", request=Request(pictures=False))


def _warn_if_unlike(project: Project) -> None:
    """As those of segnet 0.1 are, and those that were given settings of their own."""
    cards = [fold.run_dir.card() for fold in project.folds] if ranks.is_main() else []
    compared: dict[str, list[object]] = {
        "preprocessing": [card.model.preprocessing for card in cards],
        "network": [card.model.network for card in cards],
        "patch": [card.model.window_voxels for card in cards],
        "steps": [card.steps for card in cards],
    }
    if apart := [name for name, each in compared.items() if any(own != each[0] for own in each)]:
        log.warning(
            "the folds differ in their %s, so they are not one experiment. --restart trains them "
            "alike.",
            join_some(apart),
        )


def _is_segmented(project: Project) -> bool:
    """Whether each validation case has a mask from these models, in whatever format."""
    weights = [fold.run_dir.card().weights_checksum for fold in project.folds]
    store = project.open_store(project.mask_folder("validation"), None, overwrite=False)
    return store.cases_made_by(weights) >= project.held_out().keys()
