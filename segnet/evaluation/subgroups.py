"""What else is known of each case, as columns, and the subgroups that a column makes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from segnet.errors import UserError
from segnet.evaluation import promise12
from segnet.evaluation.metrics import IN_VOXELS, LESIONS, METRICS
from segnet.evaluation.pairs import EvalCase
from segnet.text import did_you_mean, join_some, nfc

BLANK = "(blank)"
_MOST_SUBGROUPS = 20
_OWN_COLUMNS = (
    *("case", "class", "labels", "status", "set", "patient", "masks"),
    *(*METRICS, *LESIONS, *IN_VOXELS.values(), *promise12.COLUMNS),
)


@dataclass(frozen=True)
class Subgroup:
    column: str
    value: str

    def __str__(self) -> str:
        return f"{self.column} {self.value}"

    def holds(self, columns: Mapping[str, str]) -> bool:
        return (columns[self.column] or BLANK).casefold() == self.value.casefold()


def with_columns(
    cases: Sequence[EvalCase], folds: Mapping[str, int], rules: Mapping[str, Mapping[str, str]]
) -> list[EvalCase]:
    """Each gets its patient, its fold, the list's other columns, and those of the `rules`."""
    listed = dict.fromkeys(column for case in cases for column in case.source.columns)
    taken = {*_OWN_COLUMNS, *(["fold"] if folds else [])}
    headings = {own: f"list_{own}" if own.casefold() in taken else own for own in listed}
    headings |= {own: "fold" for own in listed if headings[own].casefold() == "fold"}
    taken |= {"fold", *map(str.casefold, headings.values())}
    if twice := [column for column in rules if column.casefold() in taken]:
        raise UserError(
            f"evaluation.columns: cases.csv has a column '{twice[0]}' already",
            remedy="choose another name for it.",
        )

    def columns(case: EvalCase) -> dict[str, str]:
        known = {"patient": case.source.patient or case.name, "fold": str(folds.get(case.name, ""))}
        known |= {headings[own]: case.source.columns.get(own, "") for own in listed}
        for column, values in rules.items():
            fitting = (value for value, rule in values.items() if re.search(nfc(rule), case.name))
            known[nfc(column)] = next(fitting, "")
        return known

    return [replace(case, source=replace(case.source, columns=columns(case))) for case in cases]


def subgroups_of(cases: Sequence[EvalCase], by: Sequence[str]) -> list[Subgroup]:
    """Letter case does not matter, in a column's name or in its cells."""
    columns = {column.casefold(): column for column in cases[0].source.columns}
    found = []
    for asked in by:
        if (column := columns.get(nfc(asked).strip().casefold())) is None:
            raise UserError(
                f"--by: there is no column '{asked}'.{did_you_mean(asked, columns.values())}",
                details=[f"the columns are {join_some(columns.values(), 30)}"],
                remedy="add it to the list that data.cases names, or make it from the cases' names "
                "with evaluation.columns.",
            )
        found += [Subgroup(column, value) for value in _values(cases, column)]
    return list(dict.fromkeys(found))


def _values(cases: Sequence[EvalCase], column: str) -> list[str]:
    cells = {case.name: case.source.columns[column] for case in cases}
    spelt = {cell.casefold(): cell for cell in reversed(cells.values()) if cell}
    values = sorted(spelt.values(), key=_in_natural_order)
    if not values:
        raise UserError(
            f"--by: the column {column} is empty in all these cases",
            remedy="fill it in, or choose another column.",
        )
    if len(values) > _MOST_SUBGROUPS:
        raise UserError(
            f"--by: the column {column} has {len(values):,} values, and at most {_MOST_SUBGROUPS} "
            f"can be set side by side: {join_some(values)}",
            remedy="add a column that joins them into a few groups, such as under 60 and over.",
        )
    return values if all(cells.values()) else [*values, BLANK]


def _in_natural_order(value: str) -> list[tuple[int, str]]:
    parts = re.findall(r"(\d+)|(\D+)", value.casefold())
    return [(-1, word) if word else (int(number), "") for number, word in parts]
