"""Merging named masks, from a file each or from segments, into one label map."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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
        for other, planes in _paint(labels.array, mask.inside, value, ranks).items():
            disputes.append((other, value, np.concatenate(planes), mask.file))
    if labels is None:
        raise UserError("has no label map")
    for one, other, places, file in disputes:  # A class of higher priority may have settled it.
        if voxels := np.count_nonzero(labels.array.reshape(-1)[places] == one):
            shared = plural(int(voxels), "voxel")
            problems.append(
                UserError(
                    f"{names[one]} and {names[other]} overlap in {shared}  {file}",
                    remedy="say which wins with data.priority, such as [tumour, liver]. Segments "
                    "that data.classes does not list are left out.",
                )
            )
    if problems:
        raise MultiError(problems)
    return labels


def _paint(
    labels: NDArray[Any], inside: NDArray[np.bool_], value: int, ranks: Mapping[int, int]
) -> dict[int, list[NDArray[np.intp]]]:
    """Plane by plane, to spare memory. Returns the flat places that equal ranks keep, by value."""
    disputed = defaultdict(list)
    for z in np.flatnonzero(inside.any(axis=(1, 2))):
        plane, own = labels[z], inside[z]
        before = plane[own]
        # Values come in long runs, whose starts are far fewer to sort.
        for other in np.unique(before[np.append(True, before[1:] != before[:-1])]).tolist():
            if ranks[value] < ranks[other]:
                plane[own & (plane == other)] = value
            elif ranks[value] == ranks[other] and value != other:
                disputed[other].append(np.flatnonzero(own & (plane == other)) + z * plane.size)
    return disputed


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
