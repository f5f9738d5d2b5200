"""Which classes were not drawn in a case. They may be there, and lie in its background."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from segnet.config.schema import Data
from segnet.data.case import Case
from segnet.errors import UserError, refuse_together
from segnet.io.reading import holds_contours, read_segment_names
from segnet.labels.scheme import LabelScheme
from segnet.text import did_you_mean, join_some, plural


def with_not_drawn(cases: Sequence[Case], data: Data, prefix: str = "") -> list[Case]:
    """data.not_drawn adds to a list's column. It has these cases' names after the `prefix`."""
    return [
        replace(
            case,
            not_drawn=(*case.not_drawn, *data.not_drawn.get(prefix + case.name, ())),
            missing_structures=data.missing_structures,
        )
        for case in cases
    ]


def check_not_drawn_cases(data: Data, names: Sequence[str]) -> None:
    """A misspelt name would leave its case to teach that the structure is not there."""
    problems = [
        UserError(
            f"data.not_drawn: there is no case '{name}'.{did_you_mean(name, names)}",
            remedy="write each name as it stands in {case}, and a case of data.test as test/NAME.",
        )
        for name in data.not_drawn
        if name not in names
    ]
    refuse_together(problems, f"data.not_drawn names {plural(len(problems), 'unknown case')}")


def classes_not_drawn(case: Case, values: Collection[int], scheme: LabelScheme) -> frozenset[str]:
    """`values` are those that the case's labels hold."""
    if not case.label_files:
        return frozenset()
    empty = {name for name, own in scheme.values.items() if not any(v in values for v in own)}
    listed = scheme.chosen(case.not_drawn, "not_drawn")
    if held := [name for name in listed if name not in empty]:
        raise UserError(
            f"class {join_some(held)} is listed as not drawn, but its labels hold it  "
            f"{join_some(case.label_files, 1)}",
            remedy="take it out of data.not_drawn or of the list's column. If it is drawn only in "
            "part, give the rest the value of data.ignore_label.",
        )
    missing = empty & _not_drawn_if_missing(case, scheme)
    return frozenset(listed).union(missing and missing - _with_own_mask(case, scheme))


def _not_drawn_if_missing(case: Case, scheme: LabelScheme) -> set[str]:
    said = case.missing_structures
    if isinstance(said, dict):
        names = tuple(name for name, meaning in said.items() if meaning == "not_drawn")
        return set(scheme.chosen(names, "data.missing_structures"))
    return set(scheme.foreground_names if said == "not_drawn" else ())


def _with_own_mask(case: Case, scheme: LabelScheme) -> set[str]:
    """An empty file or segment says that the structure is absent.

    An empty contour does not: planning systems start each patient with a list of structures.
    """
    if case.label is None:
        names = list(case.structures)
    else:
        names = [] if holds_contours(case.label) else read_segment_names(case.label) or []
    values = set(map(scheme.value_of_structure, names))
    return {name for name, own in scheme.values.items() if own[0] in values}
