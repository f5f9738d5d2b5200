"""Whether a run may go on from its checkpoint, and setting it aside if the user wants a new one."""

import logging
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import count
from pathlib import Path

from pydantic import JsonValue

from segnet.config.checking import dotted_settings
from segnet.config.plan import Plan
from segnet.config.schema import Config
from segnet.config.values import as_yaml
from segnet.errors import UserError, crossed, listed
from segnet.model.folder import WEIGHTS_FILE
from segnet.model.networks import is_built_in
from segnet.training.checkpoints import (
    Checkpoint,
    checkpoint_at,
    checkpoint_files,
    newest_checkpoint,
)

log = logging.getLogger(__name__)

# Paths may change as well: the cases that they lead to are compared by content.
_FREE = (
    *("model_dir", "device", "threads", "inference.", "niftynet", "network.folder"),
    *("training.time", "training.steps", "training.save_every", "training.keep_checkpoints"),
    *("data.images", "data.labels", "data.test", "data.exclude", "data.unlabelled"),
    *("training.validate_every", "training.validation_batches", "training.from_checkpoint"),
    *("data.weight_maps", "data.sampling_maps"),
    *("cache_dir", "data.cases", "data.series", "data.regions"),
    *("evaluation.", "training.tensorboard", "training.mixed_precision"),
)
_START_KEY = "training.from_checkpoint (in an INI file, starting_iter)"
_REMEDY = (
    "undo the change to go on; or pass --restart, which sets the old run aside and deletes "
    "nothing; or choose a new model_dir."
)


def frozen_settings(config: Config, plan: Plan) -> dict[str, JsonValue]:
    settings = _settings(config) | {made.key: made.value for made in plan.decisions}
    return {key: value for key, value in settings.items() if not key.startswith(_FREE)}


def _settings(config: Config, only_given: bool = False) -> dict[str, JsonValue]:
    settings = dotted_settings(config, only_given)
    if first := config.training.init_from:  # By its name alone, so that folders may move.
        settings["training.init_from"] = first.name
    return settings


def checkpoint_to_resume(config: Config) -> Checkpoint | None:
    folder, step = config.model_dir, config.training.from_checkpoint
    chosen = step and checkpoint_files(folder)
    checkpoint = checkpoint_at(folder, step, _START_KEY) if chosen else newest_checkpoint(folder)
    if checkpoint:
        _check_settings(config, checkpoint.run.settings)
        _check_network_is_named(config, checkpoint.run.plan)
    elif (config.model_dir / WEIGHTS_FILE).exists():
        raise UserError(
            f"{config.model_dir} holds a model, but no checkpoint to go on from",
            remedy="pass --restart, which sets that model aside, or choose a new model_dir.",
        )
    return checkpoint


def check_start(config: Config, checkpoint: Checkpoint | None) -> None:
    if (step := config.training.from_checkpoint) and not checkpoint:
        raise UserError(
            f"training is to go on from step {step}, but has no checkpoint to go on from",
            remedy=f"correct model_dir, or start anew without {_START_KEY}.",
        )


def _check_settings(config: Config, frozen: Mapping[str, JsonValue]) -> None:
    """Only the keys that the user gives are compared."""
    changes = [
        f"{key} was {_shown(frozen[key])}, and is now {_shown(value)}"
        for key, value in _settings(config, only_given=True).items()
        if key in frozen and value not in (frozen[key], "auto")
    ]
    if changes:
        headline = f"the settings no longer fit the run in {config.model_dir}"
        raise UserError(headline, details=changes, remedy=_REMEDY)


def _check_network_is_named(config: Config, plan: Plan) -> None:
    """A checkpoint alone must not decide which code runs."""
    name = plan.model.network.name
    if not is_built_in(name) and config.network.name != name:
        raise UserError(
            f"the run in {config.model_dir} uses the class {name}, and segnet imports no code "
            "unless you name it",
            remedy=f"if you trust that code, set network.name: {name}; or pass --restart, or "
            "choose a new model_dir.",
        )


def check_ranks_agree(views: Sequence[object], model_dir: Path) -> None:
    """`views` is the run as each rank finds it."""
    if others := [rank for rank, view in enumerate(views) if view != views[0]]:
        raise UserError(
            f"rank {listed(others)} finds other cases, settings or checkpoints than rank 0",
            remedy=f"give all machines the same config and scans, and put {model_dir} on a disk "
            "that they share.",
        )


def warn_if_outgrown(frozen: Plan, fresh: Plan) -> None:
    """`fresh` is what a new run with the raised budget would get."""
    if math.prod(fresh.windows.voxels) > math.prod(frozen.windows.voxels):
        log.warning(
            "a fresh run of this budget would get a better plan: %s, where this run keeps %s. To "
            "get it, pass --restart or choose a new model_dir.",
            *(_sizes(fresh), _sizes(frozen)),
        )


def _sizes(plan: Plan) -> str:
    spacing = plan.model.preparation.spacing_mm
    return f"windows of {crossed(plan.windows.voxels)} voxels" + (
        f" at {crossed(spacing)} mm" if spacing else ""
    )


def _shown(value: JsonValue) -> str:
    return "not set" if value is None else as_yaml(value)


def check_cases(now: Collection[str], before: Collection[str], changed: Iterable[str] = ()) -> None:
    differences = {
        "new": sorted(set(now) - set(before)),
        "gone": sorted(set(before) - set(now)),
        "changed": list(changed),
    }
    if details := [f"{kind}: {listed(names)}" for kind, names in differences.items() if names]:
        headline = "the cases are not those that this run started with"
        raise UserError(headline, details=details, remedy=_REMEDY)


def set_aside(model_dir: Path, parts: Iterable[Path]) -> None:
    """Only the run's own files move, since the folder may hold the user's too."""
    present = [path for path in parts if path.exists()]
    if not present:
        return
    places = (model_dir / "old-runs" / str(number) for number in count(1))
    place = next(place for place in places if not place.exists())
    place.mkdir(parents=True)
    for path in present:
        path.rename(place / path.name)
    log.info("The old run is now in %s", place)
