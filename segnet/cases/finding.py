"""The cases that the `data` section names, with their series and patients."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from segnet.cases.case import SAMPLING, TEST_PREFIX, WEIGHT, Case, check_exclude, without
from segnet.cases.patterns import find_cases
from segnet.cases.table import read_cases
from segnet.config.schema import Data
from segnet.errors import UserError, listed


@dataclass(frozen=True)
class Sets:
    pool: list[Case]  # To be split into training and validation.
    test: list[Case]


def find_sets(data: Data, labels_needed: bool, pool_needed: bool = True) -> Sets:
    if data.cases:
        rows = read_cases(data.cases)
        pool = [case for case in rows if case.subset != "test"]
        test = [case for case in rows if case.subset == "test"]
    elif not pool_needed:
        pool, test = [], []
    elif data.images is None:
        raise _missing("data.images", "scans/{case}.mhd")
    elif data.labels is None and labels_needed:
        raise _missing("data.labels", "scans/{case}_segmentation.mhd")
    else:
        pool, test = find_cases(data.images, data.labels, labels_needed, _maps(data).values()), []
    names = [case.name for case in (*pool, *test)]
    pool, test = without(pool, data.exclude), without(test, data.exclude) + _test_cases(data)
    if pool_needed:
        check_exclude(data.exclude, names + [TEST_PREFIX + case.name for case in test])
    test = without(test, data.exclude, TEST_PREFIX)
    if not pool and (labels_needed or not test):
        raise UserError("no case is left to train on", remedy="take cases out of data.exclude.")
    pool = _with_maps(pool, data) if labels_needed else pool
    return Sets(described(pool, data, labels_needed), described(test, data, patient_needed=False))


def described(cases: Sequence[Case], data: Data, patient_needed: bool = True) -> list[Case]:
    """What a list of cases says wins over data.series and data.patient."""
    cases = with_series(cases, data.series)
    if data.patient is None:
        return cases
    told = []
    for case in cases:
        found = re.search(data.patient, case.name)
        patient = case.patient or (found and found[min(found.re.groups, 1)]) or None
        unknown = UserError(
            f"data.patient, {data.patient}, finds no patient in this name",
            remedy="write a regular expression whose first group is the patient in every name.",
        )
        problem = case.problem or (unknown if patient_needed and not patient else None)
        told.append(replace(case, patient=patient, problem=problem))
    return told


def with_series(cases: Sequence[Case], series: str | Mapping[str, str] | None) -> list[Case]:
    channels = {channel for case in cases for channel in case.images}
    wanted = dict.fromkeys(channels, series) if isinstance(series, str) else dict(series or {})
    if cases and (unknown := sorted(set(wanted) - channels)):
        raise UserError(
            f"data.series names {listed(unknown)}, and the channels are {listed(sorted(channels))}",
            remedy="give one series, or one under each channel's name.",
        )
    return [replace(case, series=wanted | dict(case.series)) for case in cases]


def _maps(data: Data) -> dict[str, Path]:
    patterns = {WEIGHT: data.weight_maps, SAMPLING: data.sampling_maps}
    return {kind: pattern for kind, pattern in patterns.items() if pattern}


def _with_maps(cases: list[Case], data: Data) -> list[Case]:
    for kind, pattern in _maps(data).items():
        found = {own.name: own for own in find_cases({kind: pattern})}
        lacking = UserError(
            f"has no {kind} that fits {pattern}",
            remedy="add the missing maps, or list these cases in data.exclude.",
        )
        cases = [
            replace(case, maps={**case.maps, **own.images}, problem=case.problem or own.problem)
            if (own := found.get(case.name))
            else replace(case, problem=case.problem or lacking)
            for case in cases
        ]
    return cases


def _test_cases(data: Data) -> list[Case]:
    test, labels = data.test, data.labels
    if test is None:
        return []
    if test.labels is None and labels and data.images:
        # Label maps that lie beside the test scans, as they do in training, are no scans.
        scans, beside = (next(iter(images.values())) for images in (test.images, data.images))
        if labels.parent == beside.parent and labels.name != scans.name:
            return find_cases(test.images, scans.with_name(labels.name), labels_needed=False)
    return find_cases(test.images, test.labels)


def _missing(key: str, example: str) -> UserError:
    return UserError(
        f"'{key}' is missing",
        remedy=f"add it to the config, such as {example}, or let net_segment init DIR write one.",
    )
