"""Summaries of a metric over the cases, with intervals that count patients and not scans."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from statistics import fmean

import numpy as np

from segnet.evaluation.pairs import Subset
from segnet.evaluation.scoring import Results, Row
from segnet.volumes.geometry import Floats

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
    sparse: int = 0  # Cases whose scores rest on sparse labels.


def by_set_and_class(rows: Sequence[Row]) -> list[list[Row]]:
    groups: dict[tuple[Subset, str], list[Row]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row.subset == "training", row.subset == "unlabelled")):
        groups[row.subset, row.name].append(row)
    return list(groups.values())


def summary_of(rows: Sequence[Row], results: Results) -> ClassSummary:
    """The rows are of one set and class."""
    patients = [row.patient for row in rows]
    table = np.array([[row.scores.values.get(m) for m in results.metrics] for row in rows], float)
    return ClassSummary(
        rows[0].subset,
        rows[0].name,
        len(set(patients)),
        Counter(row.scores.status for row in rows),
        spreads_of(table, patients, results),
        sum(row.scores.sparse for row in rows),
    )


def mean_dice(summaries: Sequence[ClassSummary], results: Results) -> dict[Subset, float]:
    """Over the cases, and then over the classes. Regions do not count."""
    means = defaultdict(list)
    for summary in summaries:
        if summary.name not in results.scheme.regions and "dice" in summary.metrics:
            means[summary.subset].append(summary.metrics["dice"].mean)
    return {subset: fmean(own) for subset, own in means.items()}


def spreads_of(table: Floats, patients: Sequence[str], results: Results) -> dict[str, Spread]:
    """The table has a row for each case and a column for each metric, with NaN for no value."""
    known = ~np.isnan(table)
    counted = known.any(axis=1)
    if not counted.any():
        return {}
    parts = np.hstack([np.nan_to_num(table), known])[counted]
    sums, cases = np.hsplit(
        drawn_sums(parts, list(compress(patients, np.ravel(counted))), results.seed), 2
    )
    spreads = {}
    for column, metric in enumerate(results.metrics):
        if (values := table[known[:, column], column]).size:
            least, q1, median, q3, most = np.percentile(values, (0, 25, 50, 75, 100)).tolist()
            count = len(set(compress(patients, known[:, column])))
            with np.errstate(invalid="ignore"):  # A draw may hold no case with this metric.
                low, high = interval(sums[:, column] / cases[:, column], count)
            sd = float(values.std(ddof=1)) if values.size > 1 else None
            spreads[metric] = Spread(
                values.size, float(values.mean()), low, high, median, sd, q1, q3, least, most, count
            )
    return spreads


def drawn_sums(table: Floats, patients: Sequence[str], seed: int) -> Floats:
    """The columns' sums in each draw of a bootstrap. A patient's rows are drawn together."""
    owners = np.unique(patients, return_inverse=True)[1]
    count = owners.max() + 1
    sums = np.zeros((count, table.shape[1]))
    np.add.at(sums, owners, table)
    random, found = np.random.default_rng(seed), []
    for part in np.array_split(np.arange(RESAMPLES), RESAMPLES * count // _DRAWN_AT_ONCE + 1):
        drawn = (
            random.integers(count, size=(len(part), count)) + count * np.arange(len(part))[:, None]
        )
        times = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(float)
        found.append(times @ sums)
    return np.concatenate(found)


def interval(draws: Floats, patients: int) -> tuple[float, float] | tuple[None, None]:
    """The middle 95% of those draws that have a value."""
    if patients < LEAST_PATIENTS or not np.isfinite(draws).any():
        return None, None
    low, high = np.percentile(draws[np.isfinite(draws)], (2.5, 97.5)).tolist()
    return low, high
