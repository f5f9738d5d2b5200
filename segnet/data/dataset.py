"""The cases of a run, each read once and checked. All their problems are listed together."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from segnet.config.schema import Unlabelled
from segnet.data.cache import Cache
from segnet.data.case import TEST_PREFIX, Case
from segnet.data.case_stats import CaseStats, case_stats
from segnet.data.class_stats import ClassStats
from segnet.data.find import CaseSets
from segnet.data.labels import ReadOptions, structure_names
from segnet.data.not_drawn import classes_not_drawn
from segnet.data.tags import check_wanted_series
from segnet.errors import UserError
from segnet.labels.layering import with_layers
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
    not_drawn: frozenset[str] = frozenset()  # Names of classes.

    @property
    def name(self) -> str:
        return self.case.name

    @property
    def checksum(self) -> str:
        """It stays the same when the case is moved, or saved in another format."""
        stats = self.stats
        files = (stats.scan_checksum, stats.label_checksum, *stats.map_checksums)
        return " ".join([*files, format_shape(stats.geometry.spacing_mm)])

    @property
    def is_sparse(self) -> bool:
        return self.stats.sparsity.is_sparse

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
    unlabelled: Sequence[CheckedCase] = ()  # The split says which of them are learnt from.

    @property
    def pool(self) -> list[CheckedCase]:
        """All but the test cases, labelled or not."""
        return [*self.cases, *self.unlabelled]

    @property
    def checksums(self) -> dict[str, str]:
        """What was not drawn is part of what the labels say."""
        return {c.name: " ".join([self._checksum(c), *sorted(c.not_drawn)]) for c in self.pool}

    def _checksum(self, case: CheckedCase) -> str:
        """Unless classes overlap, it means nothing that a voxel of one is also ignored."""
        if self.scheme.layers or not (plain := case.stats.plain_checksum):
            return case.checksum
        return case.checksum.replace(case.stats.label_checksum, plain)

    def named(self, names: Iterable[str]) -> list[CheckedCase]:
        wanted = set(names)
        return [case for case in self.pool if case.name in wanted]

    def usual(self, names: Sequence[str]) -> Sequence[str]:
        """Those that may steer the plan: all but the unusual, if anything is drawn in them."""
        usual = [name for name in names if name not in self.unusual]
        return usual if any(case.structures(self.scheme) for case in self.named(usual)) else names


def check_cases(sets: CaseSets, reading: ReadOptions, cache: Cache, threads: int) -> Dataset:
    pool, bare = _by_labels(sets.pool, sets.unlabelled)
    test = [replace(case, name=TEST_PREFIX + case.name) for case in sets.test]
    reading, problems = reading.with_structures_of(pool), ErrorCollector(len([*pool, *bare, *test]))
    _list_structures([*pool, *test], reading.scheme)
    checked, tested = (
        problems.attempt(cases, lambda c: CheckedCase(c, case_stats(c, reading, cache)), threads)
        for cases in (pool, test)
    )
    counts = [case.stats.counts for case in (*checked, *tested)]
    if binary := as_one_structure(reading.scheme, counts):
        return check_cases(sets, replace(reading, scheme=binary), cache, threads)
    unlabelled = problems.attempt(bare, lambda case: _unlabelled(case, reading, cache), threads)
    everyone = [*checked, *unlabelled, *tested]
    channels = _usual_channels(checked)
    pictures = {case.stats.channels for case in everyone if case.stats.geometry.planar}
    if channels and pictures - {tuple(channels.values())} and not reading.channels:
        return check_cases(sets, replace(reading, channels=channels), cache, threads)
    log_notices(notice for case in everyone for notice in case.stats.notices)
    if not checked:
        problems.refuse()
    problems.attempt(everyone, lambda case: _check_channels(case, channels), 1)
    scheme = resolve_for_training(
        reading.scheme,
        {case.name: case.stats.counts for case in checked},
        {case.name: join_some(case.label_files, 1) for case in (*pool, *test)},
        problems,
        {case.name: case.stats.counts for case in tested},
    )
    checked, tested = (
        problems.attempt(cases, lambda case: _with_not_drawn(case, scheme), 1)
        for cases in (checked, tested)
    )
    problems.refuse()
    scheme = with_layers(scheme, {case.name: case.stats.overlaps for case in checked})
    return Dataset(checked, tested, channels, scheme, reading, unlabelled=unlabelled)


def _unlabelled(case: Case, reading: ReadOptions, cache: Cache) -> CheckedCase:
    stats = case_stats(case, reading, cache)
    check_wanted_series(case)  # A scan that is only to be segmented gets no more than a note.
    return CheckedCase(case, stats)


def _with_not_drawn(case: CheckedCase, scheme: LabelScheme) -> CheckedCase:
    return replace(case, not_drawn=classes_not_drawn(case.case, case.stats.counts, scheme))


def _usual_channels(cases: Sequence[CheckedCase]) -> dict[str, int]:
    if not cases:
        return {}
    usual = Counter(case.stats.channels for case in cases).most_common(1)[0][0]
    return dict(zip(cases[0].case.images, usual, strict=True))


def _list_structures(cases: Sequence[Case], scheme: LabelScheme) -> None:
    """Before any refusal, which the names often explain."""
    found = structure_names([case for case in cases if case.label]).values()
    if lines := census(filter(None, found), scheme):
        heading = "Structures in the label files; data.aliases merges spellings:"
        log.info("%s", "\n".join([heading, *lines]))


def _by_labels(cases: Sequence[Case], unlabelled: Unlabelled) -> tuple[list[Case], list[Case]]:
    """The cases that must have labels, and those that are to be learnt from without."""
    labelled = [case for case in cases if case.label_files]
    bare = [case for case in cases if not case.label_files]
    if unlabelled == "error" or not labelled:
        remedy = (
            "add the label maps, or set data.unlabelled: use to learn from these scans as they "
            "are, or data.unlabelled: skip to train without them."
            if labelled
            else "give at least one case its label map."
        )
        return [c if c.label_files or c.problem else _bare(c, remedy) for c in cases], []
    if unlabelled == "use" or not bare:
        return labelled, bare
    names = join_some((case.name for case in bare), 100)
    log.info("Skipping %s with no label map: %s", plural(len(bare), "case"), names)
    return labelled, []


def _bare(case: Case, remedy: str) -> Case:
    what = f"has no label map for {join_some(case.images.values())}"
    return replace(case, problem=UserError(what, remedy=remedy))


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
