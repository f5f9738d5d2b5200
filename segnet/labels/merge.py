"""Merging named masks, from a file each or from segments, into one label map."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from segnet.errors import UserError
from segnet.labels.scheme import LabelScheme
from segnet.runtime.parallel import MultiError
from segnet.text import did_you_mean, join_some
from segnet.volumes.geometry import Geometry
from segnet.volumes.overlaps import Painter, Values
from segnet.volumes.volume import LabelMap, label_type


@dataclass(frozen=True, eq=False)
class NamedMask:
    name: str
    file: Path
    inside: NDArray[np.bool_]
    geometry: Geometry


def merge_masks(masks: Iterable[NamedMask], scheme: LabelScheme) -> LabelMap:
    """Classes that overlap keep their voxels, unless the scheme gives one of them priority."""
    # Lower ranks win. Classes with no priority share one.
    ranks = {own[0]: len(scheme.priority) for own in scheme.values.values()}
    ranks |= {
        scheme.values[scheme.named(n, "data.priority")][0]: r for r, n in enumerate(scheme.priority)
    }
    values = [*ranks, *([] if scheme.ignored is None else [scheme.ignored])]
    background, painter, problems = values[0], None, []

    def added(value: int, before: Values) -> Values:
        """What is ignored stays beside a class: it may hide another that overlaps this one."""
        held = {*before, value} - {background}
        best = min((ranks[own] for own in held if own in ranks), default=0)
        return tuple(sorted(own for own in held if ranks.get(own, best) == best))

    for mask in masks:
        if painter is None:
            empty = np.full(mask.geometry.shape, background, label_type(min(values), max(values)))
            merged = [value for own in scheme.values.values() for value in own]
            painter = Painter(LabelMap(empty, mask.geometry), values, merged)
        if (value := scheme.value_of_structure(mask.name)) is None:
            problems.append(_unknown(mask, scheme))
        elif value != background:
            painter.paint(mask.inside, partial(added, value))
    if painter is None:
        raise UserError("has no label map")
    if problems:
        raise MultiError(problems)
    return painter.finished()


def _unknown(mask: NamedMask, scheme: LabelScheme) -> UserError:
    if scheme.is_open:
        return UserError(
            f"the structure '{mask.name}' has a name, and the label maps only values  {mask.file}",
            remedy="say which value each name has, as in data.classes: {liver: 1}.",
        )
    hint = did_you_mean(mask.name.lower(), scheme.values)
    return UserError(
        f"the structure '{mask.name}' matches no class.{hint}  {mask.file}",
        remedy=f"the classes are {join_some(scheme.foreground_names)}. Add a name to "
        "data.classes, or to data.aliases under its class; under background, it is left out.",
    )
