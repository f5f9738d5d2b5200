"""The folds of a cross-validation: by nnU-Net's rule, or from its splits_final.json."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
from pydantic import BaseModel, TypeAdapter

from segnet.config.values import Folds, composed
from segnet.errors import UserError, counted
from segnet.files import read_text

_SEED = 12345  # nnU-Net's.


class Fold(BaseModel):
    train: list[str]
    val: list[str]


def fold_count(folds: Folds) -> int:
    return folds.folds if isinstance(folds.folds, int) else len(read_folds(folds.folds))


def fold_of(keys: Collection[str], count: int, number: int) -> list[str]:
    """Of these cases or patients, those that validate in one fold."""
    if len(keys) < count:
        raise UserError(
            f"data.validation asks for {count} folds of {counted(len(keys), 'patient')}",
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
    return [Fold(train=[*map(composed, f.train)], val=[*map(composed, f.val)]) for f in folds]
