"""The cases that the `data` section or a call names, with their series and patients."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from segnet.config.schema import Data, Unlabelled
from segnet.data.case import (
    SAMPLING,
    TEST_PREFIX,
    WEIGHT,
    Case,
    check_exclude,
    with_channel_order,
    without,
)
from segnet.data.inbox import cases_from_paths
from segnet.data.not_drawn import check_not_drawn_cases, with_not_drawn
from segnet.data.patterns import find_cases
from segnet.data.reviewed import log_reviewed, reviewed_masks, with_reviewed
from segnet.data.table import read_cases
from segnet.errors import UserError
from segnet.text import join_some

_OR_DRAW = " With no labels yet, draw some in net_segment review."


@dataclass(frozen=True)
class CaseSets:
    pool: list[Case]  # To be split into training and validation.
    test: list[Case]
    unlabelled: Unlabelled = "error"  # What becomes of the pool's cases that have no labels.

    def with_channel_order(self, order: Sequence[str]) -> "CaseSets":
        pool, test = (with_channel_order(cases, order) for cases in (self.pool, self.test))
        return replace(self, pool=pool, test=test)


def find_sets(data: Data, labels_needed: bool, pool_needed: bool = True) -> CaseSets:
    masks = reviewed_masks(data.reviewed)
    if data.cases:
        rows = read_cases(data.cases)
        pool = [case for case in rows if case.subset != "test"]
        test = [case for case in rows if case.subset == "test"]
    elif not pool_needed:
        pool, test = [], []
    elif data.images is None:
        raise _missing("data.images", "scans/{case}.mhd")
    elif data.labels is None and labels_needed and not masks:
        raise _missing("data.labels", "scans/{case}_segmentation.mhd", _OR_DRAW)
    else:
        needed = labels_needed and not masks
        pool, test = find_cases(data.images, data.labels, needed, _maps(data).values()), []
    names = [case.name for case in (*pool, *test)]
    pool, test = (with_not_drawn(without(own, data.exclude), data) for own in (pool, test))
    test += _test_cases(data)
    if pool_needed:
        names += [TEST_PREFIX + case.name for case in test]
        check_exclude(data.exclude, names)
        check_not_drawn_cases(data, [*names, *data.exclude])
    test = with_not_drawn(without(test, data.exclude, TEST_PREFIX), data, TEST_PREFIX)
    if not pool and (labels_needed or not test):
        raise UserError("no case is left to train on", remedy="take cases out of data.exclude.")
    # Where all labels come from the page, most scans are still to be drawn.
    in_progress = bool(masks) and not any(case.label_files for case in pool)
    pool, test = with_reviewed(pool, masks), with_reviewed(test, masks, TEST_PREFIX)
    if data.reviewed and labels_needed:
        log_reviewed(data.reviewed, [*pool, *test], [*names, *(TEST_PREFIX + n for n in names)])
    pool = _with_maps(pool, data) if labels_needed else pool
    return CaseSets(
        with_patients_and_series(pool, data, labels_needed),
        with_patients_and_series(test, data, patient_needed=False),
        "skip" if in_progress and "unlabelled" not in data.model_fields_set else data.unlabelled,
    )


def with_patients_and_series(
    cases: Sequence[Case], data: Data, patient_needed: bool = True
) -> list[Case]:
    """What a list of cases says wins over data.series and data.patient."""
    allowed = data.allow_unusual
    listed = set() if isinstance(allowed, bool) else {n.removeprefix(TEST_PREFIX) for n in allowed}
    cases = [
        replace(case, allow_unusual=allowed is True or case.name in listed)
        for case in _with_series(cases, data.series)
    ]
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


def _with_series(cases: Sequence[Case], series: str | Mapping[str, str] | None) -> list[Case]:
    channels = {channel for case in cases for channel in case.images}
    wanted = dict.fromkeys(channels, series) if isinstance(series, str) else dict(series or {})
    if cases and (unknown := sorted(set(wanted) - channels)):
        raise UserError(
            f"data.series names {join_some(unknown)}, and the channels are "
            f"{join_some(sorted(channels))}",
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
        cases = [_with_map(case, found.get(case.name), lacking) for case in cases]
    return cases


def _with_map(case: Case, found: Case | None, lacking: UserError) -> Case:
    if not case.label_files:  # Maps weight and sample what is drawn.
        return case
    if found is None:
        return replace(case, problem=case.problem or lacking)
    return replace(case, maps={**case.maps, **found.images}, problem=case.problem or found.problem)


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


def _missing(key: str, example: str, more: str = "") -> UserError:
    return UserError(
        f"'{key}' is missing",
        remedy=f"add it to the config, such as {example}, or let net_segment init DIR write one."
        + more,
    )


def cases_of_call(
    inputs: Sequence[Path], images: Sequence[str], channels: Mapping[str, int], data: Data
) -> list[Case]:
    """Either files and folders, or a `[CHANNEL=]PATTERN` for each channel."""
    if bool(inputs) == bool(images):
        raise UserError(
            "--model needs either scans or --images",
            remedy="net_segment infer --model DIR SCAN... -o OUT_DIR",
        )
    first, patterns = next(iter(channels)), {}
    for text in images:
        name, equals, rest = text.partition("=")
        named = equals and (name in channels or name.isidentifier())
        patterns[name if named else first] = Path(rest if named else text).expanduser().absolute()
    if len(patterns) < len(images) or (set(patterns) or {first}) != set(channels):
        example = " ".join(f"--images '{name}=scans/{{case}}_{name}.nii.gz'" for name in channels)
        raise UserError(
            f"the model takes these images, once each: {join_some(channels)}",
            remedy=f"give a pattern for each, such as {example}",
        )
    if inputs:
        series = data.series.get(first) if isinstance(data.series, Mapping) else data.series
        return cases_from_paths(inputs, first, series)
    if bare := [pattern for pattern in patterns.values() if "{case}" not in str(pattern)]:
        raise UserError(
            f"--images {bare[0]} has no {{case}}",
            remedy="write {case} where the case's name stands.",
        )
    return find_cases(patterns)
