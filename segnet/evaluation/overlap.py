"""Dice alone, which is quick enough to give with each mask."""

from collections.abc import Mapping
from statistics import fmean

from segnet.cases.classes import Classes
from segnet.evaluation.metrics import masks_by_class
from segnet.volumes.volume import LabelMap

Dice = dict[str, float]  # By class name.


def dice_by_class(mask: LabelMap, labels: LabelMap, classes: Classes) -> Dice:
    """Both are on one grid. A class or region that neither holds has no score."""
    return {name: masks.dice for name, masks in masks_by_class(mask, labels, classes) if masks}


def mean_by_class(cases: Mapping[str, Dice]) -> Dice:
    names = dict.fromkeys(name for scores in cases.values() for name in scores)
    return {name: fmean(s[name] for s in cases.values() if name in s) for name in names}
