"""From paired templates to the patterns of a config, or to why there is no one answer."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations, takewhile
from pathlib import Path

import numpy as np

from segnet.data.case import Case, pair
from segnet.data.patterns import fits
from segnet.data.scans import words
from segnet.discovery.layout import Patterns
from segnet.discovery.pairing import FilesByCase, Pairing
from segnet.discovery.picks import Picks, flag, offer
from segnet.discovery.scans import ending
from segnet.errors import UserError
from segnet.io.reading import read_label_map, read_segment_names
from segnet.labels.scheme import count_values
from segnet.text import join_some, plural
from segnet.volumes.notices import collect_notices

log = logging.getLogger(__name__)

Side = dict[str, FilesByCase]  # The images or the label maps of a pairing, by template.
_SEPARATORS = r"([/_\-. ])"
_MOST_COMPARED = 12
_MOST_LISTED = 10
# What label maps are called that lie beside the finished ones: MONAI Label's `original`, for one.
_DRAFT = r"scribbles?|weak|sparse|pseudo|pred(iction)?s?|auto(matic)?|original|drafts?|backup"


def patterns_of(pairing: Pairing, root: Path, picks: Picks) -> Patterns:
    pairing, channels, labels = _settled(pairing, root, picks)
    images = {name: with_extension([t], pairing.images, t) for t, name in channels.items()}
    return Patterns(images, with_extension(list(pairing.labels), pairing.labels, labels))


def cases_of(pairing: Pairing, root: Path, picks: Picks) -> list[Case]:
    """For templates that no pattern can stand for."""
    pairing, channels, _ = _settled(pairing, root, picks)

    def paths(by_case: FilesByCase) -> dict[str, Path]:  # Several are folders of DICOM series.
        return {name: Path(os.path.commonpath(files)) for name, files in by_case.items()}

    images = {name: paths(pairing.images[t]) for t, name in channels.items()}
    templates = sorted(pairing.labels)
    if len(templates) == 1:
        return pair(images, paths(pairing.labels[templates[0]]))
    structures: dict[str, dict[str, Path]] = defaultdict(dict)
    for template, structure in zip(templates, _common_ends(templates)[1], strict=True):
        for name, file in paths(pairing.labels[template]).items():
            structures[name][structure] = file
    return pair(images, {}, structures)


def label_patterns(pairing: Pairing) -> list[str]:
    return _each(pairing.labels)


def _settled(pairing: Pairing, root: Path, picks: Picks) -> tuple[Pairing, dict[str, str], str]:
    """What is left of the pairing, the name of each image's template, and the labels' template."""
    picked_images = _picked(pairing.images, picks.images, root)
    picked_labels = _picked(pairing.labels, picks.labels, root)
    pairing = Pairing(picked_images or pairing.images, picked_labels or _finished(pairing.labels))
    _refuse_twins(pairing, root)
    # An image that most labelled cases lack is no channel.
    drawn = {name for by_case in pairing.labels.values() for name in by_case}
    images = [t for t, own in pairing.images.items() if len(drawn & set(own)) > pairing.paired / 2]
    each_image = [flag("images", pattern) for pattern in _each(pairing.images)]
    if not (images := list(picked_images) or images):
        raise _ambiguous(root, "no kind of image is there for most cases", pairing, each_image)
    names = channel_names(sorted(images))
    if len(set(names.values())) < len(names):
        reason = "the kinds of image have no names that tell them apart"
        raise _ambiguous(root, reason, pairing, each_image)
    if len(pairing.labels) == 1:
        return pairing, names, next(iter(pairing.labels))
    if set(_distinct_parts(sorted(pairing.labels)).values()) & set(names.values()):
        reason = "the same case names are used in several places"
        raise _ambiguous(root, reason, pairing, _each_place(pairing))
    are_structures = any("{class}" in pattern for pattern in picks.labels)
    return pairing, names, _structure_template(pairing, root, are_structures)


def channel_names(patterns: Sequence[str]) -> dict[str, str]:
    """By pattern."""
    return _distinct_parts(patterns) if len(patterns) > 1 else {patterns[0]: "image"}


def _picked(side: Side, patterns: Sequence[str], root: Path) -> Side:
    """Empty if the patterns are about another place."""
    files = [(t, name, file) for t, own in side.items() for name in own for file in own[name]]
    picked: dict[str, dict[str, list[Path]]] = defaultdict(dict)
    for pattern in patterns:
        offered = re.compile(re.escape(pattern).replace(re.escape("{class}"), "[^/]+"))
        found = [
            own
            for own in files
            if offered.fullmatch(own[0]) or offered.fullmatch(_spelt(own[0], own[2]))
        ]
        # One of the user's own making stands in place of the templates.
        found = found or [
            (pattern, name, file) for _, name, file in files if fits(root / pattern, file)
        ]
        for template, name, file in found:
            picked[template].setdefault(name, []).append(file)
    return dict(picked)


def _finished(labels: Side) -> Side:
    if len(labels) < 2:
        return labels
    names = _distinct_parts(sorted(labels))
    drafts = [t for t, name in names.items() if any(re.fullmatch(_DRAFT, w) for w in words(name))]
    if not drafts or len(drafts) != len(names) - 1:
        return labels
    patterns = _each({template: labels[template] for template in drafts})
    log.info("Not taken for the label maps, by their names: %s", join_some(patterns))
    log.info("  To take them, add %s", " or ".join(flag("labels", own) for own in patterns))
    return {template: own for template, own in labels.items() if template not in drafts}


def _refuse_twins(pairing: Pairing, root: Path) -> None:
    for role, side in (("images", pairing.images), ("labels", pairing.labels)):
        for template, by_case in side.items():
            twice = next((files for files in by_case.values() if len(files) > 1), None)
            if twice and template.endswith(".*"):
                both = " and ".join(str(file.relative_to(root)) for file in twice[:2])
                patterns = dict.fromkeys(_spelt(template, file) for file in twice)
                answers = [flag(role, pattern) for pattern in patterns if len(patterns) > 1]
                reason = f"{both} could both be the same case's file"
                raise _ambiguous(root, reason, pairing, answers)


def _ambiguous(root: Path, reason: str, pairing: Pairing, answers: Sequence[str]) -> UserError:
    what = f"{root} is ambiguous: {reason}"
    details = [
        f"{role}: {with_extension([t], side, t)}  ({plural(len(side[t]), 'case')})"
        for role, side in (("images", pairing.images), ("labels", pairing.labels))
        for t in sorted(side)[:_MOST_LISTED]
    ]
    if answers:
        return offer(what, answers, details)
    return UserError(
        what,
        details=details,
        remedy="give the patterns that you mean with --images and --labels, or list the cases in "
        "a CSV file (see docs/data.md).",
    )


def _each(side: Side) -> list[str]:
    return [with_extension([t], side, t) for t in sorted(side)[:_MOST_LISTED]]


def _each_place(pairing: Pairing) -> list[str]:
    """Each kind of label map, with the images whose paths are most like its own."""
    answers = []
    for labels in _each(pairing.labels):
        parts = labels.split("/")
        likeness = {
            own: (_shared_length([own.split("/"), parts]), own.count("/") == labels.count("/"))
            for own in _each(pairing.images)
        }
        near = [flag("images", own) for own in likeness if likeness[own] == max(likeness.values())]
        answers.append(" ".join([*near, flag("labels", labels)]))
    return answers


def _spelt(template: str, file: Path) -> str:
    """With this file's extension."""
    if not template.endswith(".*"):
        return template
    return template.removesuffix(".*").removesuffix(ending(file)) + ending(file)


