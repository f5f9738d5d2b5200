"""How well a mask agrees with a label map."""

from collections.abc import Mapping
from statistics import fmean

import numpy as np

from segnet.cases.classes import Classes
from segnet.volumes.volume import LabelMap

Dice = dict[str, float]  # By class name.


def dice_by_class(mask: LabelMap, labels: LabelMap, classes: Classes) -> Dice:
    """Both are on one grid. A class that neither holds has no score."""
    predicted, drawn = (classes.to_indices(volume).array for volume in (mask, labels))
    scores = {}
    for index, name in enumerate(classes.foreground_names, start=1):
        one, other = predicted == index, drawn == index
        if sizes := np.count_nonzero(one) + np.count_nonzero(other):
            scores[name] = float(2 * np.count_nonzero(one & other) / sizes)
    return scores


def mean_by_class(cases: Mapping[str, Dice]) -> Dice:
    names = dict.fromkeys(name for scores in cases.values() for name in scores)
    return {name: fmean(s[name] for s in cases.values() if name in s) for name in names}
