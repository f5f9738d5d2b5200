"""Which cases train and which validate."""

import hashlib
import itertools
import logging
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from segnet.cases.case import Case
from segnet.cases.folds import fold_of, read_folds
from segnet.config.schema import Data, Section
from segnet.config.values import Folds
from segnet.errors import UserError, did_you_mean, listed
from segnet.files import write_text

log = logging.getLogger(__name__)

SPLIT_FILE = "split.json"
_TURN = 2**64
# The golden ratio and other roots, whose multiples spread most evenly round a circle.
_STRIDES = [math.isqrt(int(square * _TURN**2)) for square in (1.25, 2, 3, 7)]
_STRIDES[0] += _TURN // 2


class Split(Section):
    training: tuple[str, ...]
    validation: tuple[str, ...]
    seed: int | None = None  # These two say how it was drawn, if it was.
    fraction: float | None = None

    def save(self, model_dir: Path) -> None:
        write_text(model_dir / SPLIT_FILE, self.model_dump_json(indent=2, exclude_none=True) + "\n")

    @classmethod
    def load(cls, model_dir: Path) -> "Split | None":
        path = model_dir / SPLIT_FILE
        try:
            return cls.model_validate_json(path.read_bytes()) if path.exists() else None
        except ValueError as error:
            raise UserError(
                f"{path} is damaged", remedy="remove it, and run net_segment train again."
            ) from error


def split_cases(cases: Sequence[Case], data: Data, seed: int, before: Split | None = None) -> Split:
    """`before` is the split of an earlier run in the same folder."""
    names, wanted = [case.name for case in cases], data.validation
    if in_list := tuple(case.name for case in cases if case.subset == "validation"):
        if "validation" in data.model_fields_set:
            log.info("data.validation is set, so it decides, and not the list's column 'set'")
        else:
            wanted = in_list
    if isinstance(wanted, Folds):
        return _fold(cases, wanted.folds, wanted.fold or 0)
    if isinstance(wanted, tuple):
        held_out, drawn = _named(cases, wanted), {}
    else:
        same = before and (before.seed, before.fraction) == (seed, wanted)
        held_out = _drawn(cases, wanted, seed, before if same else None)
        drawn = {"seed": seed, "fraction": wanted}
    if len(held_out) == len(names):
        raise UserError(
            "data.validation leaves no case to train on",
            remedy="add cases of other patients, or set data.validation: 0 to train on all.",
        )
    training = tuple(name for name in names if name not in held_out)
    validation = tuple(name for name in names if name in held_out)
    return Split.model_validate({"training": training, "validation": validation} | drawn)


def _fold(cases: Sequence[Case], folds: int | Path, number: int) -> Split:
    names = [case.name for case in cases]
    if isinstance(folds, int):
        groups = _by_patient(cases)
        held_out = {name for key in fold_of(groups, folds, number) for name in groups[key]}
    else:
        fold = read_folds(folds)[number]
        _check_known([*fold.train, *fold.val], names, folds)
        used = {*fold.train, *fold.val}
        if others := [name for name in names if name not in used]:
            log.warning("fold %d of %s leaves out %s", number, folds, listed(others))
        names = [name for name in names if name in used]
        held_out = _named([case for case in cases if case.name in used], fold.val)
    return Split(
        training=tuple(name for name in names if name not in held_out),
        validation=tuple(name for name in names if name in held_out),
    )


def _check_known(wanted: Sequence[str], names: Sequence[str], source: object) -> None:
    if unknown := sorted(set(wanted) - set(names)):
        raise UserError(
            f"{source} names cases that are not among the labelled cases",
            details=[f"{name}.{did_you_mean(name, names)}" for name in unknown[:20]],
            remedy="write each name as it stands in {case}.",
        )


def _by_patient(cases: Sequence[Case]) -> dict[str, set[str]]:
    groups = defaultdict(set)
    for case in cases:
        groups[case.patient or case.name].add(case.name)
    return groups


def _named(cases: Sequence[Case], wanted: Sequence[str]) -> set[str]:
    _check_known(wanted, [case.name for case in cases], "data.validation")
    held_out = set(wanted)
    if parted := [g for g in _by_patient(cases).values() if g & held_out and g - held_out]:
        raise UserError(
            "the split would put one patient on both sides",
            details=[
                f"{listed(sorted(group & held_out))} validates, and "
                f"{listed(sorted(group - held_out))} trains"
                for group in parted
            ],
            remedy="hold out all of a patient's cases, or none.",
        )
    return held_out


def _drawn(cases: Sequence[Case], fraction: float, seed: int, before: Split | None) -> set[str]:
    """Each patient draws a lot of their own, so that no newcomer can move them."""
    groups = _by_patient(cases)
    lots = {key: _lot(key, seed) for key in groups}
    validated, trained = (set(before.validation), set(before.training)) if before else ((), ())
    held_out = {
        key
        for key, group in groups.items()
        if group.isdisjoint(trained) and (lots[key] < fraction or not group.isdisjoint(validated))
    }
    if len(held_out) == len(groups):
        held_out.remove(max(lots, key=lots.__getitem__))
    if fraction and not held_out:
        held_out.add(min(lots, key=lots.__getitem__))
    return {name for key in held_out for name in groups[key]}


def _lot(name: str, seed: int) -> float:
    """From 0 to 1. A plain hash held out 11 of 36 cases for a fraction of 0.2; so the numbers in a
    name take even strides from where its other characters start, and a series gets its share.
    """
    start = hashlib.sha256(f"{seed}/{re.sub('[0-9]+', '#', name)}".encode()).digest()
    numbers = zip(map(int, re.findall("[0-9]+", name)), itertools.cycle(_STRIDES))
    return (int.from_bytes(start) + sum(n * stride for n, stride in numbers)) % _TURN / _TURN
