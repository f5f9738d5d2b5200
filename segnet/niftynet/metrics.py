"""NiftyNet's names for metrics, and those that follow from four counts of voxels."""

import math
from collections.abc import Iterable

from segnet.text import did_you_mean

DISTANCES = ("average_distance", "hausdorff_distance", "hausdorff95_distance")
_SYNONYMS = {"Dice": "dice", "Jaccard": "jaccard", "intersection_over_union": "jaccard"}
WITHOUT_OUTPUT = "com_ref"


def from_counts(tp: int, fp: int, fn: int, tn: int) -> dict[str, float]:
    sensitivity, specificity = _ratio(tp, tp + fn), _ratio(tn, tn + fp)
    positive, negative = _ratio(tp, tp + fp), _ratio(tn, tn + fn)
    return {
        "tp": tp,
        "fp": fp,
        "fn": fn,
        "tn": tn,
        "n_intersection": tp,
        "n_union": tp + fp + fn,
        "n_pos_ref": tp + fn,
        "n_neg_ref": tn + fp,
        "n_pos_seg": tp + fp,
        "n_neg_seg": tn + fn,
        "dice": _ratio(2 * tp, 2 * tp + fp + fn),
        "jaccard": _ratio(tp, tp + fp + fn),
        "sensitivity": sensitivity,
        "specificity": specificity,
        "false_positive_rate": _ratio(fp, tn + fp),
        "positive_predictive_values": positive,
        "negative_predictive_values": negative,
        "accuracy": _ratio(tp + tn, tp + fp + fn + tn),
        "informedness": sensitivity + specificity - 1,
        "markedness": positive + negative - 1,
        "vol_diff": _ratio(tp + fp, tp + fn),
    }


def columns(names: Iterable[str]) -> list[str]:
    """In the tables' order. Raises ValueError for a name that is no metric."""
    known = [*from_counts(0, 0, 0, 0), *DISTANCES]
    wanted = {_SYNONYMS.get(name, name) for name in names} - {WITHOUT_OUTPUT}
    if unknown := sorted(wanted - set(known)):
        raise ValueError(f"'{unknown[0]}' is no metric.{did_you_mean(unknown[0], known)}")
    return sorted(wanted)


def _ratio(above: int, below: int) -> float:
    return above / below if below else math.inf if above else math.nan
