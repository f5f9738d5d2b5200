"""A case is a name with its files. Pairing makes cases from files that were found by name."""

import logging
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from segnet.errors import UserError
from segnet.io.formats import stem
from segnet.text import did_you_mean, join_some

log = logging.getLogger(__name__)

Found = Mapping[str, Path]  # By case name.
WEIGHT, SAMPLING = "weight map", "sampling map"
TEST_PREFIX = "test/"  # In messages and in data.exclude, as test cases may repeat other names.


@dataclass(frozen=True)
class Case:
    name: str
    images: Mapping[str, Path]  # By channel name.
    label: Path | None = None
    structures: Mapping[str, Path] = field(default_factory=dict)  # Or a mask for each, by name.
    series: Mapping[str, str] = field(default_factory=dict)  # By channel name, for DICOM.
    patient: str | None = None
    subset: str | None = None  # If a list of cases says: training, validation or test.
    maps: Mapping[str, Path] = field(default_factory=dict)  # Under WEIGHT and SAMPLING.
    allow_unusual: bool = False  # The user says that it is meant as it is.
    not_drawn: tuple[str, ...] = ()  # Classes, as the user spells them.
    missing_structures: str | dict[str, str] | None = None  # As in the config.
    columns: Mapping[str, str] = field(default_factory=dict)  # A list's others, such as centre.
    problem: UserError | None = None  # Kept until the problems of all cases can be listed.

    @property
    def label_files(self) -> list[Path]:
        return [self.label] if self.label else list(self.structures.values())

    @property
    def files(self) -> list[Path]:
        return [*self.images.values(), *self.label_files, *self.maps.values()]


def pair(
    images: Mapping[str, Found],
    labels: Found,
    structures: Mapping[str, Found] | None = None,
    problems: Mapping[str, UserError] | None = None,
) -> list[Case]:
    """Join files of exactly the same case name. A case may lack its labels, but no channel."""
    structures, cases = structures or {}, []
    for name in sorted(
        {name for found in (*images.values(), labels, structures) for name in found}
    ):
        own = {channel: found[name] for channel, found in images.items() if name in found}
        label, masks = labels.get(name), structures.get(name, {})
        problem = (problems or {}).get(name)
        if missing := [channel for channel in images if channel not in own]:
            present = next(filter(None, [*own.values(), label, *masks.values()]))
            problem = UserError(
                f"has no file for '{join_some(missing)}' to go with {present}",
                remedy="add the missing files, or list these cases in data.exclude.",
            )
        cases.append(Case(name, own, label, masks, problem=problem))
    return cases


def without(cases: Iterable[Case], exclude: Collection[str], prefix: str = "") -> list[Case]:
    return [case for case in cases if prefix + case.name not in exclude]


def with_channel_order(cases: Iterable[Case], order: Sequence[str]) -> list[Case]:
    """Channels that the order does not name come last."""
    return [
        replace(
            case, images={n: case.images[n] for n in order if n in case.images} | {**case.images}
        )
        for case in cases
    ]


def check_exclude(exclude: Collection[str], names: Sequence[str]) -> None:
    """A name that finds nothing may be of a case that was deleted, unless it is only misspelt."""
    unknown = sorted(set(exclude) - set(names))
    spelt = {_loosely(name): name for name in names if name not in exclude} if unknown else {}
    for name in unknown:
        if meant := spelt.get(_loosely(name)) or spelt.get(_loosely(stem(Path(name)))):
            raise UserError(
                f"data.exclude: there is no case '{name}', and '{meant}' would not be left out",
                remedy=f"write '{meant}', or take '{name}' out of the list.",
            )
        log.warning("data.exclude: there is no case '%s'.%s", name, did_you_mean(name, names))


def _loosely(name: str) -> tuple[str, ...]:
    return tuple(part.lstrip("0") for part in re.findall(r"\d+|[^\W\d_]+", name.casefold()))
