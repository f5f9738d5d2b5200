"""The cases of a run, each read once and checked. All their problems are listed together."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from segnet.data.cache import Cache
from segnet.data.case import TEST_PREFIX, Case
from segnet.data.case_stats import CaseStats, case_stats
from segnet.data.class_stats import ClassStats
from segnet.data.find import CaseSets
from segnet.data.labels import ReadOptions, structure_names
from segnet.errors import UserError
from segnet.labels.resolve import as_one_structure, resolve_for_training
from segnet.labels.scheme import LabelScheme
from segnet.labels.unwanted import census
from segnet.runtime.parallel import ErrorCollector
from segnet.text import format_shape, join_some, plural
from segnet.volumes.notices import log_notices

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class CheckedCase:
    case: Case
    stats: CaseStats

    @property
    def name(self) -> str:
        return self.case.name

    @property
    def checksum(self) -> str:
        """It stays the same when the case is moved, or saved in another format."""
        stats = self.stats
        files = (stats.scan_checksum, stats.label_checksum, *stats.map_checksums)
        return " ".join([*files, format_shape(stats.geometry.spacing_mm)])

    def structures(self, scheme: LabelScheme) -> dict[str, ClassStats]:
        names = {scheme.values[name][0]: name for name in scheme.foreground_names}
        return {
            names[found.value]: found for found in self.stats.structures if found.value in names
        }


@dataclass(frozen=True)
class Dataset:
    cases: Sequence[CheckedCase]  # Those that can train or validate.
    test: Sequence[CheckedCase]
    channels: dict[str, int]
    scheme: LabelScheme
    reading: ReadOptions  # Its own scheme is still open if the classes come from values.
    unusual: frozenset[str] = frozenset()  # Cases that contradict the rest, and are meant to.

    @property
    def checksums(self) -> dict[str, str]:
        return {case.name: case.checksum for case in self.cases}

    def named(self, names: Iterable[str]) -> list[CheckedCase]:
        wanted = set(names)
        return [case for case in self.cases if case.name in wanted]

    def usual(self, names: Sequence[str]) -> Sequence[str]:
        """Those that may steer the plan: all but the unusual, if anything is drawn in them."""
        usual = [name for name in names if name not in self.unusual]
        return usual if any(case.structures(self.scheme) for case in self.named(usual)) else names


def check_cases(sets: CaseSets, reading: ReadOptions, cache: Cache, threads: int) -> Dataset:
    pool = _labelled(sets.pool, skip_others=sets.skip_unlabelled)
    test = [replace(case, name=TEST_PREFIX + case.name) for case in sets.test]
    reading, problems = reading.with_structures_of(pool), ErrorCollector(len(pool) + len(test))
    _list_structures([*pool, *test], reading.scheme)
    checked, tested = (
        problems.attempt(cases, lambda c: CheckedCase(c, case_stats(c, reading, cache)), threads)
        for cases in (pool, test)
    )
    counts = [case.stats.counts for case in (*checked, *tested)]
    if binary := as_one_structure(reading.scheme, counts):
        return check_cases(sets, replace(reading, scheme=binary), cache, threads)
    log_notices(notice for case in (*checked, *tested) for notice in case.stats.notices)
    if not checked:
        problems.refuse()
    usual = Counter(case.stats.channels for case in checked).most_common(1)[0][0]
    channels = dict(zip(checked[0].case.images, usual, strict=True))
    problems.attempt([*checked, *tested], lambda case: _check_channels(case, channels), 1)
    scheme = resolve_for_training(
        reading.scheme,
        {case.name: case.stats.counts for case in checked},
        {case.name: join_some(case.label_files, 1) for case in (*pool, *test)},
        problems,
        {case.name: case.stats.counts for case in tested},
    )
    return Dataset(checked, tested, channels, scheme, reading)


def _list_structures(cases: Sequence[Case], scheme: LabelScheme) -> None:
    """Before any refusal, which the names often explain."""
    found = structure_names([case for case in cases if case.label]).values()
    if lines := census(filter(None, found), scheme):
        heading = "Structures in the label files; data.aliases merges spellings:"
        log.info("%s", "\n".join([heading, *lines]))


def _labelled(cases: Sequence[Case], skip_others: bool) -> list[Case]:
    bare = [case.name for case in cases if not case.label_files]
    if bare and skip_others and len(bare) < len(cases):
        log.info(
            "Skipping %s with no label map: %s", plural(len(bare), "case"), join_some(bare, 100)
        )
        return [case for case in cases if case.label_files]
    return [c if c.label_files or c.problem else replace(c, problem=_bare(c)) for c in cases]


def _bare(case: Case) -> UserError:
    return UserError(
        f"has no label map for {join_some(case.images.values())}",
        remedy="add the label maps, or set data.unlabelled: skip to train without these cases.",
    )


def _check_channels(case: CheckedCase, usual: dict[str, int]) -> None:
    files = case.case.images
    if set(files) != set(usual) and len(files) + len(usual) > 2:
        raise UserError(
            f"has the channels {join_some(files)}, and the others {join_some(usual)}",
            remedy="give data.test.images the channels of data.images.",
        )
    for (name, path), own in zip(files.items(), case.stats.channels, strict=True):
        if own != (expected := usual.get(name) or next(iter(usual.values()))):
            raise UserError(
                f"has {plural(own, 'channel')} where the others have {expected}  {path}",
                remedy="give every case the same channels, or list these in data.exclude.",
            )
