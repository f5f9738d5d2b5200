"""Differences between two sets of masks in the same cases, and their test."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import compress

import numpy as np

from segnet.evaluation.metrics import OVERLAPS, Scores
from segnet.evaluation.scoring import Results, Row
from segnet.evaluation.statistics import Spread, spreads_of
from segnet.volumes.geometry import Floats

_MOST_EXACT, _MOST_PERMUTED = 50, 13  # Patients, without ties and with. These are SciPy's limits.
_DECIMALS = 9  # Differences that part only by rounding noise are ties.


@dataclass(frozen=True)
class Difference(Spread):
    p: float | None = None  # There is none for one patient.
    p_holm: float | None = None
    tests: int | None = None  # How many `p_holm` allows for.


def differences_of(pairs: Sequence[tuple[Row, Row]], results: Results) -> dict[str, Difference]:
    """The first of each pair less the second. They are not yet corrected for their number."""
    patients = [own.patient for own, _ in pairs]
    table = np.array(
        [[_less(own.scores, other.scores, m) for m in results.metrics] for own, other in pairs],
        float,
    )
    columns = dict(zip(results.metrics, table.T, strict=True))
    return {
        metric: Difference(**asdict(spread), p=signed_rank(_by_patient(columns[metric], patients)))
        for metric, spread in spreads_of(table, patients, results).items()
    }


def signed_rank(differences: Floats) -> float | None:
    """Wilcoxon's two-sided P, with zeros dropped."""
    from scipy import stats  # It is slow to load, and only a comparison needs it.

    if len(differences) < 2:
        return None
    rounded = differences.round(_DECIMALS)
    sizes = np.abs(rounded[rounded != 0])
    if len(sizes) < 2:
        return 1.0
    has_ties = len(np.unique(sizes)) < len(rounded)
    if has_ties and len(rounded) <= _MOST_PERMUTED:
        # `wilcoxon` would rank each permutation anew, which takes seconds.
        ranks = stats.rankdata(sizes) * np.sign(rounded[rounded != 0])
        return float(stats.permutation_test([ranks], np.sum, permutation_type="samples").pvalue)
    is_exact = not has_ties and len(rounded) <= _MOST_EXACT
    return float(stats.wilcoxon(rounded, method="exact" if is_exact else "approx").pvalue)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false finding among them stays within the level."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return [min(float(p), 1.0) for p in adjusted]


def _by_patient(values: Floats, patients: Sequence[str]) -> Floats:
    known = ~np.isnan(values)
    owners = np.unique(list(compress(patients, known)), return_inverse=True)[1]
    means: Floats = np.bincount(owners, values[known]) / np.bincount(owners)
    return means


def _less(own: Scores, other: Scores, metric: str) -> float | None:
    if not (own.values or other.values):
        return None
    first, second = (_or_perfect(scores, metric) for scores in (own, other))
    return None if first is None or second is None else first - second


def _or_perfect(scores: Scores, metric: str) -> float | None:
    """Beside the other's false alarm, rightly finding nothing is perfect."""
    if scores.status != "both_empty":
        return scores.values.get(metric)
    return 100.0 if "promise12" in metric else float(metric in (*OVERLAPS, "surface_dice"))
