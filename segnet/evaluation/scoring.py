"""Scoring all cases: a row for each case and class."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from segnet.cases.classes import Classes, count_values
from segnet.cases.problems import for_each
from segnet.config.schema import Data, Evaluation
from segnet.evaluation import promise12
from segnet.evaluation.metrics import LESIONS, METRICS, Scores, masks_by_class, scores_of
from segnet.evaluation.pairs import Entry, Seen, read_pair
from segnet.volumes.remarks import Remark, collecting, say
from segnet.volumes.volume import LabelMap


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
                values |= set() if data.classes else {*count_values(mask), *count_values(labels)}
                scores.append(score_pair(mask, labels, _classes(data, values), options))
            return _Scored(entry, scores, values, remarks)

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


def _classes(data: Data, values: Iterable[int]) -> Classes:
    """Unless classes are declared, each value but 0 is one, and regions name them by value."""
    if not data.classes:
        members = (name for region in data.regions.values() for name in region)
        known = {*values, *(int(name) for name in members if name.isdecimal())}
        found = {str(value): (value,) for value in sorted(known - {0, data.ignore_label})}
        data = data.model_copy(update={"classes": found})
    return Classes.declared(data).with_regions(data.regions)
