"""A new run's split, by patient, and the checks that make its held-out scores mean something."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path

from segnet.config.schema import Data
from segnet.config.values import Folds
from segnet.data.dataset import Dataset
from segnet.data.patients import OVERRULE, Patients, group_patients
from segnet.data.split import read_folds, split_cases, split_of_started_folds
from segnet.errors import UserError
from segnet.stored.run import Split
from segnet.text import join_some

log = logging.getLogger(__name__)


def patients_in(dataset: Dataset, data: Data) -> Patients:
    checked = [*dataset.pool, *dataset.test]
    return group_patients(
        [own.case for own in checked],
        data.group_by,
        {own.name: own.stats.patient_hash for own in checked},
        {own.name: own.stats.scan_checksum for own in checked},
    )


def split_dataset(
    dataset: Dataset,
    data: Data,
    seed: int,
    before: Split | None,
    other_folds: Mapping[int, Split],
    taught: Collection[str] = (),
) -> Split:
    """`before` is of an earlier run in the same folder, and `other_folds` have been started.

    The `taught` cases trained the model that the run starts from.
    """
    patients, cases = patients_in(dataset, data), [own.case for own in dataset.cases]
    taught = patients.shared([own.name for own in (*dataset.pool, *dataset.test)], taught).keys()
    log.info("Patients: %s", patients)
    if kept := split_of_started_folds(cases, data, patients, other_folds):
        log.warning(
            "the folds that were started part some patients, and this one must fit them. Those "
            "cases are not scored as held out; --restart draws all folds by patient."
        )
    split = kept or split_cases(cases, data, seed, before, patients, taught)
    if split.fraction:
        split = _with_every_class(dataset, split, patients)
    split = _with_unlabelled(dataset, split, patients, "validation" not in data.model_fields_set)
    if not other_folds:
        _check_test_cases(dataset, split, patients, isinstance(data.validation, Folds))
    _check_classes(dataset, split)
    held_out = (*split.validation, *(case.name for case in dataset.test))
    return split.model_copy(update={"taught_before": tuple(n for n in held_out if n in taught)})


def split_of_all_folds(dataset: Dataset, data: Data) -> Split | None:
    """As if one run learnt from all that any fold does. None if there are no folds."""
    if not isinstance(data.validation, Folds):
        return None
    names = [case.name for case in dataset.cases]
    if isinstance(file := data.validation.folds, Path):
        trained = {name for fold in read_folds(file) for name in fold.train}
        names = [name for name in names if name in trained]
    never = tuple({case.name for case in dataset.cases}.difference(names))
    split = Split(training=tuple(names), validation=never)
    return _with_unlabelled(dataset, split, patients_in(dataset, data), by_list=False)


def _untaught(dataset: Dataset, split: Split) -> list[str]:
    """The classes that were not drawn in some case, and that no training case holds."""
    patchy = {name for case in dataset.cases for name in case.not_drawn}
    held = {n for case in dataset.named(split.training) for n in case.structures(dataset.scheme)}
    return [name for name in dataset.scheme.foreground_names if name in patchy - held]


def _with_every_class(dataset: Dataset, split: Split, patients: Patients) -> Split:
    """Chance must not hold out the only patients in whom a structure was drawn."""
    for name in _untaught(dataset, split):
        held_out = dataset.named(split.validation)
        holders = [case.name for case in held_out if name in case.structures(dataset.scheme)]
        if holders and name in _untaught(dataset, split):
            moved = patients.shared(holders[:1], split.validation)[holders[0]]
            log.info("No other case has class %s drawn, so %s will train", name, join_some(moved))
            training = tuple(case.name for case in dataset.named([*split.training, *moved]))
            validation = tuple(case for case in split.validation if case not in moved)
            split = split.model_copy(update={"training": training, "validation": validation})
    return split


def _with_unlabelled(dataset: Dataset, split: Split, patients: Patients, by_list: bool) -> Split:
    """All but those of held-out patients. `by_list`: a list's column says who is held out."""
    listed = [case.name for case in dataset.unlabelled if case.case.subset == "validation"]
    if by_list and (shared := patients.shared(listed, split.training)):
        raise UserError(
            "the split would put one patient on both sides",
            details=[f"{n} is held out, and {join_some(own)} trains" for n, own in shared.items()],
            remedy=f"hold out all of a patient's cases, or none. {OVERRULE}",
        )
    names = [case.name for case in dataset.unlabelled]
    held_back = patients.shared(
        names, [*split.validation, *listed, *(c.name for c in dataset.test)]
    )
    return split.model_copy(update={"unlabelled": tuple(n for n in names if n not in held_back)})


def _check_test_cases(dataset: Dataset, split: Split, patients: Patients, in_folds: bool) -> None:
    """One with no labels gets no score, and may well be a training patient's next scan."""
    trained = (*split.training, *split.validation) if in_folds else split.training
    scored = [case.name for case in dataset.test if case.case.label_files]
    if shared := patients.shared(scored, trained):
        raise UserError(
            "some test cases are of patients who train, so their scores would be inflated",
            details=[f"{name} goes with {join_some(own)}" for name, own in shared.items()],
            remedy=f"list one side of each in data.exclude. {OVERRULE}",
        )


def _check_classes(dataset: Dataset, split: Split) -> None:
    training, validation = dataset.named(split.training), dataset.named(split.validation)
    tested = f", {len(dataset.test)} to test" if dataset.test else ""
    log.info("Cases: %d to train on, %d to validate%s", len(training), len(validation), tested)
    log.info("Classes: %s", dataset.scheme)
    learnt, judged = (
        {name for case in side for name in case.structures(dataset.scheme)}
        for side in (training, validation)
    )
    if not learnt:
        raise UserError(
            "nothing is drawn in any training case",
            remedy="check data.labels, or choose other cases in data.validation.",
        )
    if untaught := _untaught(dataset, split):
        raise UserError(
            f"class {join_some(untaught)} is drawn in no training case, so it cannot be learnt",
            remedy="draw it in one, choose other cases in data.validation, or take it out of "
            "data.classes.",
        )
    if blank := [
        case.name for case in training if case.not_drawn >= {*dataset.scheme.foreground_names}
    ]:
        log.warning("no class was drawn in %s, so their labels teach nothing.", join_some(blank))
    if missing := sorted(judged - learnt):
        log.warning("only validation cases hold class %s: it cannot be learnt.", join_some(missing))
    if validation and (missing := sorted(learnt - judged)):
        log.warning("no validation case holds class %s: it gets no score.", join_some(missing))
