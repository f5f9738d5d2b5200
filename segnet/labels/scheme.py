"""What label values mean. Files hold values; the network and the loss see class indices."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from segnet.config.schema import Data
from segnet.errors import UserError
from segnet.labels.encoding import Encoding
from segnet.stored.plan import ModelPlan
from segnet.text import did_you_mean, join_some
from segnet.volumes.overlaps import looked_up, relabelled
from segnet.volumes.volume import LabelMap, label_type

Counts = Mapping[int, int]  # Voxels by value.
ClassValues = Mapping[str, tuple[int, ...]]  # The label values of each class, by its name.
IGNORE = "ignore"  # A structure of this name stands for the ignore value.
MASK_VALUES = (1, 255, 65535)  # What programs write for "inside" in a mask of one structure.


@dataclass(frozen=True)
class LabelScheme:
    """The classes, and the way from label values to a network's targets and from its logits back.

    A scheme with only the background is open: the label maps are still to tell its classes.
    """

    values: ClassValues  # In the order of the indices; the background comes first.
    ignored: int | None = None  # A value that is no class. Its index comes after theirs.
    regions: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # Unions, for scoring.
    aliases: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # Of structures' names.
    priority: tuple[str, ...] = ()  # Which class wins where structures overlap.
    expected_count: int | None = None  # Of the classes, with the background.
    leaves_out: bool = False  # Segments that are no class, since the user has listed the classes.
    # Groups of classes that exclude one another. Empty if all do, or if no network learns them.
    layers: tuple[tuple[str, ...], ...] = ()

    @classmethod
    def of_model(cls, plan: ModelPlan) -> "LabelScheme":
        return cls(plan.classes, layers=plan.layers)

    @classmethod
    def declared(cls, data: Data) -> "LabelScheme":
        """What the config says."""
        scheme = cls(
            {}, data.ignore_label, data.regions, data.aliases, data.priority, data.num_classes
        )
        return replace(scheme, leaves_out=bool(data.classes)).with_classes(data.classes or {})

    def with_classes(self, classes: ClassValues) -> "LabelScheme":
        """The background is the class that holds 0, or else the one that is so named."""
        named = sorted(
            classes.items(), key=lambda c: (0 not in c[1], name_key(c[0]) != "background")
        )
        if not named or (0 not in named[0][1] and name_key(named[0][0]) != "background"):
            named.insert(0, ("background", (0,)))
        return replace(self, values=dict(named))

    def __len__(self) -> int:
        return len(self.values)

    def __str__(self) -> str:
        parts = (
            name if (name,) == tuple(map(str, values)) else f"{name} ({join_some(values)})"
            for name, values in self.values.items()
        )
        return join_some(parts)

    # Names

    @property
    def is_open(self) -> bool:
        return not self.foreground_names

    @property
    def background_name(self) -> str:
        return next(iter(self.values))

    @property
    def foreground_names(self) -> list[str]:
        return list(self.values)[1:]

    def named(self, name: str, key: str) -> str:
        """The class that a config key means, by its name or by one of its values."""
        by_value = {str(value): own for own, values in self.values.items() for value in values}
        if found := (by_value | {name_key(own): own for own in self.values}).get(name_key(name)):
            return found
        raise UserError(
            f"{key}: there is no class '{name}'.{did_you_mean(name, self.values)}",
            remedy=f"use the names of the classes: {join_some(self.values, 30)}.",
        )

    def chosen(self, choice: bool | tuple[str, ...] | None, key: str) -> tuple[str, ...]:
        """The classes that a config key lists. True stands for all but the background."""
        if not isinstance(choice, tuple):
            return tuple(self.foreground_names) if choice else ()
        names = tuple(dict.fromkeys(self.named(name, key) for name in choice))
        if self.background_name in names:
            raise UserError(
                f"{key} cannot apply to the background",
                remedy=f"choose from the other classes: {join_some(self.foreground_names, 30)}.",
            )
        return names

    def value_of_structure(self, name: str) -> int | None:
        """For the name of a mask or a segment: a class's name, an alias, or one of its values."""
        values = {name_key(own): values[0] for own, values in self.values.items()}
        values.setdefault("background", self.values[self.background_name][0])
        if self.ignored is not None:
            values[IGNORE] = self.ignored
        for own, aliases in self.aliases.items():
            if name_key(own) in values:
                values |= {name_key(alias): values[name_key(own)] for alias in aliases}
        by_value = {str(value): own[0] for own in self.values.values() for value in own}
        return values.get(name_key(name), by_value.get(name))

    @property
    def scored(self) -> dict[str, list[int]]:
        """The indices that make up each class but the background, and each region."""
        index = {name: number for number, name in enumerate(self.values)}
        regions = {
            region: [index[self.named(member, "data.regions")] for member in members]
            for region, members in self.regions.items()
        }
        return {name: [index[name]] for name in self.foreground_names} | regions

    def scored_with(self, classes: Collection[str]) -> set[str]:
        """These classes, and the regions that hold any of them."""
        indices = set(self.indices_of(classes))
        return {name for name, own in self.scored.items() if indices.intersection(own)}

    def indices_of(self, classes: Collection[str]) -> tuple[int, ...]:
        return tuple(index for index, name in enumerate(self.values) if name in classes)

    def check_regions(self) -> None:
        if taken := [name for name in self.regions if name in self.values]:
            raise UserError(f"data.regions: '{taken[0]}' is a class's name", remedy="rename it.")
        if wide := [name for name, indices in self.scored.items() if 0 in indices]:
            raise UserError(
                f"data.regions: '{wide[0]}' holds the background, which is not scored",
                remedy=f"make it of the other classes: {join_some(self.foreground_names)}.",
            )

    # Between values and indices

    @property
    def ignored_index(self) -> int | None:
        return None if self.ignored is None else len(self)

    def unknown_values(self, values: Iterable[int]) -> list[int]:
        return sorted(set(values) - set(self._indices()))

    def spells_the_only_class(self, values: Iterable[int]) -> bool:
        """Whether these are of a mask of 0 and 255 where the one class is 1, or the reverse."""
        drawn = set(values) - {0, self.ignored}
        if len(self) != 2 or len(drawn) != 1 or not self.unknown_values(drawn):
            return False
        background, own = self.values.values()
        return background[0] == 0 and {*drawn, own[0]} <= set(MASK_VALUES)

    def to_indices(self, labels: LabelMap) -> LabelMap:
        """Overlaps stay. Their codes come after the ignored index."""
        try:
            return relabelled(labels, self._indices(), [len(self)])
        except KeyError as error:
            raise UserError(f"value {error} is in none of the classes, {self}") from error

    def to_values(self, indices: LabelMap) -> LabelMap:
        firsts = [values[0] for values in self.values.values()]
        if indices.overlaps:
            return relabelled(indices, dict(enumerate(firsts)), self._indices())
        table = np.array(firsts, dtype=label_type(min(firsts), max(firsts)))
        return LabelMap(table[indices.array], indices.geometry)

    # To a network's targets, and from its logits back

    @property
    def num_outputs(self) -> int:
        return len(self)

    @cached_property
    def encoding(self) -> Encoding:
        return Encoding.of([self.indices_of(own) for own in self.layers or [self.foreground_names]])

    @property
    def by_layer(self) -> list["LabelScheme"]:
        """Each has the background and one layer's classes, whose indices are their places."""
        classes = list(self.values.items())
        return [LabelScheme(dict(classes[n] for n in own.indices)) for own in self.encoding.layers]

    @property
    def ignored_target(self) -> int | None:
        return None if self.ignored is None else self.encoding.ignored_target

    def to_targets(self, labels: LabelMap) -> LabelMap:
        """A sliver that two classes of one layer share goes to the smaller.

        Where a voxel is ignored and has a class too, only that class's layer is known.
        """
        indices, encoding = self.to_indices(labels), self.encoding
        if not indices.overlaps and not encoding.is_layered:
            return indices
        sizes = count_values(indices)

        def target(own: tuple[int, ...]) -> int:
            places = []
            for layer in encoding.layers:
                found = [
                    (sizes.get(n, 0), layer.indices.index(n)) for n in own if n in layer.indices
                ]
                places.append(min(found)[1] if found else layer.ignored * (len(self) in own))
            return encoding.target(places)

        held = {index: (index,) for index in range(len(self) + 1)} | dict(indices.overlaps)
        table = {code: target(own) for code, own in held.items()}
        return LabelMap(looked_up(indices.array, table), labels.geometry)

    def _indices(self) -> dict[int, int]:
        ignored = {} if self.ignored is None else {self.ignored: len(self)}
        return ignored | {v: n for n, values in enumerate(self.values.values()) for v in values}


