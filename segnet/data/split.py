"""Which cases train and which validate: by a fraction, by name, or by nnU-Net's folds."""

import hashlib
import itertools
import logging
import math
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
from pydantic import BaseModel, TypeAdapter

from segnet.config.schema import Data
from segnet.config.values import Folds
from segnet.data.case import Case
from segnet.data.patients import OVERRULE, Patients, group_patients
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


def split_cases(
    cases: Sequence[Case],
    data: Data,
    seed: int,
    before: Split | None = None,
    patients: Patients | None = None,
    taught: Collection[str] = (),
) -> Split:
    """`before` is the split of an earlier run in the same folder. No patient is parted.

    Chance holds out none of the `taught`, which trained the model that the run starts from.
    """
    patients = patients or group_patients(cases, data.group_by)
    names, wanted = [case.name for case in cases], data.validation
    if in_list := tuple(case.name for case in cases if case.subset == "validation"):
        if "validation" in data.model_fields_set:
            log.info("data.validation is set, so it decides, and not the list's column 'set'")
        else:
            wanted = in_list
    if isinstance(wanted, Folds):
        return _fold(names, wanted.folds, wanted.fold or 0, patients)
    if isinstance(wanted, tuple):
        held_out, drawn = _named(names, wanted, patients), {}
    else:
        same = before and (before.seed, before.fraction) == (seed, wanted)
        held_out = _drawn(
            patients.groups(names), wanted, seed, before if same else None, set(taught)
        )
        drawn = {"seed": seed, "fraction": wanted}
    if len(held_out) == len(names):
        raise UserError(
            "data.validation leaves no case to train on",
            details=[f"Patients: {patients}"],
            remedy=f"add other patients, or set data.validation: 0 to train on all. {OVERRULE}",
        )
    training = tuple(name for name in names if name not in held_out)
    validation = tuple(name for name in names if name in held_out)
    return Split.model_validate({"training": training, "validation": validation} | drawn)


def split_of_started_folds(
    cases: Sequence[Case], data: Data, patients: Patients, started: Mapping[int, Split]
) -> Split | None:
    """This fold as earlier versions drew it, by named patients alone, if the others were so drawn.

    Any other would hold out some cases twice, and some never.
    """
    wanted, names = data.validation, [case.name for case in cases]
    if not started or not isinstance(wanted, Folds):
        return None

    def fit(grouping: Patients) -> bool:
        try:
            return all(
                _fold(names, wanted.folds, n, grouping)
                == Split(training=own.training, validation=own.validation)
                for n, own in started.items()
            )
        except UserError:
            return False

    if fit(patients) or not fit(named := group_patients(cases)):
        return None
    return _fold(names, wanted.folds, wanted.fold or 0, named)


def _fold(names: Sequence[str], folds: int | Path, number: int, patients: Patients) -> Split:
    if isinstance(folds, int):
        groups = patients.groups(names)
        held_out = {name for key in fold_of(groups, folds, number) for name in groups[key]}
    else:
        listed = read_folds(folds)
        for fold in listed:  # All at once, so that none is refused after hours of training.
            _check_known([*fold.train, *fold.val], names, folds)
            _named([*fold.train, *fold.val], fold.val, patients)
        used, held_out = {*listed[number].train, *listed[number].val}, set(listed[number].val)
        if others := [name for name in names if name not in used]:
            log.warning("fold %d of %s leaves out %s", number, folds, join_some(others))
        names = [name for name in names if name in used]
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


def _named(names: Sequence[str], wanted: Sequence[str], patients: Patients) -> set[str]:
    _check_known(wanted, names, "data.validation")
    held_out = set(wanted)
    if parted := [g for g in patients.groups(names).values() if g & held_out and g - held_out]:
        raise UserError(
            "the split would put one patient on both sides",
            details=[
                *(
                    f"{join_some(sorted(group & held_out))} validates, and "
                    f"{join_some(sorted(group - held_out))} trains"
                    for group in parted[:20]
                ),
                f"Patients: {patients}",
            ],
            remedy=f"hold out all of a patient's cases, or none. {OVERRULE}",
        )
    return held_out


def _drawn(
    groups: Mapping[str, set[str]],
    fraction: float,
    seed: int,
    before: Split | None,
    taught: set[str],
) -> set[str]:
    """Each patient's side depends on their own name alone, so that no newcomer can move them."""
    lots = {key: _lot(key, seed) for key in groups}
    validated, trained = (set(before.validation), set(before.training)) if before else ((), ())
    if any(
        not own.isdisjoint(validated) and not own.isdisjoint(trained) for own in groups.values()
    ):
        validated = trained = ()  # It parted patients, so it is no split to build on.
    held_out = {
        key
        for key, group in groups.items()
        if group.isdisjoint(trained)
        and group.isdisjoint(taught)
        and (lots[key] < fraction or not group.isdisjoint(validated))
    }
    if len(held_out) == len(groups):
        held_out.remove(max(lots, key=lots.__getitem__))
    # After a first model, the one new patient may be all that the run is for.
    if fraction and not held_out and all(own.isdisjoint(taught) for own in groups.values()):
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


def mean_training_cases(folds: Folds, cases: int) -> float:
    """Of one fold, if all folds together have so many."""
    if isinstance(folds.folds, int):
        return cases * (folds.folds - 1) / folds.folds
    return float(np.mean([len(fold.train) for fold in read_folds(folds.folds)]))


def fold_of(keys: Collection[str], count: int, number: int) -> list[str]:
    """Of these cases or patients, those that validate in one fold."""
    if len(keys) < count:
        raise UserError(
            f"data.validation asks for {count} folds of {plural(len(keys), 'patient')}",
            remedy=f"use fewer folds. {OVERRULE}",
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
