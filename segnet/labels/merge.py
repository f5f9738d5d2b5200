"""Merging named masks, from a file each or from segments, into one label map."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from segnet.errors import UserError
from segnet.labels.scheme import LabelScheme
from segnet.runtime.parallel import MultiError
from segnet.text import did_you_mean, join_some, plural
from segnet.volumes.geometry import Geometry
from segnet.volumes.volume import LabelMap, label_type


@dataclass(frozen=True, eq=False)
class NamedMask:
    name: str
    file: Path
    inside: NDArray[np.bool_]
    geometry: Geometry


def merge_masks(masks: Iterable[NamedMask], scheme: LabelScheme) -> LabelMap:
    """Only one mask at a time is in memory, however many there are."""
    names = {own[0]: name for name, own in scheme.values.items()}
    background = next(iter(names))
    # Lower ranks win. Classes with no priority share one, and what is ignored yields to all.
    ranks = dict.fromkeys(names, len(scheme.priority))
    ranks |= {
        scheme.values[scheme.named(n, "data.priority")][0]: r for r, n in enumerate(scheme.priority)
    }
    ranks |= {background: len(scheme.priority) + 2}
    ranks |= {} if scheme.ignored is None else {scheme.ignored: len(scheme.priority) + 1}
    labels: LabelMap | None = None
    problems, disputes = [], []
    for mask in masks:
        if labels is None:
            kind = label_type(min(ranks), max(ranks))
            labels = LabelMap(np.full(mask.geometry.shape, background, kind), mask.geometry)
        if (value := scheme.value_of_structure(mask.name)) is None:
            problems.append(_unknown(mask, scheme))
            continue
        places = np.flatnonzero(mask.inside)
        before = labels.array.reshape(-1)[places]
        for other in np.unique(before).tolist():
            if ranks[value] < ranks[other]:
                labels.array.reshape(-1)[places[before == other]] = value
            elif ranks[value] == ranks[other] and value != other:
                disputes.append((other, value, places[before == other], mask.file))
    if labels is None:
        raise UserError("has no label map")
    for one, other, places, file in disputes:  # A class of higher priority may have settled it.
        if voxels := np.count_nonzero(labels.array.reshape(-1)[places] == one):
            shared = plural(int(voxels), "voxel")
            problems.append(
                UserError(
                    f"{names[one]} and {names[other]} overlap in {shared}  {file}",
                    remedy="say which wins with data.priority, such as [tumour, liver].",
                )
            )
    if problems:
        raise MultiError(problems)
    return labels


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
