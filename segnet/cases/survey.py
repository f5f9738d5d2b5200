"""The look at every case that comes before planning. All problems are listed together."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from segnet.cases.cache import Cache
from segnet.cases.case import TEST_PREFIX, Case
from segnet.cases.classes import Classes
from segnet.cases.facts import Facts, facts_of
from segnet.cases.finding import Sets
from segnet.cases.problems import Problems
from segnet.cases.settling import settle_classes
from segnet.cases.shapes import Structure
from segnet.cases.split import Split
from segnet.cases.structures import warn_of_lacking, with_named_classes
from segnet.config.schema import Data
from segnet.errors import UserError, counted, crossed, listed
from segnet.volumes.remarks import say

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class SurveyedCase:
    case: Case
    facts: Facts

    @property
    def name(self) -> str:
        return self.case.name

    @property
    def checksum(self) -> str:
        """It stays the same when the case is moved, or saved in another format."""
        facts = self.facts
        files = (facts.scan_checksum, facts.label_checksum, *facts.map_checksums)
        return " ".join([*files, crossed(facts.geometry.spacing_mm)])

    def structures(self, classes: Classes) -> dict[str, Structure]:
        names = {classes.values[name][0]: name for name in classes.foreground_names}
        return {
            names[found.value]: found for found in self.facts.structures if found.value in names
        }


@dataclass(frozen=True)
class Survey:
    cases: Sequence[SurveyedCase]  # Those that can train or validate.
    test: Sequence[SurveyedCase]
    channels: dict[str, int]
    classes: Classes
    data: Data  # With the classes that the names of structures give.

    def named(self, names: Iterable[str]) -> list[SurveyedCase]:
        wanted = set(names)
        return [case for case in self.cases if case.name in wanted]


def survey(sets: Sets, data: Data, cache: Cache, threads: int) -> Survey:
    pool = _labelled(sets.pool, skip_others=data.unlabelled == "skip")
    test = [replace(case, name=TEST_PREFIX + case.name) for case in sets.test]
    data, problems = with_named_classes(data, pool), Problems(len(pool) + len(test))
    seen, tested = (
        problems.attempt(cases, lambda c: SurveyedCase(c, facts_of(c, data, cache)), threads)
        for cases in (pool, test)
    )
    say(remark for case in (*seen, *tested) for remark in case.facts.remarks)
    if not seen:
        problems.refuse()
    usual = Counter(case.facts.channels for case in seen).most_common(1)[0][0]
    channels = dict(zip(seen[0].case.images, usual, strict=True))
    problems.attempt([*seen, *tested], lambda case: _check_channels(case, channels), 1)
    classes = settle_classes(
        {case.name: case.facts.counts for case in seen},
        {case.name: listed(case.label_files, 1) for case in (*pool, *test)},
        data,
        problems,
        {case.name: case.facts.counts for case in tested},
    )
    warn_of_lacking(pool, data)
    return Survey(seen, tested, channels, classes, data)


def check_split(seen: Survey, split: Split) -> None:
    training, validation = seen.named(split.training), seen.named(split.validation)
    learnt, judged = (
        {name for case in side for name in case.structures(seen.classes)}
        for side in (training, validation)
    )
    if not learnt:
        raise UserError(
            "nothing is drawn in any training case",
            remedy="check data.labels, or choose other cases in data.validation.",
        )
    if missing := sorted(judged - learnt):
        log.warning("only validation cases hold class %s: it cannot be learnt.", listed(missing))
    if validation and (missing := sorted(learnt - judged)):
        log.warning("no validation case holds class %s: it gets no score.", listed(missing))
    trained = defaultdict(list)
    for case in training:
        trained[case.facts.scan_checksum].append(case.name)
    if twins := [
        f"{case.name} = {listed(trained[case.facts.scan_checksum])}"
        for case in (*validation, *seen.test)
        if case.facts.scan_checksum in trained
    ]:
        log.warning(
            "identical scans are both held out and trained on, so scores will flatter: %s. "
            "List one of each in data.exclude.",
            listed(twins),
        )
    patients = {case.case.patient for case in training} - {None}
    if known := [case.name for case in seen.test if case.case.patient in patients]:
        log.warning("these test cases are of patients in the training set: %s", listed(known))


def _labelled(cases: Sequence[Case], skip_others: bool) -> list[Case]:
    bare = [case.name for case in cases if not case.label_files]
    if bare and skip_others and len(bare) < len(cases):
        log.info("Skipping %s with no label map: %s", counted(len(bare), "case"), listed(bare, 100))
        return [case for case in cases if case.label_files]
    return [c if c.label_files or c.problem else replace(c, problem=_bare(c)) for c in cases]


def _bare(case: Case) -> UserError:
    return UserError(
        f"has no label map for {listed(case.images.values())}",
        remedy="add the label maps, or set data.unlabelled: skip to train without these cases.",
    )


def _check_channels(case: SurveyedCase, usual: dict[str, int]) -> None:
    files = case.case.images
    if set(files) != set(usual) and len(files) + len(usual) > 2:
        raise UserError(
            f"has the channels {listed(files)}, and the others {listed(usual)}",
            remedy="give data.test.images the channels of data.images.",
        )
    for (name, path), own in zip(files.items(), case.facts.channels, strict=True):
        if own != (expected := usual.get(name) or next(iter(usual.values()))):
            raise UserError(
                f"has {counted(own, 'channel')} where the others have {expected}  {path}",
                remedy="give every case the same channels, or list these in data.exclude.",
            )
