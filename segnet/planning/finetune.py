"""What a run that starts from another model takes over from that model's plan."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from segnet.config.schema import Normalisation, Padding, Section
from segnet.config.values import Spacing
from segnet.errors import UserError
from segnet.model.networks import check_trusted, fitted_patch, side_multiple, stride_product
from segnet.planning.choices import Choices, Request
from segnet.planning.fingerprint import Fingerprint
from segnet.stored.plan import ModelPlan, NormalisationPlan
from segnet.text import format_shape
from segnet.volumes.geometry import Triple

_Section = TypeVar("_Section", bound=Section)
_SAME = "as in the first model"
_FAR = 2  # Spacings that differ by this factor show a network different things.
_FINER = 1.3  # By this much, an outline gains more than the change of scale costs.
_TOO_SHORT = 1.5  # A side that the new scans need so much longer cuts off their structures.


def inherited(
    choices: Choices, request: Request, pretrained: ModelPlan, fresh: ModelPlan, data: Fingerprint
) -> Request:
    """The request, with the first model's settings wherever the user gave none and they suit.

    `fresh` is what the new data would get on its own.
    """

    reasons: dict[str, str] = {}

    def filled(section: _Section, prefix: str, **values: object) -> _Section:
        chosen = {
            key: choices.choose(
                f"{prefix}.{key}", getattr(section, key), value, reasons.get(key, _SAME)
            )
            for key, value in values.items()
            if value is not None
        }
        return section.model_copy(update=chosen)

    _check(request, pretrained)
    old, new = pretrained.preprocessing, fresh.preprocessing
    spacing: Spacing = old.spacing_mm or "file"
    if old.spacing_mm and new.spacing_mm and _far(old.spacing_mm, new.spacing_mm):
        spacing, reasons["spacing_mm"] = new.spacing_mm, "the first model's does not suit the scans"
        choices.warnings.append(
            f"the first model works at {format_shape(old.spacing_mm)} mm, and this run at "
            f"{format_shape(new.spacing_mm)} mm, so less of what it has learnt will carry over."
        )
    elif old.spacing_mm and new.spacing_mm and min(old.spacing_mm) > _FINER * min(new.spacing_mm):
        spacing, reasons["spacing_mm"] = new.spacing_mm, "these labels need finer voxels"
    # A fixed range is made for its classes, and any normalisation for its kind of channels.
    ranges = (old.normalisation.fixed or {}).keys()
    suits = pretrained.channels == fresh.channels and not (
        ranges and pretrained.classes != fresh.classes
    )
    suits &= ranges == (new.normalisation.fixed or {}).keys()
    name = choices.choose("network.name", _named(request), pretrained.network.name, _SAME)
    args = pretrained.network.args | request.network.args
    normalisation = _unflattened(old.normalisation, new.normalisation) if suits else None
    patch = _fitting_patch(pretrained, fresh, data, request.data.spacing_mm or spacing, args)
    if patch != pretrained.window_voxels:
        reasons["window_voxels"] = "the first model's patch does not suit the scans"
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
        training=filled(request.training, "training", window_voxels=patch),
    )


def _fitting_patch(
    pretrained: ModelPlan,
    fresh: ModelPlan,
    data: Fingerprint,
    spacing: Spacing,
    args: Mapping[str, Any],
) -> Triple:
    """The first model's, unless at this spacing it is far too short, or mostly padding.

    Otherwise it spans what a fresh plan's would, at no more cost than the larger of the two.
    """
    old, network = np.array(pretrained.window_voxels), pretrained.network
    if pretrained.preprocessing.size_voxels or fresh.preprocessing.size_voxels:
        return pretrained.window_voxels
    spacing_mm = np.array(data.spacing_mm if isinstance(spacing, str) else spacing)
    field_mm = np.multiply(fresh.window_voxels, fresh.preprocessing.spacing_mm or data.spacing_mm)
    # One slice of a fresh 2D plan would leave a 3D network nothing to work with.
    field_mm = np.where(np.equal(fresh.window_voxels, 1), data.foreground_mm, field_mm)
    is_free = old > 1  # A 2D network stays one.
    wanted = np.where(is_free, np.maximum(field_mm / spacing_mm, 2), 1)
    room = max(old.prod(), math.prod(fresh.window_voxels)) / wanted.prod()
    wanted[is_free] *= min(room, 1) ** (1 / max(is_free.sum(), 1))
    scans = np.divide(data.largest_mm or data.extent_mm, spacing_mm)
    is_padding = old >= _FAR * np.maximum(scans, wanted)
    if not (is_padding | (wanted >= _TOO_SHORT * old)).any():
        return pretrained.window_voxels
    # To the nearest size that the first model's strides allow.
    unit = np.maximum(stride_product(network.levels), side_multiple(network.name, args) or 1)
    sides = np.where(is_free, np.maximum(np.rint(wanted / unit), 1) * unit, 1).astype(int)
    return fitted_patch(network.name, args, sides.tolist(), network.levels)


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
