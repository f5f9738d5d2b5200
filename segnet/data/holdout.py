"""A new run's split, by patient, and the checks that make its held-out scores mean something."""

import logging
from collections.abc import Mapping

from segnet.config.schema import Data
from segnet.config.values import Folds
from segnet.data.dataset import Dataset
from segnet.data.patients import OVERRULE, Patients, group_patients
from segnet.data.split import split_cases, split_of_started_folds
from segnet.errors import UserError
from segnet.stored.run import Split
from segnet.text import join_some

log = logging.getLogger(__name__)


def split_dataset(
    dataset: Dataset, data: Data, seed: int, before: Split | None, other_folds: Mapping[int, Split]
) -> Split:
    """`before` is of an earlier run in the same folder, and `other_folds` have been started."""
    checked, cases = [*dataset.cases, *dataset.test], [own.case for own in dataset.cases]
    patients = group_patients(
        [own.case for own in checked],
        data.group_by,
        {own.name: own.stats.patient_hash for own in checked},
        {own.name: own.stats.scan_checksum for own in checked},
    )
    log.info("Patients: %s", patients)
    if kept := split_of_started_folds(cases, data, patients, other_folds):
        log.warning(
            "the folds that were started part some patients, and this one must fit them. Those "
            "cases are not scored as held out; --restart draws all folds by patient."
        )
    split = kept or split_cases(cases, data, seed, before, patients)
    if not other_folds:
        _check_test_cases(dataset, split, patients, isinstance(data.validation, Folds))
    _check_classes(dataset, split)
    return split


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
    if missing := sorted(judged - learnt):
        log.warning("only validation cases hold class %s: it cannot be learnt.", join_some(missing))
    if validation and (missing := sorted(learnt - judged)):
        log.warning("no validation case holds class %s: it gets no score.", join_some(missing))
