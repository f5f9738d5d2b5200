"""How well a mask agrees with a label map."""

from collections.abc import Mapping
from statistics import fmean

import numpy as np

from segnet.cases.classes import Classes
from segnet.volumes.volume import LabelMap

Dice = dict[str, float]  # By class name.


def dice_by_class(mask: LabelMap, labels: LabelMap, classes: Classes) -> Dice:
    """Both are on one grid. A class or region that neither holds has no score."""
    predicted, drawn = (classes.to_indices(volume).array for volume in (mask, labels))
    if classes.ignored is not None:
        predicted = np.where(drawn == classes.ignored_index, 0, predicted)
    scores = {}
    for name, indices in classes.scored.items():
        one, other = np.isin(predicted, indices), np.isin(drawn, indices)
        if sizes := np.count_nonzero(one) + np.count_nonzero(other):
            scores[name] = float(2 * np.count_nonzero(one & other) / sizes)
    return scores


def mean_by_class(cases: Mapping[str, Dice]) -> Dice:
    names = dict.fromkeys(name for scores in cases.values() for name in scores)
    return {name: fmean(s[name] for s in cases.values() if name in s) for name in names}
