"""Whether the cases agree with one another, and what the user says of those that do not."""

import logging
from collections.abc import Iterator
from dataclasses import replace

from segnet.config.schema import Data
from segnet.data.contradictions import contradictions
from segnet.data.dataset import Dataset
from segnet.data.labels import structure_names
from segnet.data.swaps import Finding
from segnet.errors import UserError
from segnet.io.reading import holds_contours
from segnet.runtime.parallel import ErrorCollector
from segnet.text import did_you_mean, join_some, plural

log = logging.getLogger(__name__)

_IF_MEANT = UserError(
    "Cases that contradict the rest, or themselves, would mislead the plan and the model.",
    remedy="otherwise, list them in data.exclude or, if they are meant, in data.allow_unusual.",
)


def check_agreement(dataset: Dataset, data: Data) -> Dataset:
    """It comes back with the unusual cases that the user allows, which the plan leaves out."""
    problems = ErrorCollector(len(dataset.pool) + len(dataset.test))
    allowed = {case.name for case in dataset.pool if case.case.allow_unusual}
    found = contradictions(dataset, data)
    refused = [(name, error) for name, error in found if name not in allowed]
    for name, error in (*refused, *_missing_structures(dataset, data)):
        problems.add(name, error)
    _warn_of_unknown_names(dataset, data)
    problems.refuse([_IF_MEANT] if refused else [])
    if unusual := sorted({name for name, _ in found}):
        log.info("Unusual, as allowed, and left out of the planning: %s", join_some(unusual, 20))
    return replace(dataset, unusual=frozenset(unusual))


def _missing_structures(dataset: Dataset, data: Data) -> Iterator[Finding]:
    """With no file or segment, it may be absent or not drawn. An empty one says that it is absent.

    A label map cannot tell the two apart, so those that lack a usual class are only named.
    """
    scheme, said = dataset.scheme, data.missing_structures
    by_class = said if isinstance(said, dict) else {}
    explained = {scheme.named(name, "data.missing_structures") for name in by_class}
    if isinstance(said, str):
        return
    everyone = [*dataset.cases, *dataset.test]
    listed = structure_names([case.case for case in everyone])
    values = {
        case: set(map(scheme.value_of_structure, own))
        for case, own in listed.items()
        if own is not None
    }
    drawn = {case.name: set(case.structures(scheme)) for case in dataset.cases}
    # Planning systems start each patient with a list of structures, and leave some undrawn.
    contoured = {c.name for c in dataset.cases if c.case.label and holds_contours(c.case.label)}
    for name in (name for name in scheme.foreground_names if name not in explained):
        told = {case.name for case in everyone if name in case.not_drawn}
        lacking = [case for case, own in values.items() if scheme.values[name][0] not in own]
        having = sum(name in own for own in drawn.values())
        if having or len(lacking) < len(values):
            yield from ((case, _no_structure(name)) for case in lacking if case not in told)
        unsure = (case for case in drawn if case not in values or case in contoured)
        known = {*lacking, *told, *(case.name for case in dataset.cases if case.is_sparse)}
        empty = [case for case in unsure if name not in drawn[case] and case not in known]
        if empty and having > len(drawn.keys() - told) / 2:
            log.warning(
                "class %s is drawn in %s, but not in %s, where it trains as background. If it is "
                "there, list them in data.not_drawn; if not, set "
                "data.missing_structures: {%s: absent}.",
                name,
                plural(having, "case"),
                join_some(empty, 50),
                name,
            )


def _no_structure(name: str) -> UserError:
    return UserError(
        f"has no file or segment for '{name}', which other cases have",
        remedy="if such a structure is not there, set data.missing_structures: absent, for all or "
        "by class, as in {tumour: absent}. If it was only not drawn, write not_drawn there, or "
        "list these cases in data.not_drawn.",
    )


def _warn_of_unknown_names(dataset: Dataset, data: Data) -> None:
    names = [case.name for case in (*dataset.pool, *dataset.test)]
    listed = () if isinstance(data.allow_unusual, bool) else data.allow_unusual
    for name in sorted(set(listed) - set(names)):
        log.warning("data.allow_unusual: there is no case '%s'.%s", name, did_you_mean(name, names))
