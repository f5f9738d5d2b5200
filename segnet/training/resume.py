"""Whether a run may go on from its checkpoint."""

import logging
import math
from collections.abc import Mapping, Sequence

from pydantic import JsonValue

from segnet.config.values import as_yaml
from segnet.errors import UserError
from segnet.model.networks import is_built_in
from segnet.stored.plan import Plan
from segnet.text import format_shape, join_some
from segnet.training.checkpoint import Checkpoint, checkpoint_at, newest_checkpoint
from segnet.training.run_dir import RunDir

log = logging.getLogger(__name__)

# Paths may change as well: the cases that they lead to are compared by content.
_FREE = (
    "model_dir", "device", "threads", "inference.", "niftynet", "network.folder",
    "training.time", "training.steps", "training.save_every", "training.keep_checkpoints",
    "data.images", "data.labels", "data.test", "data.exclude", "data.unlabelled",
    "training.validate_every", "training.validation_batches", "training.from_checkpoint",
    "data.weight_maps", "data.sampling_maps", "data.reviewed",
    "cache_dir", "cache_limit_gb", "data.cases", "data.series", "data.regions",
    "data.allow_unusual", "data.missing_structures", "data.not_drawn", "data.colours", "data.codes",
    "evaluation.", "card.", "training.tensorboard", "training.mixed_precision",
)  # fmt: skip
_REMEDY = (
    "undo the change to go on; or pass --restart, which sets the old run aside and deletes "
    "nothing; or choose a new model_dir, with training.init_from to keep what was learnt."
)
_ADD_CASES = (
    "run net_segment train with --add-cases, to go on from this run's model with the cases as they "
    "are now; or with --restart, to start from nothing. Both set the old run aside."
)


Settings = Mapping[str, JsonValue]  # By dotted key.


def binding_settings(settings: Settings) -> dict[str, JsonValue]:
    """Those that may not change in a run."""
    return {key: value for key, value in settings.items() if not key.startswith(_FREE)}


def frozen_settings(settings: Settings, plan: Plan) -> dict[str, JsonValue]:
    """Those that must stay as they are, as given or as planned."""
    frozen = binding_settings({**settings, **{made.key: made.value for made in plan.decisions}})
    return frozen | ({"data.regions": settings["data.regions"]} if plan.regions else {})


def checkpoint_to_resume(run_dir: RunDir, step: int | None, given: Settings) -> Checkpoint | None:
    """That of the `step`, or else the newest. `given` holds only the keys that the user gave."""
    if step and run_dir.checkpoint_steps():
        checkpoint: Checkpoint | None = checkpoint_at(run_dir, step, "training.from_checkpoint")
    else:
        checkpoint = newest_checkpoint(run_dir)
    if checkpoint:
        targets = "regions" if checkpoint.run.plan.regions else "classes"
        _check_settings(given, {**checkpoint.run.settings, "training.targets": targets}, run_dir)
        _check_network_is_named(given, checkpoint.run.plan, run_dir)
    elif run_dir.weights_file.exists():
        raise UserError(
            f"{run_dir} holds a model, but no checkpoint to go on from",
            remedy="pass --restart, which sets that model aside, or choose a new model_dir.",
        )
    return checkpoint


def check_start(step: int | None, checkpoint: Checkpoint | None) -> None:
    if step and not checkpoint:
        raise UserError(
            f"training is to go on from step {step}, but has no checkpoint to go on from",
            remedy="correct model_dir, or start anew without training.from_checkpoint.",
        )


def _check_settings(given: Settings, frozen: Settings, run_dir: RunDir) -> None:
    changes = [
        f"{key} was {_shown(frozen[key])}, and is now {_shown(value)}"
        for key, value in given.items()
        if key in frozen and value not in (frozen[key], "auto")
    ]
    if changes:
        headline = f"the settings no longer fit the run in {run_dir}"
        raise UserError(headline, details=changes, remedy=_REMEDY)


def _check_network_is_named(given: Settings, plan: Plan, run_dir: RunDir) -> None:
    """A checkpoint alone must not decide which code runs."""
    name = plan.model.network.name
    if not is_built_in(name) and given.get("network.name") != name:
        raise UserError(
            f"the run in {run_dir} uses the class {name}, and segnet imports no code "
            "unless you name it",
            remedy=f"if you trust that code, set network.name: {name}; or pass --restart, or "
            "choose a new model_dir.",
        )


def check_ranks_agree(views: Sequence[object], run_dir: RunDir) -> None:
    """`views` is the run as each rank finds it."""
    if others := [rank for rank, view in enumerate(views) if view != views[0]]:
        raise UserError(
            f"rank {join_some(others)} finds other cases, settings or checkpoints than rank 0",
            remedy=f"give all machines the same config and scans, and put {run_dir} on a disk "
            "that they share.",
        )


def warn_if_outgrown(frozen: Plan, fresh: Plan) -> None:
    """`fresh` is what a new run with the raised budget would get."""
    if math.prod(fresh.patches.voxels) > math.prod(frozen.patches.voxels):
        log.warning(
            "a fresh run of this budget would get a better plan: %s, where this run keeps %s. To "
            "get it, pass --restart or choose a new model_dir.",
            _sizes(fresh),
            _sizes(frozen),
        )


def _sizes(plan: Plan) -> str:
    spacing = plan.model.preprocessing.spacing_mm
    return f"patches of {format_shape(plan.patches.voxels)} voxels" + (
        f" at {format_shape(spacing)} mm" if spacing else ""
    )


def _shown(value: JsonValue) -> str:
    return "not set" if value is None else as_yaml(value)


def changed_cases(now: Mapping[str, str], before: Mapping[str, str]) -> list[str]:
    """Both hold each case's checksum."""
    differences = {
        "new": sorted(set(now) - set(before)),
        "gone": sorted(set(before) - set(now)),
        "changed": [name for name in now if name in before and now[name] != before[name]],
    }
    return [f"{kind}: {join_some(names)}" for kind, names in differences.items() if names]


def check_same_cases(now: Mapping[str, str], before: Mapping[str, str], is_fold: bool) -> None:
    if details := changed_cases(now, before):
        headline = "the cases are not those that this run started with"
        raise UserError(headline, details=details, remedy=_REMEDY if is_fold else _ADD_CASES)
