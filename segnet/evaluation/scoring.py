"""Scoring all cases: a row for each case and class."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from segnet.cases.classes import Classes, count_values
from segnet.cases.problems import for_each
from segnet.config.schema import Data, Evaluation
from segnet.errors import UserError, listed
from segnet.evaluation import promise12
from segnet.evaluation.metrics import LESIONS, METRICS, Scores, masks_by_class, scores_of
from segnet.evaluation.pairs import Entry, Seen, read_pair
from segnet.volumes.remarks import Remark, collecting, say
from segnet.volumes.volume import LabelMap

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Row:
    case: str
    name: str  # Of the class or region.
    scores: Scores
    compared: Scores | None
    seen: Seen
    patient: str


@dataclass(frozen=True)
class Results:
    rows: list[Row]
    classes: Classes
    options: Evaluation
    seed: int

    @property
    def metrics(self) -> list[str]:
        more = (LESIONS * self.options.lesions, promise12.COLUMNS * self.options.promise12)
        return [*METRICS, *more[0], *more[1]]


@dataclass(frozen=True)
class _Scored:
    entry: Entry
    by_prediction: list[dict[str, Scores]]
    values: set[int]
    remarks: list[Remark]


def score_cases(
    entries: Sequence[Entry],
    data: Data,
    options: Evaluation,
    threads: int,
    seed: int,
) -> Results:
    def work(entry: Entry) -> _Scored:
        if entry.case.problem:
            raise entry.case.problem
        scores, values = [], set[int]()
        with collecting() as remarks:
            for prediction in filter(None, [entry.prediction, entry.compared]):
                mask, labels = read_pair(entry, prediction, data)
                values |= _values(mask, prediction, data)
                values |= _values(labels, entry.case.label_files[0], data)
                scores.append(score_pair(mask, labels, _classes(data, values), options))
            return _Scored(entry, scores, values, remarks)

    declared = _classes(data, ())  # A mistake in the settings is no case's problem.
    if any(entry.case.structures and not entry.own for entry in entries):
        log.info("The predictions' values are read as: %s. data.classes sets them.", declared)
    scored = for_each(entries, work, threads)
    say(remark for case in scored for remark in case.remarks)
    classes, rows = _classes(data, {value for case in scored for value in case.values}), []
    for case in scored:
        for name in classes.scored:
            own, *other = (found.get(name, Scores("both_empty")) for found in case.by_prediction)
            patient = case.entry.case.patient or case.entry.name
            rows.append(
                Row(case.entry.name, name, own, next(iter(other), None), case.entry.seen, patient)
            )
    return Results(rows, classes, options, seed)


def score_pair(
    mask: LabelMap, labels: LabelMap, classes: Classes, options: Evaluation
) -> dict[str, Scores]:
    found = {}
    for name, masks in masks_by_class(mask, labels, classes):
        found[name] = scores_of(masks, options)
        if options.promise12:
            found[name].values.update(promise12.promise12_scores(masks))
    return found


def _values(labels: LabelMap, path: Path, data: Data) -> set[int]:
    values = set(count_values(labels))
    if data.classes and (strays := (classes := Classes.declared(data)).strays(values)):
        raise UserError(
            f"value {listed(strays)} is in none of the classes, {classes}  {path}",
            remedy="add each value to data.classes, under background if it is not to be scored.",
        )
    return values


def _classes(data: Data, values: Iterable[int]) -> Classes:
    """Unless classes are declared, each value but 0 is one, and regions name them by value."""
    if not data.classes:
        if data.ignore_label == 0:
            raise UserError(
                "data.ignore_label is 0, so the background's value is not known",
                remedy="name it, as in data.classes: {background: 1, liver: 2}.",
            )
        members = [name for region in data.regions.values() for name in region]
        if words := [name for name in members if not name.removeprefix("-").isdecimal()]:
            raise UserError(
                f"data.regions: there is no class '{words[0]}'",
                remedy="give label values, or name the classes in data.classes.",
            )
        known = {*values, *map(int, members)}
        # Where all is empty, each case still gets a row that says so.
        scored = known - {0, data.ignore_label} or {1} - {data.ignore_label}
        found = {str(value): (value,) for value in sorted(scored)}
        data = data.model_copy(update={"classes": found})
    return Classes.declared(data).with_regions(data.regions)
