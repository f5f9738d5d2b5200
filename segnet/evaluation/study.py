"""All statistics of one call: for each set of masks, subgroup, set of cases and class."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from segnet.evaluation.agreement import Agreement, agreement_of, volume_unit
from segnet.evaluation.paired import Difference, differences_of, holm
from segnet.evaluation.pairs import Subset
from segnet.evaluation.scoring import Results, Row
from segnet.evaluation.statistics import ClassSummary, by_set_and_class, summary_of
from segnet.evaluation.subgroups import Subgroup


@dataclass(frozen=True)
class Entry:
    masks: str
    subgroup: Subgroup | None  # None stands for all cases.
    rows: list[Row]
    summary: ClassSummary
    agreement: Agreement | None
    differences: dict[str, Difference]  # The first masks less these. Empty for the first.


@dataclass(frozen=True)
class Study:
    results: Results
    subgroups: Sequence[Subgroup]
    entries: Sequence[Entry]

    @property
    def by(self) -> list[str]:
        return list(dict.fromkeys(subgroup.column for subgroup in self.subgroups))

    @property
    def summaries(self) -> list[ClassSummary]:
        """Of the first masks, in all cases."""
        own = (entry for entry in self.entries if entry.masks == self.results.name)
        return [entry.summary for entry in own if not entry.subgroup]

    @property
    def subsets(self) -> list[Subset]:
        return list(dict.fromkeys([self.leading, *(e.summary.subset for e in self.entries)]))

    @cached_property
    def leading(self) -> Subset:
        """The set that figures show: the largest that the model did not learn from, if any."""
        sizes = Counter(row.subset for row in self.results.rows)
        return min(sizes, key=lambda own: (own == "training", own == "unlabelled", -sizes[own]))

    def of(self, subset: Subset, masks: str | None = None) -> list[Entry]:
        """By class, then by subgroup, then by masks."""
        classes = list(self.results.scheme.scored)
        subgroups = [None, *self.subgroups]
        return sorted(
            (e for e in self.entries if e.summary.subset == subset and masks in (None, e.masks)),
            key=lambda e: (classes.index(e.summary.name), subgroups.index(e.subgroup)),
        )

    def side_by_side(self, subset: Subset) -> dict[tuple[str, Subgroup | None], dict[str, Entry]]:
        """By class and subgroup, the entry of each set of masks that has one."""
        found: dict[tuple[str, Subgroup | None], dict[str, Entry]] = defaultdict(dict)
        for entry in self.of(subset):
            found[entry.summary.name, entry.subgroup][entry.masks] = entry
        return dict(found)


def study_of(results: Results, subgroups: Sequence[Subgroup] = ()) -> Study:
    firsts, unit = {(row.case, row.name): row for row in results.rows}, volume_unit(results)

    def entry(masks: str, subgroup: Subgroup | None, rows: list[Row]) -> Entry:
        pairs = [(firsts[row.case, row.name], row) for row in rows]
        differences = differences_of(pairs, results) if masks in results.compared else {}
        agreement = agreement_of(rows, unit, results.seed)
        return Entry(masks, subgroup, rows, summary_of(rows, results), agreement, differences)

    entries = [
        entry(masks, subgroup, own)
        for masks, rows in results.by_masks.items()
        for subgroup in (None, *subgroups)
        for own in by_set_and_class([r for r in rows if not subgroup or subgroup.holds(r.columns)])
    ]
    _correct(entries)
    return Study(results, subgroups, entries)


def _correct(entries: Sequence[Entry]) -> None:
    """A family is one metric's tests in all classes and compared masks.

    The subgroups of a column make a family of their own, so asking for them changes no other P.
    """
    families: dict[tuple[Subset, str | None, str], list[tuple[Entry, float]]] = defaultdict(list)
    for entry in entries:
        column = entry.subgroup.column if entry.subgroup else None
        for metric, difference in entry.differences.items():
            if difference.p is not None:
                families[entry.summary.subset, column, metric].append((entry, difference.p))
    for (_, _, metric), family in families.items():
        for (entry, _), p in zip(family, holm([p for _, p in family]), strict=True):
            own = entry.differences
            own[metric] = replace(own[metric], p_holm=p, tests=len(family))