def name_key(name: str) -> str:
    """Names are the same whatever their letter case, and with spaces, _ or - between words."""
    return re.sub(r"(?<=.)[\s_-]+", " ", unicodedata.normalize("NFC", name).strip().casefold())


def count_values(labels: LabelMap) -> dict[int, int]:
    """A voxel with several values counts for each."""
    counts = _count_codes(labels)
    shared = [(own, counts.pop(code)) for code, own in labels.overlaps.items() if code in counts]
    for values, voxels in shared:
        counts |= {value: counts.get(value, 0) + voxels for value in values}
    return counts


def _count_codes(labels: LabelMap) -> dict[int, int]:
    if labels.array.dtype == np.uint8:  # The usual type, and many times faster than sorting.
        totals = np.zeros(256, np.int64)
        for plane in labels.array:
            totals += np.bincount(plane[plane != 0], minlength=256)
        totals[0] = labels.array.size - totals.sum()
        return {value: count for value, count in enumerate(totals.tolist()) if count}
    drawn = labels.array[labels.array != 0]  # Mostly a small part, so this is quick to sort.
    values, voxels = np.unique(drawn, return_counts=True)
    counts = {0: labels.array.size - drawn.size} if drawn.size < labels.array.size else {}
    return counts | dict(zip(values.tolist(), voxels.tolist(), strict=True))
