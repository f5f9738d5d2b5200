"""What label values mean. Files hold values; the network and the loss see indices."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from segnet.errors import UserError, counted, listed
from segnet.volumes.volume import LabelMap, label_type

log = logging.getLogger(__name__)

Counts = Mapping[int, int]  # Voxels by value.
_MOST_FOUND = 200  # Above whole-body atlases, and under the levels of an 8-bit image.
_FEW_VOXELS = 10
_MEANING = (
    "The number of classes counts the kinds of region that are drawn in the label maps, "
    "background included: one organ and its background make 2. It has nothing to do with the "
    "brightness of the scans, their size or their number."
)


@dataclass(frozen=True)
class Classes:
    values: Mapping[str, tuple[int, ...]]  # By name, in the order of indices; background first.

    def __len__(self) -> int:
        return len(self.values)

    @property
    def foreground_names(self) -> list[str]:
        return list(self.values)[1:]

    def __str__(self) -> str:
        parts = (
            name if (name,) == tuple(map(str, values)) else f"{name} ({listed(values)})"
            for name, values in self.values.items()
        )
        return listed(parts)

    def to_indices(self, labels: LabelMap) -> LabelMap:
        index = {value: n for n, values in enumerate(self.values.values()) for value in values}
        known = np.array(sorted(index))
        places = np.searchsorted(known, labels.array).clip(max=len(known) - 1)
        if (stray := known[places] != labels.array).any():
            raise UserError(f"value {labels.array[stray][0]} is in none of the classes, {self}")
        table = np.array([index[value] for value in known], dtype=label_type(0, len(self)))
        return LabelMap(table[places], labels.geometry)

    def to_values(self, indices: LabelMap) -> LabelMap:
        firsts = [values[0] for values in self.values.values()]
        table = np.array(firsts, dtype=label_type(min(firsts), max(firsts)))
        return LabelMap(table[indices.array], indices.geometry)


def count_values(labels: LabelMap) -> dict[int, int]:
    drawn = labels.array[labels.array != 0]  # Mostly a small part, so this is quick to sort.
    values, voxels = np.unique(drawn, return_counts=True)
    counts = {0: labels.array.size - drawn.size} if drawn.size < labels.array.size else {}
    return counts | dict(zip(values.tolist(), voxels.tolist(), strict=True))


def settle_classes(
    counts: Mapping[str, Counts],
    files: Mapping[str, object],
    declared: Mapping[str, Sequence[int]] | None,
    number: int | None,
) -> Classes:
    """Check every case's values against the declared classes, or else take those that are found."""
    cases_with = Counter(value for found in counts.values() for value in found)
    if len(cases_with) < 2:
        raise UserError(
            f"the label maps hold only the value {listed(cases_with)}: there is nothing to learn",
            remedy="check that data.labels points at the drawn label maps.",
        )
    classes = _from_config(declared) if declared else _from_data(counts, cases_with, number)
    known = {value for values in classes.values.values() for value in values}
    if strays := sorted(set(cases_with) - known):
        raise _refusal(counts, files, strays, classes, bool(declared) and number is None)
    if number is not None and number != len(classes):
        source = "data.classes gives" if declared else "the label maps hold"
        raise UserError(
            f"num_classes is {number}, but {source} {counted(len(classes), 'class')}: {classes}",
            details=[_MEANING],
            remedy=f"set num_classes to {len(classes)}.",
        )
    if unused := [
        name for name, values in classes.values.items() if not cases_with.keys() & values
    ]:
        log.warning(
            "%d of the %d classes are in no label map: %s. %s",
            *(len(unused), len(classes), listed(unused), _MEANING),
        )
    if not declared:
        _warn_of_odd_values(counts, cases_with, classes.values["background"][0])
    return classes


def _from_config(declared: Mapping[str, Sequence[int]]) -> Classes:
    ordered = sorted(declared.items(), key=lambda c: (0 not in c[1], c[0].lower() != "background"))
    if 0 not in ordered[0][1] and ordered[0][0].lower() != "background":
        ordered.insert(0, ("background", (0,)))
    return Classes({name: tuple(values) for name, values in ordered})


def _from_data(counts: Mapping[str, Counts], cases_with: Counts, number: int | None) -> Classes:
    if len(cases_with) > _MOST_FOUND and number is None:
        name = max(counts, key=lambda name: len(counts[name]))
        raise UserError(
            f"the label maps hold {len(cases_with):,} different values ({name} alone has "
            f"{len(counts[name]):,}): they look like images, or were interpolated",
            details=[_MEANING],
            remedy="check data.labels; if each value is a class, set data.num_classes.",
        )
    background = 0 if 0 in cases_with else min(cases_with)
    if background:
        log.info("No label map holds a 0, so the lowest value, %d, is the background", background)
    voxels: Counter[int] = sum(map(Counter, counts.values()), Counter())
    # With too many values, the rarest are the likeliest mistakes.
    usual = sorted(set(voxels) - {background}, key=lambda v: (-cases_with[v], -voxels[v]))
    kept = sorted(usual[: number - 1] if number else usual)
    return Classes({"background": (background,)} | {str(value): (value,) for value in kept})


def _refusal(
    counts: Mapping[str, Counts],
    files: Mapping[str, object],
    strays: Sequence[int],
    classes: Classes,
    by_name: bool,
) -> UserError:
    lines = []
    for name, found in counts.items():
        if own := [f"{v} ({counted(found[v], 'voxel')})" for v in strays if v in found]:
            lines.append(f"{name}  value {listed(own, 4)} is in none of the classes  {files[name]}")
    total = len(classes) + len(strays)
    remedy = (
        f"add {listed(strays)} to data.classes."
        if by_name
        else "give each value a class: list them in data.classes and leave out num_classes, or, "
        f"in an INI file, set label_normalisation = True and num_classes to the number of "
        f"values in use (at most {total})."
    )
    return UserError(
        f"{len(lines)} of {counted(len(counts), 'case')} cannot be used",
        details=[*lines, f"There are {len(classes)} classes: {classes}.", _MEANING],
        remedy=f"if {listed(strays)} is a slip, correct the label maps. Otherwise {remedy}",
    )


def _warn_of_odd_values(counts: Mapping[str, Counts], cases_with: Counts, background: int) -> None:
    """Slips of the brush, and the -1 and 2 that interpolation leaves, would become classes."""
    odd = []
    for value in sorted(set(cases_with) - {background}):
        name = max(counts, key=lambda name: counts[name].get(value, 0))
        most, lone = counts[name][value], cases_with[value] == 1 and len(counts) > 2
        if lone or value < 0 or most < _FEW_VOXELS:
            odd.append(f"{value} in {name} ({counted(most, 'voxel')})")
    if odd:
        log.warning(
            "rare or negative values are taken as classes of their own: %s. If they are slips, "
            "or due to interpolation, correct the label maps; if not, list them in data.classes.",
            listed(odd),
        )
