"""A case is a name with its files. Pairing makes cases from files that were found by name."""

import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

from segnet.errors import UserError, counted, did_you_mean, listed, refuse_together

log = logging.getLogger(__name__)

Found = Mapping[str, Path]  # By case name.


@dataclass(frozen=True)
class Case:
    name: str
    images: Mapping[str, Path]  # By channel name.
    label: Path | None = None


class _Named(Protocol):
    @property
    def name(self) -> str: ...


_Item = TypeVar("_Item", bound=_Named)
_Result = TypeVar("_Result")


def pair(images: Mapping[str, Found], labels: Found, exclude: Sequence[str] = ()) -> list[Case]:
    """Join files of exactly the same case name. A case may lack its label map, but no channel."""
    names = sorted({name for found in (*images.values(), labels) for name in found})
    for name in exclude:
        if name not in names:
            log.warning("data.exclude: there is no case '%s'.%s", name, did_you_mean(name, names))
    names = [name for name in names if name not in exclude]
    if not names:
        raise UserError("data.exclude leaves no case", remedy="take cases out of data.exclude.")
    problems = []
    for name in names:
        if missing := [channel for channel, found in images.items() if name not in found]:
            present = next(found[name] for found in (*images.values(), labels) if name in found)
            problems.append(
                UserError(
                    f"{name}  has no file for '{listed(missing)}' to go with {present}",
                    remedy="add the missing files, or list these cases in data.exclude.",
                )
            )
    refuse_together(problems, _headline(len(problems), len(names)))
    return [
        Case(name, {channel: found[name] for channel, found in images.items()}, labels.get(name))
        for name in names
    ]


def labelled(cases: Sequence[Case], skip_others: bool) -> list[Case]:
    bare = [case for case in cases if case.label is None]
    if bare and (not skip_others or len(bare) == len(cases)):
        raise UserError(
            _headline(len(bare), len(cases)),
            details=[f"{c.name}  has no label map for {listed(c.images.values())}" for c in bare],
            remedy="add the label maps, or set data.unlabelled: skip to train without these cases.",
        )
    if bare:
        names = listed(case.name for case in bare)
        log.info("Skipping %s with no label map: %s", counted(len(bare), "case"), names)
    return [case for case in cases if case.label is not None]


def for_each(
    cases: Sequence[_Item], work: Callable[[_Item], _Result], threads: int
) -> list[_Result]:
    """Work through the cases side by side, and list the problems of all of them together."""

    def attempt(case: _Item) -> _Result | UserError:
        try:
            return work(case)
        except UserError as error:
            what = f"{case.name}  {error.what}"
            return UserError(what, details=error.details, remedy=error.remedy)
        except Exception as error:
            error.add_note(f"This happened while working on {case.name}.")
            raise

    with ThreadPoolExecutor(threads) as pool:
        outcomes = list(pool.map(attempt, cases))
    problems = [outcome for outcome in outcomes if isinstance(outcome, UserError)]
    refuse_together(problems, _headline(len(problems), len(cases)))
    return [outcome for outcome in outcomes if not isinstance(outcome, UserError)]


def _headline(bad: int, total: int) -> str:
    return f"{bad} of {counted(total, 'case')} cannot be used"
