"""What label values mean. Files hold values; the network and the loss see indices."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from segnet.config.schema import Data
from segnet.errors import UserError, did_you_mean, listed
from segnet.volumes.volume import LabelMap, label_type

Counts = Mapping[int, int]  # Voxels by value.


@dataclass(frozen=True)
class Classes:
    values: Mapping[str, tuple[int, ...]]  # By name, in the order of indices; background first.
    ignored: int | None = None  # A value that is no class. Its index comes after theirs.
    regions: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # Unions of classes.

    @classmethod
    def declared(cls, data: Data) -> "Classes":
        """The background is the class that holds 0, or else the one that is so named."""
        named = sorted(
            (data.classes or {}).items(),
            key=lambda c: (0 not in c[1], folded(c[0]) != "background"),
        )
        if not named or (0 not in named[0][1] and folded(named[0][0]) != "background"):
            named.insert(0, ("background", (0,)))
        return cls(dict(named), data.ignore_label)

    def with_regions(self, regions: Mapping[str, Iterable[str]]) -> "Classes":
        if taken := [name for name in regions if name in self.values]:
            raise UserError(f"data.regions: '{taken[0]}' is a class's name", remedy="rename it.")
        members = {n: tuple(self.named(c, "data.regions") for c in of) for n, of in regions.items()}
        if wide := [name for name, of in members.items() if next(iter(self.values)) in of]:
            raise UserError(
                f"data.regions: '{wide[0]}' holds the background, which is not scored",
                remedy=f"make it of the other classes: {listed(self.foreground_names)}.",
            )
        return replace(self, regions=members)

    def __len__(self) -> int:
        return len(self.values)

    def __str__(self) -> str:
        parts = (
            name if (name,) == tuple(map(str, values)) else f"{name} ({listed(values)})"
            for name, values in self.values.items()
        )
        return listed(parts)

    @property
    def foreground_names(self) -> list[str]:
        return list(self.values)[1:]

    @property
    def ignored_index(self) -> int | None:
        return None if self.ignored is None else len(self)

    @property
    def scored(self) -> dict[str, list[int]]:
        """The indices that make up each class but the background, and each region."""
        names = list(self.values)
        unions = {name: (name,) for name in self.foreground_names} | dict(self.regions)
        return {name: [names.index(member) for member in union] for name, union in unions.items()}

    def named(self, name: str, key: str) -> str:
        """The class that a config key means, by its name or by one of its values."""
        by_value = {str(value): own for own, values in self.values.items() for value in values}
        if found := (by_value | {folded(own): own for own in self.values}).get(folded(name)):
            return found
        raise UserError(
            f"{key}: there is no class '{name}'.{did_you_mean(name, self.values)}",
            remedy=f"use the names of the classes: {listed(self.values, 30)}.",
        )

    def chosen(self, choice: bool | tuple[str, ...] | None, key: str) -> tuple[str, ...]:
        """The classes that a config key lists. True stands for all but the background."""
        if not isinstance(choice, tuple):
            return tuple(self.foreground_names) if choice else ()
        names = tuple(dict.fromkeys(self.named(name, key) for name in choice))
        if next(iter(self.values)) in names:
            raise UserError(
                f"{key} cannot apply to the background",
                remedy=f"choose from the other classes: {listed(self.foreground_names, 30)}.",
            )
        return names

    def strays(self, values: Iterable[int]) -> list[int]:
        return sorted(set(values) - set(self._indices()))

    def to_indices(self, labels: LabelMap) -> LabelMap:
        index = self._indices()
        known = np.array(sorted(index))
        table = np.array([index[value] for value in known], dtype=label_type(0, len(self)))
        indices = np.empty_like(labels.array, table.dtype, order="C")
        for values, out in zip(labels.array, indices, strict=True):  # Places take 8 bytes each.
            places = np.searchsorted(known, values).clip(max=len(known) - 1)
            if (stray := known[places] != values).any():
                raise UserError(f"value {values[stray][0]} is in none of the classes, {self}")
            table.take(places, out=out)
        return LabelMap(indices, labels.geometry)

    def to_values(self, indices: LabelMap) -> LabelMap:
        firsts = [values[0] for values in self.values.values()]
        table = np.array(firsts, dtype=label_type(min(firsts), max(firsts)))
        return LabelMap(table[indices.array], indices.geometry)

    def _indices(self) -> dict[int, int]:
        ignored = {} if self.ignored is None else {self.ignored: len(self)}
        return ignored | {v: n for n, values in enumerate(self.values.values()) for v in values}


def folded(name: str) -> str:
    """Names are the same whatever their letter case, and with spaces, _ or - between words."""
    return re.sub(r"(?<=.)[\s_-]+", " ", unicodedata.normalize("NFC", name).strip().casefold())


def count_values(labels: LabelMap) -> dict[int, int]:
    drawn = labels.array[labels.array != 0]  # Mostly a small part, so this is quick to sort.
    values, voxels = np.unique(drawn, return_counts=True)
    counts = {0: labels.array.size - drawn.size} if drawn.size < labels.array.size else {}
    return counts | dict(zip(values.tolist(), voxels.tolist(), strict=True))