def with_extension(templates: Sequence[str], side: Mapping[str, FilesByCase], pattern: str) -> str:
    if not pattern.endswith(".*"):
        return pattern
    files = (file for t in templates for own in side[t].values() for file in own)
    found = {ending(file) for file in files}
    if len(found) > 1:
        return pattern
    (only,) = found
    return pattern.removesuffix(".*").removesuffix(only) + only


def _common_ends(templates: Sequence[str]) -> tuple[str, list[str], str]:
    """The words that all start with, what differs, and the words that all end with."""
    pieces = [re.split(_SEPARATORS, template.removesuffix(".*")) for template in templates]
    start = _shared_length(pieces)
    end = _shared_length([own[start:][::-1] for own in pieces])
    middles = ["".join(own[start : len(own) - end]) for own in pieces]
    return "".join(pieces[0][:start]), middles, "".join(pieces[0][len(pieces[0]) - end :])


def _shared_length(lists: Sequence[Sequence[str]]) -> int:
    return sum(1 for _ in takewhile(lambda words: len(set(words)) == 1, zip(*lists, strict=False)))


def _distinct_parts(templates: Sequence[str]) -> dict[str, str]:
    middles = _common_ends(templates)[1]
    found = (re.findall(r"[^\W_]+", middle.replace("{case}", " ")) for middle in middles)
    return {
        t: "_".join(dict.fromkeys(own)) or "image" for t, own in zip(templates, found, strict=True)
    }


def _structure_template(pairing: Pairing, root: Path, are_structures: bool) -> str:
    """Several label files for a case are structures, unless they could be versions of one."""
    start, middles, end = _common_ends(sorted(pairing.labels))
    each = [flag("labels", pattern) for pattern in _each(pairing.labels)]
    template = f"{start}{{class}}{end}.*"
    if not all(middles) or any("/" in middle or "{case}" in middle for middle in middles):
        raise _ambiguous(root, "each case has several label maps", pairing, each)
    if are_structures:
        return template
    pattern = with_extension(list(pairing.labels), pairing.labels, template)
    or_all = [*each, f"{flag('labels', pattern)}  # Each is a structure"]
    common = sorted(pairing.labels.values(), key=len)[-_MOST_COMPARED:]
    name = max(common[-1], key=lambda name: sum(name in by_case for by_case in common))
    files = [by_case[name][0] for by_case in common if name in by_case]
    if any(read_segment_names(file) is not None for file in files):
        raise _ambiguous(root, "each case has several segmentations", pairing, or_all)
    masks = {}
    for file in files:
        with collect_notices():
            labels = read_label_map(file)
        if len(count_values(labels)) > 2:
            reason = f"each case has several label maps, and {file.name} holds several classes"
            raise _ambiguous(root, reason, pairing, each)
        masks[file] = (labels.geometry, np.flatnonzero(labels.array))
    for (one, (grid, own)), (other, (other_grid, others)) in combinations(masks.items(), 2):
        shared = len(np.intersect1d(own, others, assume_unique=True))
        if grid.matches(other_grid) and 4 * shared > len(own) + len(others):
            both = " and ".join(str(file.relative_to(root)) for file in (one, other))
            raise _ambiguous(root, f"{both} look like two versions of one mask", pairing, or_all)
    return template
