"""What a run that starts from another model takes over from that model's plan."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from segnet.config.schema import Normalisation, Padding, Section
from segnet.errors import UserError
from segnet.model.networks import check_trusted
from segnet.planning.choices import Choices, Request
from segnet.stored.plan import ModelPlan, NormalisationPlan
from segnet.text import format_shape

_Section = TypeVar("_Section", bound=Section)
_SAME = "as in the first model"
_FAR = 2  # Spacings that differ by this factor show a network different things.


def inherited(
    choices: Choices, request: Request, pretrained: ModelPlan, fresh: ModelPlan
) -> Request:
    """The request, with the first model's settings wherever the user gave none and they suit.

    `fresh` is what the new data would get on its own.
    """

    def filled(section: _Section, prefix: str, **values: object) -> _Section:
        chosen = {
            key: choices.choose(f"{prefix}.{key}", getattr(section, key), value, _SAME)
            for key, value in values.items()
            if value is not None
        }
        return section.model_copy(update=chosen)

    _check(request, pretrained)
    old, new = pretrained.preprocessing, fresh.preprocessing
    spacing: object = old.spacing_mm or "file"
    if old.spacing_mm and new.spacing_mm and _far(old.spacing_mm, new.spacing_mm):
        spacing = None
        choices.warnings.append(
            f"the first model works at {format_shape(old.spacing_mm)} mm, and this run at "
            f"{format_shape(new.spacing_mm)} mm, so less of what it has learnt will carry over."
        )
    # A fixed range is made for its classes, and any normalisation for its kind of channels.
    ranges = (old.normalisation.fixed or {}).keys()
    suits = pretrained.channels == fresh.channels and not (
        ranges and pretrained.classes != fresh.classes
    )
    suits &= ranges == (new.normalisation.fixed or {}).keys()
    name = choices.choose("network.name", _named(request), pretrained.network.name, _SAME)
    args = pretrained.network.args | request.network.args
    normalisation = _unflattened(old.normalisation, new.normalisation) if suits else None
    return replace(
        request,
        network=request.network.model_copy(update={"name": name, "args": args}),
        data=filled(
            request.data,
            "data",
            spacing_mm=spacing,
            padding=Padding(**old.padding.model_dump()) if old.padding else None,
            normalisation=normalisation,
        ),
        training=filled(request.training, "training", window_voxels=pretrained.window_voxels),
    )


def _unflattened(old: NormalisationPlan, new: NormalisationPlan) -> Normalisation:
    """The first model's scale, but without a cut that the new labels may lie beyond."""
    changes = {
        "compress_above": old.compress_above or new.compress_above or None,
        "clip_percentiles": old.clip_percentiles if new.clip_percentiles else None,
    }
    return Normalisation.model_validate(old.model_dump() | changes)


def _check(request: Request, pretrained: ModelPlan) -> None:
    check_trusted(pretrained, request.network.name)
    for key, own, theirs in (
        ("network.name", _named(request) or pretrained.network.name, pretrained.network.name),
        ("data.orientation", request.data.orientation, pretrained.preprocessing.orientation),
    ):
        if own != theirs:
            raise UserError(
                f"{key} is {own}, but {theirs} in the model of training.init_from",
                remedy=f"set {key}: {theirs}, or take out training.init_from.",
            )


def _named(request: Request) -> str | None:
    return None if request.network.name == "auto" else request.network.name


def _far(one: tuple[float, ...], other: tuple[float, ...]) -> bool:
    return bool(np.abs(np.log(np.divide(one, other))).max() > np.log(_FAR))
