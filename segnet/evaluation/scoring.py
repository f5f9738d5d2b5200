"""Scoring all cases: a row for each case and class."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

from segnet.config.schema import Evaluation
from segnet.data.labels import ReadOptions
from segnet.data.not_drawn import classes_not_drawn
from segnet.data.reviewed import began_as_prediction
from segnet.errors import UserError
from segnet.evaluation import promise12
from segnet.evaluation.metrics import IN_VOXELS, LESIONS, METRICS, Scores, masks_by_class, scores_of
from segnet.evaluation.pairs import EvalCase, Subset, read_pair
from segnet.labels.resolve import as_one_structure, resolve_for_scoring
from segnet.labels.scheme import LabelScheme, count_values
from segnet.labels.sparsity import sparsity_of
from segnet.runtime.parallel import ErrorCollector, for_each
from segnet.text import join_some
from segnet.volumes.notices import Notice, collect_notices, log_notices
from segnet.volumes.volume import LabelMap

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Row:
    case: str
    name: str  # Of the class or region.
    scores: Scores
    subset: Subset
    patient: str
    columns: Mapping[str, str] = field(default_factory=dict)  # What else is known of the case.


@dataclass(frozen=True)
class Results:
    rows: list[Row]
    scheme: LabelScheme
    options: Evaluation
    seed: int
    assisted: Sequence[str] = ()  # The cases whose labels began as predictions.
    name: str = "predictions"  # Of the masks of `rows`.
    compared: Mapping[str, list[Row]] = field(default_factory=dict)  # Each in the order of `rows`.

    @property
    def by_masks(self) -> dict[str, list[Row]]:
        return {self.name: self.rows, **self.compared}

    @cached_property
    def unmeasured(self) -> list[str]:
        """The cases with no millilitres, since a size was only assumed, or they are 2D."""
        rows = (row for row in self.rows if row.scores.values and not row.scores.sparse)
        return list(dict.fromkeys(row.case for row in rows if "label_ml" not in row.scores.values))

    @cached_property
    def sparse(self) -> list[str]:
        """The cases whose scores rest on sparse labels."""
        return list(dict.fromkeys(row.case for row in self.rows if row.scores.sparse))

    @cached_property
    def metrics(self) -> list[str]:
        scored = {metric for row in chain(*self.by_masks.values()) for metric in row.scores.values}
        in_voxels = self.unmeasured or "hd_voxels" in scored
        voxels = [own for own in IN_VOXELS.values() if own in scored and in_voxels]
        lesions = LESIONS if self.options.lesions else ()
        challenge = promise12.COLUMNS if self.options.promise12 else ()
        return [*METRICS, *lesions, *challenge, *voxels]


@dataclass(frozen=True)
class _Scored:
    cases: list[EvalCase]  # One case, with each of its predictions.
    by_prediction: list[dict[str, Scores]]
    values: list[set[int]]  # Of each prediction, and after each of the labels.
    notices: list[Notice]


def score_cases(
    by_masks: Mapping[str, Sequence[EvalCase]],
    reading: ReadOptions,
    options: Evaluation,
    threads: int,
    seed: int,
) -> Results:
    """Each set of masks has a name, and the same cases. The first is compared with the others."""
    (first, cases), *_ = by_masks.items()
    alike = {own[0].name: list(own) for own in zip(*by_masks.values(), strict=True)}

    def work(case: EvalCase) -> _Scored:
        for one in alike[case.name]:
            if one.source.problem:
                raise one.source.problem
        scores, values = [], []
        with collect_notices() as notices:
            for one in alike[case.name]:
                mask, labels = read_pair(one, one.prediction, reading)
                values.append(_values(mask, one.prediction, reading.scheme))
                values.append(_values(labels, case.source.label_files[0], reading.scheme))
                scheme = resolve_for_scoring(reading.scheme, chain(*values))
                scores.append(score_pair(mask, labels, scheme, options))
            return _Scored(alike[case.name], scores, values, notices)

    # Resolved first, since a mistake in the settings is no case's problem.
    declared = resolve_for_scoring(reading.scheme, ())
    if any(case.source.structures and not case.own for case in cases):
        log.info("The predictions' values are read as: %s. data.classes sets them.", declared)
    scored = for_each(cases, work, threads)
    files = [values for one in scored for values in one.values]
    if binary := as_one_structure(reading.scheme, files):
        return score_cases(by_masks, replace(reading, scheme=binary), options, threads, seed)
    log_notices(notice for one in scored for notice in one.notices)
    # A class that was not drawn may be in no file.
    named = (name for case in cases for name in case.source.not_drawn)
    scheme = resolve_for_scoring(
        reading.scheme, chain(*files, map(int, filter(str.isdecimal, named)))
    )
    rows: dict[str, list[Row]] = {name: [] for name in by_masks}
    problems = ErrorCollector(len(scored))
    for one in scored:
        with problems.catching(one.cases[0].name):
            for own, found in zip(rows.values(), _rows(one, scheme), strict=True):
                own += found
    problems.refuse()
    assisted = [case.name for case in cases if began_as_prediction(case.source)]
    return Results(rows.pop(first), scheme, options, seed, assisted, first, rows)


def _rows(one: _Scored, scheme: LabelScheme) -> Iterator[list[Row]]:
    """For each prediction."""
    source = one.cases[0].source
    unscored = scheme.scored_with(classes_not_drawn(source, one.values[1], scheme))
    patient, empty = source.patient or source.name, Scores("both_empty")
    for case, found in zip(one.cases, one.by_prediction, strict=True):
        scores = found | dict.fromkeys(unscored, Scores("not_drawn"))
        yield [
            Row(case.name, name, scores.get(name, empty), case.subset, patient, source.columns)
            for name in scheme.scored
        ]


def score_pair(
    mask: LabelMap, labels: LabelMap, scheme: LabelScheme, options: Evaluation
) -> dict[str, Scores]:
    found, sparsity = {}, sparsity_of(labels, scheme)
    for name, masks in masks_by_class(mask, labels, scheme):
        found[name] = scores_of(masks, options, sparsity)
        if options.promise12 and masks.grid.spacing_known and not sparsity.is_sparse:
            found[name].values.update(promise12.promise12_scores(masks))
    return found


def _values(labels: LabelMap, path: Path, scheme: LabelScheme) -> set[int]:
    values = set(count_values(labels))
    if not scheme.is_open and (unknown := scheme.unknown_values(values)):
        raise UserError(
            f"value {join_some(unknown)} is in none of the classes, {scheme}  {path}",
            remedy="add each value to data.classes, under background if it is not to be scored.",
        )
    return values
