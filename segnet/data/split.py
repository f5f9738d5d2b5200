"""Which cases train and which validate: by a fraction, by name, or by nnU-Net's folds."""

import hashlib
import itertools
import logging
import math
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from pydantic import BaseModel, TypeAdapter

from segnet.config.schema import Data
from segnet.config.values import Folds
from segnet.data.case import Case
from segnet.errors import UserError
from segnet.runtime.files import read_text
from segnet.stored.run import Split
from segnet.text import did_you_mean, join_some, nfc, plural

log = logging.getLogger(__name__)

_TURN = 2**64
# The golden ratio and other roots, whose multiples spread most evenly round a circle.
_STRIDES = [math.isqrt(int(square * _TURN**2)) for square in (1.25, 2, 3, 7)]
_STRIDES[0] += _TURN // 2
_SEED = 12345  # nnU-Net's.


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
            log.warning("fold %d of %s leaves out %s", number, folds, join_some(others))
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
                f"{join_some(sorted(group & held_out))} validates, and "
                f"{join_some(sorted(group - held_out))} trains"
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


class Fold(BaseModel):
    train: list[str]
    val: list[str]


def fold_count(folds: Folds) -> int:
    return folds.folds if isinstance(folds.folds, int) else len(read_folds(folds.folds))


def fold_of(keys: Collection[str], count: int, number: int) -> list[str]:
    """Of these cases or patients, those that validate in one fold."""
    if len(keys) < count:
        raise UserError(
            f"data.validation asks for {count} folds of {plural(len(keys), 'patient')}",
            remedy="use fewer folds.",
        )
    ordered, order = sorted(keys), np.arange(len(keys))
    np.random.RandomState(_SEED).shuffle(order)
    return [ordered[index] for index in np.array_split(order, count)[number]]


def read_folds(path: Path) -> list[Fold]:
    remedy = 'write it as nnU-Net does: [{"train": [...], "val": [...]}, ...]'
    try:
        folds = TypeAdapter(list[Fold]).validate_json(read_text(path))
    except ValueError as error:
        raise UserError(f"{path} is no list of folds", remedy=remedy) from error
    for number, fold in enumerate(folds):
        if not fold.train or not fold.val or set(fold.train) & set(fold.val):
            raise UserError(
                f"{path}: fold {number} has an empty side, or a case on both", remedy=remedy
            )
    if not folds:
        raise UserError(f"{path} holds no fold", remedy=remedy)
    return [Fold(train=[*map(nfc, f.train)], val=[*map(nfc, f.val)]) for f in folds]
