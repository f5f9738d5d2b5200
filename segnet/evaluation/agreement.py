"""How predicted volumes agree with the reference's: Bland and Altman's limits, and the ICC."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from segnet.evaluation.scoring import Results, Row
from segnet.evaluation.statistics import drawn_sums, interval
from segnet.volumes.geometry import Floats

LIMIT_DEVIATIONS = 1.96
_LEAST_CASES = 3


@dataclass(frozen=True)
class Estimate:
    value: float | None
    ci_low: float | None
    ci_high: float | None


@dataclass(frozen=True)
class Agreement:
    """Of the prediction less the reference."""

    unit: str
    cases: int
    patients: int
    sd: float
    bias: Estimate
    lower_limit: Estimate
    upper_limit: Estimate
    icc: Estimate  # It has no value if all volumes are the same.


def volume_unit(results: Results) -> str:
    return "ml" if any("label_ml" in row.scores.values for row in results.rows) else "voxels"


def volumes_of(rows: Sequence[Row], unit: str) -> tuple[list[Row], Floats]:
    """The rows that have volumes, and for each the reference's and the prediction's."""
    columns = (f"label_{unit}", f"predicted_{unit}")
    rows = [row for row in rows if columns[0] in row.scores.values]
    return rows, np.array([[row.scores.values[own] for own in columns] for row in rows], float)


def agreement_of(rows: Sequence[Row], unit: str, seed: int) -> Agreement | None:
    rows, volumes = volumes_of(rows, unit)
    if len(rows) < _LEAST_CASES:
        return None
    patients, terms = [row.patient for row in rows], _terms(volumes)
    sums = np.vstack([terms.sum(axis=0), drawn_sums(terms, patients, seed)])
    count, squares, row_squares, reference, predicted = sums.T
    with np.errstate(invalid="ignore", divide="ignore"):
        bias = (predicted - reference) / count
        # (a - b)^2 is 2 (a^2 + b^2) - (a + b)^2.
        sd = np.sqrt(np.maximum(2 * squares - row_squares - count * bias**2, 0) / (count - 1))
    limits = (bias - LIMIT_DEVIATIONS * sd, bias + LIMIT_DEVIATIONS * sd)
    estimates = (
        Estimate(float(own[0]), *interval(own[1:], len(set(patients))))
        if np.isfinite(own[0])
        else Estimate(None, None, None)
        for own in (bias, *limits, _icc(sums))
    )
    return Agreement(unit, len(rows), len(set(patients)), float(sd[0]), *estimates)


def icc(ratings: Floats) -> float:
    """ICC(2,1): two-way random effects, absolute agreement, one rating. A column is a rater."""
    return float(_icc(_terms(ratings).sum(axis=0, keepdims=True))[0])


def _terms(ratings: Floats) -> Floats:
    """Their sums over any rows give those rows' analysis of variance."""
    centred = ratings - ratings.mean()  # Else large volumes would leave the squares no precision.
    squares = (centred**2).sum(axis=1), centred.sum(axis=1) ** 2
    return np.column_stack([np.ones(len(ratings)), *squares, centred])


def _icc(sums: Floats) -> Floats:
    """For each row, which holds sums of `_terms`."""
    (count, squares, row_squares), by_rater = sums.T[:3], sums.T[3:]
    raters = len(by_rater)
    of_mean = by_rater.sum(axis=0) ** 2 / (count * raters)
    between_cases = row_squares / raters - of_mean
    between_raters = (by_rater**2).sum(axis=0) / count - of_mean
    with np.errstate(invalid="ignore", divide="ignore"):
        error = (squares - of_mean - between_cases - between_raters) / ((count - 1) * (raters - 1))
        cases, shift = between_cases / (count - 1), between_raters / (raters - 1)
        found: Floats = (cases - error) / (
            cases + (raters - 1) * error + raters * (shift - error) / count
        )
    return found
