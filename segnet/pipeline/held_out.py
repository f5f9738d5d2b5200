"""Keeping a model's held-out Dice beside it, for its card."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path
from statistics import fmean, stdev

from segnet.data.case import Case
from segnet.data.patients import patients_of
from segnet.data.reviewed import began_as_prediction
from segnet.evaluation.metrics import Dice
from segnet.evaluation.scoring import Results
from segnet.inference.records import records_by_mask
from segnet.project import MasksToScore, Project
from segnet.stored.card import ClassDice, HeldOutScores

log = logging.getLogger(__name__)


def record_held_out(
    project: Project,
    subset: str,
    masks: Mapping[str, tuple[Case, Path]],
    scores: Mapping[str, Dice],
    sparse: Collection[str],
) -> None:
    """`scores` are of the held-out cases, by name.

    Only masks of the finished model count, in its own folder.
    """
    folders, paths = [run.run_dir for run in project.runs], [masks[name][1] for name in scores]
    is_at_home = all(path.is_relative_to(project.run_dir.path) for path in paths)
    if subset not in ("validation", "test") or not is_at_home:
        return
    if not all(folder.is_finished for folder in folders):
        return
    records = [one for path, own in records_by_mask(paths).items() for one in own.origins(path)]
    weights = {folder.card().weights_checksum for folder in folders}
    if {checksum for record in records for checksum in record.weights} != weights:
        return
    cases = [masks[name][0] for name in scores]
    names = dict.fromkeys(name for dice in scores.values() for name in dice)
    found = HeldOutScores(
        weights=tuple(sorted(weights)),
        inference=records[0].inference or {},
        cases=len(cases),
        patients=len(set(patients_of(cases, project.config.data).values())),
        dice={name: _summary([d[name] for d in scores.values() if name in d]) for name in names},
        sparse=sum(name in sparse for name in scores),
        assisted=sum(map(began_as_prediction, cases)),
    )
    try:
        project.run_dir.save_scores(subset, found)
    except OSError as error:
        log.warning("the model's card does not get these scores: %s", error)


def record_evaluated(project: Project, masks: MasksToScore, results: Results) -> None:
    scores: dict[str, Dice] = {}
    for row in results.rows:
        if row.subset == "held_out" and "dice" in row.scores.values:
            scores.setdefault(row.case, {})[row.name] = row.scores.values["dice"]
    found = {case.name: (case.source, case.prediction) for case in masks.cases}
    record_held_out(project, masks.subset, found, scores, results.sparse)


def _summary(values: list[float]) -> ClassDice:
    spread = round(stdev(values), 4) if len(values) > 1 else None
    return ClassDice(mean=round(fmean(values), 4), sd=spread, cases=len(values))
