"""The tables that a paper needs, as plain text in cells. `markup` and the page render them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from segnet.evaluation.agreement import LIMIT_DEVIATIONS, Agreement
from segnet.evaluation.findings import cases_of, estimate, p_value, too_small, with_interval
from segnet.evaluation.pairs import Subset
from segnet.evaluation.statistics import LEAST_PATIENTS, Spread
from segnet.evaluation.study import Entry, Study
from segnet.evaluation.subgroups import Subgroup
from segnet.report.headings import COLUMNS, main_metrics, subgroup_name, subgroups_heading

Cells = list[str]

_INTERVALS = (
    "In parentheses: 95% bootstrap intervals over patients, wherever there are at least "
    f"{LEAST_PATIENTS}. n: cases (patients)."
)
_SHORT_FORMS = "HD95: 95th-percentile Hausdorff distance. ASSD: average symmetric surface distance."


@dataclass(frozen=True)
class Table:
    kind: str  # scores, differences or agreement
    caption: str
    head: Cells
    rows: list[Cells]
    names: int  # How many of the first columns hold names, and not numbers.
    note: str

    @property
    def printed_rows(self) -> list[Cells]:
        """A name that the row above has too is left out."""
        return [
            [
                "" if n < self.names and row[: n + 1] == above[: n + 1] else c
                for n, c in enumerate(row)
            ]
            for above, row in zip([[], *self.rows], self.rows, strict=False)
        ]


def paper_tables(study: Study) -> list[Table]:
    makers = (_side_by_side if study.results.compared else _scores, _differences, _agreement)
    tables = (make(study, subset) for subset in study.subsets for make in makers)
    return [table for table in tables if table.rows]


def volume_digits(agreements: Iterable[Agreement]) -> int:
    """So that the widest of the limits has three figures."""
    widest = max(abs(own.bias.value or 0) + LIMIT_DEVIATIONS * own.sd for own in agreements)
    return min(max(2 - math.floor(math.log10(widest or 1)), 0), 4)


def _scores(study: Study, subset: Subset) -> Table:
    metrics, rows = main_metrics(study), []
    for entry in study.of(subset):
        spreads = [entry.summary.metrics.get(metric) for metric in metrics]
        if spreads[0]:
            cells = (_cell(own, spreads, m) for own, m in zip(spreads, metrics, strict=True))
            place = _place(entry.summary.name, entry.subgroup, study)
            rows.append([*place, _count(spreads), *cells])
    head = [*_place_head(study), "n", *(COLUMNS[metric][0] for metric in metrics)]
    caption = f"Mean scores of {study.results.name} on {_cases(study, subset)}."
    return Table("scores", caption, head, rows, len(_place_head(study)), _note(study, subset))


def _side_by_side(study: Study, subset: Subset) -> Table:
    found, rows = study.side_by_side(subset), []
    names = _present(study.results.by_masks, found.values())
    for metric in main_metrics(study):
        for (name, subgroup), entries in found.items():
            spreads = [
                entries[n].summary.metrics.get(metric) if n in entries else None for n in names
            ]
            if any(spreads):
                cells = (_cell(own, spreads, metric) for own in spreads)
                place = _place(name, subgroup, study)
                rows.append([COLUMNS[metric][0], *place, _count(spreads), *cells])
    place = ["Metric", *_place_head(study)]
    caption = f"Mean scores on {_cases(study, subset)}."
    return Table("scores", caption, [*place, "n", *names], rows, len(place), _note(study, subset))


def _differences(study: Study, subset: Subset) -> Table:
    found, rows, first = study.side_by_side(subset), [], study.results.name
    names = _present(study.results.compared, found.values())
    for metric in main_metrics(study):
        for (name, subgroup), entries in found.items():
            each = [entries[n].differences.get(metric) if n in entries else None for n in names]
            if any(each):
                rows.append([COLUMNS[metric][0], *_place(name, subgroup, study), _count(each)])
                for own in each:
                    rows[-1] += [
                        _cell(own, each, metric, "+"),
                        p_value(own.p_holm if own else None),
                    ]
    place = ["Metric", *_place_head(study)]
    head = [*place, "n", *(heading for name in names for heading in (f"vs {name}", "P"))]
    caption = f"Paired differences on {_cases(study, subset)}: {first} minus the named masks."
    note = (
        f"{_intervals(study, subset)} P: two-sided Wilcoxon signed-rank test on the patients' mean "
        "differences, Holm-adjusted within each metric"
        + (", and for subgroups apart from the rows for all cases." if study.by else ".")
        + " The intervals are not adjusted."
    )
    return Table("differences", caption, head, rows, len(place), note)


def _agreement(study: Study, subset: Subset) -> Table:
    found = [(entry, entry.agreement) for entry in study.of(subset) if entry.agreement]
    several, rows = bool(study.results.compared), []
    for entry, own in found:
        bias, icc = own.bias, own.icc
        digits = volume_digits(a for e, a in found if e.summary.name == entry.summary.name)
        limits = (f"{limit.value:+z.{digits}f}" for limit in (own.lower_limit, own.upper_limit))
        rows.append(
            [
                *_place(entry.summary.name, entry.subgroup, study),
                *[entry.masks] * several,
                f"{own.cases} ({own.patients})",
                estimate(bias.value, bias.ci_low, bias.ci_high, digits, "+"),
                " to ".join(limits),
                estimate(icc.value, icc.ci_low, icc.ci_high, 3),
            ]
        )
    place, unit = [*_place_head(study), *["Masks"] * several], found[0][1].unit if found else ""
    head = [*place, "n", f"Bias, {unit}", f"Limits of agreement, {unit}", "ICC"]
    caption = f"Agreement of the volumes with the reference's, on {_cases(study, subset)}."
    note = (
        f"{_intervals(study, subset)} Bias: the mean of prediction minus reference. Limits: the "
        f"bias plus and minus {LIMIT_DEVIATIONS} standard deviations. ICC: intraclass correlation "
        "for absolute agreement, ICC(2,1)."
    )
    return Table("agreement", caption, head, rows, len(place), note)


def _present(names: Iterable[str], found: Iterable[Mapping[str, Entry]]) -> list[str]:
    held = {name for entries in found for name in entries}
    return [name for name in names if name in held]


def _place_head(study: Study) -> Cells:
    return ["Class", subgroups_heading(study)] if study.by else ["Class"]


def _place(name: str, subgroup: Subgroup | None, study: Study) -> Cells:
    return [name, subgroup_name(subgroup, study)] if study.by else [name]


def _count(spreads: Sequence[Spread | None]) -> str:
    first = next(filter(None, spreads))
    return f"{first.cases} ({first.patients})"


def _cell(spread: Spread | None, row: Sequence[Spread | None], metric: str, sign: str = "") -> str:
    """It has its own count where that is not the row's."""
    said = with_interval(spread, COLUMNS[metric][1], sign)
    return f"{said}; n = {_count([spread])}" if spread and _count([spread]) != _count(row) else said


def _cases(study: Study, subset: Subset) -> str:
    return cases_of(max((e.summary for e in study.of(subset)), key=lambda s: s.statuses.total()))


def _intervals(study: Study, subset: Subset) -> str:
    small = too_small(study, subset)
    return f"{_INTERVALS} {small[0].upper()}{small[1:]}." if small else _INTERVALS


def _note(study: Study, subset: Subset) -> str:
    statuses = {status for entry in study.entries for status in entry.summary.statuses}
    notes = [_intervals(study, subset), *[_SHORT_FORMS] * (len(main_metrics(study)) > 1)]
    if statuses & {"missed", "false_alarm"}:
        notes.append(
            "A class that is missed or falsely found has Dice 0, and the image's diagonal as its "
            "distances."
        )
    if study.results.sparse:
        notes.append("Scores on sparse labels count only the drawn voxels.")
    return " ".join(notes)
