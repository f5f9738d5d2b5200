"""Labels that are known by name: a mask file for each structure, or a file's segments."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from segnet.cases.case import Case
from segnet.cases.classes import Classes, folded
from segnet.cases.problems import Problems, Several
from segnet.config.schema import Data
from segnet.errors import UserError, counted, did_you_mean, listed
from segnet.volumes.geometry import Geometry
from segnet.volumes.reading import read_segment_names
from segnet.volumes.segments import as_values
from segnet.volumes.volume import LabelMap, label_type

log = logging.getLogger(__name__)

_IGNORE = "ignore"


@dataclass(frozen=True, eq=False)
class Mask:
    name: str
    file: Path
    inside: NDArray[np.bool_]
    geometry: Geometry


def structure_names(cases: Sequence[Case]) -> dict[str, list[str] | None]:
    """By case; None if its labels have only values. The survey tells of unreadable files."""

    def names(case: Case) -> tuple[str, list[str] | None]:
        own = read_segment_names(case.label) if case.label else [*case.structures]
        return case.name, None if case.label and own and as_values(own) else own

    return dict(Problems(len(cases)).attempt([c for c in cases if c.label_files], names, threads=1))


def with_named_classes(data: Data, cases: Sequence[Case]) -> Data:
    """Unless classes are declared, each name is one. They get 1, 2, ... in alphabetical order."""
    found = {} if data.classes else structure_names(cases)
    if all(own is None for own in found.values()):
        return data
    if plain := [case for case, own in found.items() if own is None]:
        named = [case for case in found if case not in plain]
        raise UserError(
            f"the labels of {listed(named, 3)} have names, those of {listed(plain, 3)} only values",
            remedy="say which value each name has, as in data.classes: {liver: 1}.",
        )
    spellings = {folded(alias): name for name, aliases in data.aliases.items() for alias in aliases}
    spellings |= {folded(name): name for name in data.aliases}
    used = Counter(name for own in found.values() for name in own or ())
    names = {spellings.setdefault(folded(name), name) for name, _ in used.most_common()}
    apart = {"background"} | ({_IGNORE} if data.ignore_label is not None else set())
    kept = sorted((name for name in names if folded(name) not in apart), key=folded)
    values = [value for value in range(1, len(kept) + 2) if value != data.ignore_label]
    classes = {name: (value,) for name, value in zip(kept, values, strict=False)}
    return data.model_copy(update={"classes": classes or None})


def warn_of_lacking(cases: Sequence[Case], data: Data) -> None:
    """A structure that was forgotten trains as background. An empty one is taken as meant."""
    values, names = _values_by_name(data), structure_names(cases).items()
    drawn = {case: {values.get(folded(n)) for n in own} for case, own in names if own is not None}
    for name, (value, *_) in list(Classes.declared(data).values.items())[1:]:
        lacking = [case for case, own in drawn.items() if value not in own]
        if 0 < len(lacking) <= len(drawn) / 2:
            log.warning(
                "in %s there is a structure '%s'; in these it is lacking, and counts as absent: %s",
                *(counted(len(drawn) - len(lacking), "case"), name, listed(lacking, 50)),
            )


def painted(masks: Iterable[Mask], data: Data) -> LabelMap:
    """Only one mask at a time is in memory, however many there are."""
    classes, values = Classes.declared(data), _values_by_name(data)
    names = {own[0]: name for name, own in classes.values.items()}
    by_value = {str(value): own[0] for own in classes.values.values() for value in own}
    background = next(iter(names))
    # Lower ranks win. Classes with no priority share one, and what is ignored yields to all.
    ranks = dict.fromkeys(names, len(data.priority))
    ranks |= {
        classes.values[classes.named(n, "data.priority")][0]: r for r, n in enumerate(data.priority)
    }
    ranks |= {background: len(data.priority) + 2}
    ranks |= {} if classes.ignored is None else {classes.ignored: len(data.priority) + 1}
    labels: LabelMap | None = None
    problems, disputes = [], []
    for mask in masks:
        if labels is None:
            kind = label_type(min(ranks), max(ranks))
            labels = LabelMap(np.full(mask.geometry.shape, background, kind), mask.geometry)
        if (value := values.get(folded(mask.name), by_value.get(mask.name))) is None:
            problems.append(_unknown(mask, classes))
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
            shared = counted(int(voxels), "voxel")
            problems.append(
                UserError(
                    f"{names[one]} and {names[other]} overlap in {shared}  {file}",
                    remedy="say which wins with data.priority, such as [tumour, liver].",
                )
            )
    if problems:
        raise Several(problems)
    return labels


def _values_by_name(data: Data) -> Mapping[str, int]:
    classes = Classes.declared(data)
    values = {folded(name): own[0] for name, own in classes.values.items()}
    values.setdefault("background", next(iter(values.values())))
    values |= {} if classes.ignored is None else {_IGNORE: classes.ignored}
    for name, aliases in data.aliases.items():
        if folded(name) in values:
            values |= {folded(alias): values[folded(name)] for alias in aliases}
    return values


def _unknown(mask: Mask, classes: Classes) -> UserError:
    if not classes.foreground_names:
        return UserError(
            f"the structure '{mask.name}' has a name, and the label maps only values  {mask.file}",
            remedy="say which value each name has, as in data.classes: {liver: 1}.",
        )
    hint = did_you_mean(mask.name.lower(), classes.values)
    return UserError(
        f"the structure '{mask.name}' matches no class.{hint}  {mask.file}",
        remedy=f"the classes are {listed(classes.foreground_names)}. Add a name to data.classes, "
        "or to data.aliases under its class; under background, it is left out.",
    )
