"""Summaries of a metric over the cases, and of the differences between two sets of masks."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from statistics import fmean

import numpy as np

from segnet.evaluation.metrics import OVERLAPS, Scores
from segnet.evaluation.pairs import Subset
from segnet.evaluation.scoring import Results, Row

RESAMPLES = 10_000
# A bootstrap knows only the spread of its sample. With fewer, it is far too sure of the mean.
LEAST_PATIENTS = 10
_DRAWN_AT_ONCE = 2**21


@dataclass(frozen=True)
class Spread:
    cases: int
    mean: float
    ci_low: float | None  # The mean's 95% interval; there is none for too few patients.
    ci_high: float | None
    median: float
    sd: float | None
    q1: float
    q3: float
    min: float
    max: float
    patients: int


@dataclass(frozen=True)
class ClassSummary:
    subset: Subset  # Training cases are never pooled with others.
    name: str
    patients: int
    statuses: Counter[str]
    metrics: dict[str, Spread]
    differences: dict[str, Spread]  # The predictions less those that they are compared with.
    sparse: int = 0  # Cases whose scores rest on sparse labels.


def summarise(results: Results) -> list[ClassSummary]:
    groups: dict[tuple[Subset, str], list[Row]] = defaultdict(list)
    for row in sorted(
        results.rows, key=lambda row: (row.subset == "training", row.subset == "unlabelled")
    ):
        groups[row.subset, row.name].append(row)
    return [
        ClassSummary(
            subset,
            name,
            len({row.patient for row in rows}),
            Counter(row.scores.status for row in rows),
            _spreads(rows, results, lambda row, metric: row.scores.values.get(metric)),
            _spreads(rows, results, _difference),
            sum(row.scores.sparse for row in rows),
        )
        for (subset, name), rows in groups.items()
    ]


def mean_dice(summaries: Sequence[ClassSummary], results: Results) -> dict[Subset, float]:
    """Over the cases, and then over the classes. Regions do not count."""
    means = defaultdict(list)
    for summary in summaries:
        if summary.name not in results.scheme.regions and "dice" in summary.metrics:
            means[summary.subset].append(summary.metrics["dice"].mean)
    return {subset: fmean(own) for subset, own in means.items()}


def _difference(row: Row, metric: str) -> float | None:
    if row.compared is None or not (row.scores.values or row.compared.values):
        return None
    own, other = (_or_perfect(scores, metric) for scores in (row.scores, row.compared))
    return None if own is None or other is None else own - other


def _or_perfect(scores: Scores, metric: str) -> float | None:
    """Beside the other's false alarm, rightly finding nothing is perfect."""
    if scores.status != "both_empty":
        return scores.values.get(metric)
    return 100.0 if "promise12" in metric else float(metric in (*OVERLAPS, "surface_dice"))


def _spreads(
    rows: Sequence[Row], results: Results, value: Callable[[Row, str], float | None]
) -> dict[str, Spread]:
    table = np.array([[value(row, metric) for metric in results.metrics] for row in rows], float)
    known = ~np.isnan(table)
    counted = known.any(axis=1)
    if not counted.any():
        return {}
    patients = [row.patient for row, counts in zip(rows, counted, strict=True) if counts]
    low, high = _intervals(table[counted], patients, results.seed)
    spreads = {}
    for column, metric in enumerate(results.metrics):
        if (values := table[known[:, column], column]).size:
            least, q1, median, q3, most = np.percentile(values, (0, 25, 50, 75, 100)).tolist()
            count = len(set(compress((row.patient for row in rows), known[:, column])))
            spreads[metric] = Spread(
                values.size,
                float(values.mean()),
                low[column] if count >= LEAST_PATIENTS else None,
                high[column] if count >= LEAST_PATIENTS else None,
                median,
                float(values.std(ddof=1)) if values.size > 1 else None,
                q1,
                q3,
                least,
                most,
                count,
            )
    return spreads


def _intervals(
    table: np.ndarray, patients: Sequence[str], seed: int
) -> tuple[list[float], list[float]]:
    """A percentile bootstrap of each column's mean. A patient's cases are drawn together."""
    owners = np.unique(patients, return_inverse=True)[1]
    count = owners.max() + 1
    sums, cases = np.zeros((2, count, table.shape[1]))
    np.add.at(sums, owners, np.nan_to_num(table))
    np.add.at(cases, owners, ~np.isnan(table))
    random, means = np.random.default_rng(seed), []
    for part in np.array_split(range(RESAMPLES), RESAMPLES * count // _DRAWN_AT_ONCE + 1):
        drawn = (
            random.integers(count, size=(len(part), count)) + count * np.arange(len(part))[:, None]
        )
        times = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(float)
        with np.errstate(invalid="ignore"):  # A draw may hold no case with this metric.
            means.append(times @ sums / (times @ cases))
    columns = (column[~np.isnan(column)] for column in np.concatenate(means).T)
    ends = [np.percentile(own, (2.5, 97.5)).tolist() if own.size else [0, 0] for own in columns]
    return [low for low, _ in ends], [high for _, high in ends]
