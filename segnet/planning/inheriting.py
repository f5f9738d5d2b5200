"""What a run that starts from another model takes over from that model's plan."""

from typing import TypeVar

import numpy as np

from segnet.config.plan import ModelPlan
from segnet.config.schema import Config, Section
from segnet.errors import UserError, crossed
from segnet.model.folder import check_trusted
from segnet.planning.choices import Choices

_Section = TypeVar("_Section", bound=Section)
_SAME = "as in the first model"
_FAR = 2  # Spacings that differ by this factor show a network different things.


def inherited(choices: Choices, config: Config, first: ModelPlan, fresh: ModelPlan) -> Config:
    """The config, with the first model's settings wherever the user gave none and they suit.

    `fresh` is what the new data would get on its own.
    """

    def filled(section: _Section, prefix: str, **values: object) -> _Section:
        chosen = {
            key: choices.choose(f"{prefix}.{key}", getattr(section, key), value, _SAME)
            for key, value in values.items()
            if value is not None
        }
        return section.model_copy(update=chosen)

    _check(config, first)
    old, new = first.preparation, fresh.preparation
    spacing: object = old.spacing_mm or "file"
    if old.spacing_mm and new.spacing_mm and _far(old.spacing_mm, new.spacing_mm):
        spacing = None
        choices.warnings.append(
            f"the first model works at {crossed(old.spacing_mm)} mm, and this run at "
            f"{crossed(new.spacing_mm)} mm, so less of what it has learnt will carry over."
        )
    # A CT range is made for its classes, and any normalisation for its kind of channels.
    ranges = (old.normalisation.fixed or {}).keys()
    suits = first.channels == fresh.channels and not (ranges and first.classes != fresh.classes)
    suits &= ranges == (new.normalisation.fixed or {}).keys()
    name = choices.choose("network.name", _named(config), first.network.name, _SAME)
    args = first.network.args | config.network.args
    normalisation = old.normalisation if suits else None
    parts = {
        "network": config.network.model_copy(update={"name": name, "args": args}),
        "data": filled(
            config.data,
            "data",
            spacing_mm=spacing,
            padding=old.padding,
            normalisation=normalisation,
        ),
        "training": filled(config.training, "training", window_voxels=first.window_voxels),
    }
    return config.model_copy(update=parts)


def _check(config: Config, first: ModelPlan) -> None:
    check_trusted(first, config.network.name)
    for key, own, theirs in (
        ("network.name", _named(config) or first.network.name, first.network.name),
        ("data.orientation", config.data.orientation, first.preparation.orientation),
    ):
        if own != theirs:
            raise UserError(
                f"{key} is {own}, but {theirs} in the model of training.init_from",
                remedy=f"set {key}: {theirs}, or take out training.init_from.",
            )


def _named(config: Config) -> str | None:
    return None if config.network.name == "auto" else config.network.name


def _far(one: tuple[float, ...], other: tuple[float, ...]) -> bool:
    return bool(np.abs(np.log(np.divide(one, other))).max() > np.log(_FAR))
