"""From paired templates to the patterns of a config, or to why there is no one answer."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations, takewhile
from pathlib import Path

import numpy as np

from segnet.discovery.layout import Patterns
from segnet.discovery.pairing import FilesByCase, Pairing
from segnet.discovery.scans import ending, words
from segnet.errors import UserError
from segnet.io.reading import read_label_map, read_segment_names
from segnet.labels.scheme import count_values
from segnet.text import join_some, plural
from segnet.volumes.notices import collect_notices

log = logging.getLogger(__name__)

_SEPARATORS = r"([/_\-. ])"
_MOST_COMPARED = 12
# What label maps are called that lie beside the finished ones: MONAI Label's `original`, for one.
_DRAFT = r"scribbles?|weak|sparse|pseudo|pred(iction)?s?|auto(matic)?|original|drafts?|backup"


def patterns_of(pairing: Pairing, root: Path) -> Patterns:
    """An image that most labelled cases lack is no channel."""
    pairing = _without_drafts(pairing)
    drawn = {name for by_case in pairing.labels.values() for name in by_case}
    images = [t for t, own in pairing.images.items() if len(drawn & set(own)) > pairing.paired / 2]
    if not images:
        raise ambiguous(root, "no kind of image is there for most cases", pairing)
    names = _distinct_parts(sorted(images)) if len(images) > 1 else {images[0]: "image"}
    if len(set(names.values())) < len(names):
        raise ambiguous(root, "the kinds of image have no names that tell them apart", pairing)
    channels = {name: _with_extension([t], pairing.images, t) for t, name in names.items()}
    if len(pairing.labels) == 1:
        (labels,) = pairing.labels
    elif set(_distinct_parts(sorted(pairing.labels)).values()) & set(channels):
        raise ambiguous(root, "the same case names are used in several places", pairing)
    else:
        labels = _structure_template(pairing, root)
    return Patterns(channels, _with_extension(list(pairing.labels), pairing.labels, labels))


def _without_drafts(pairing: Pairing) -> Pairing:
    if len(pairing.labels) < 2:
        return pairing
    names = _distinct_parts(sorted(pairing.labels))
    drafts = [t for t, name in names.items() if any(re.fullmatch(_DRAFT, w) for w in words(name))]
    if not drafts or len(drafts) != len(names) - 1:
        return pairing
    log.info("Not taken for the label maps, by their names: %s", join_some(drafts))
    labels = {t: own for t, own in pairing.labels.items() if t not in drafts}
    return replace(pairing, labels=labels)


def ambiguous(root: Path, reason: str, pairing: Pairing) -> UserError:
    return UserError(
        f"{root} is ambiguous: {reason}",
        details=[
            f"{role}: {_with_extension([t], side, t)}  ({plural(len(side[t]), 'case')})"
            for role, side in (("images", pairing.images), ("labels", pairing.labels))
            for t in sorted(side)[:10]
        ],
        remedy="put the patterns that you mean under data.images and data.labels in a config, "
        "or list the cases in a CSV file (see docs/data.md); or move the other files away "
        "and run init again.",
    )


def _with_extension(templates: Sequence[str], side: Mapping[str, FilesByCase], pattern: str) -> str:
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


def _structure_template(pairing: Pairing, root: Path) -> str:
    """Several label files for a case are structures, unless they could be versions of one."""
    start, middles, end = _common_ends(sorted(pairing.labels))
    if not all(middles) or any("/" in middle or "{case}" in middle for middle in middles):
        raise ambiguous(root, "each case has several label maps", pairing)
    common = sorted(pairing.labels.values(), key=len)[-_MOST_COMPARED:]
    name = max(common[-1], key=lambda name: sum(name in by_case for by_case in common))
    files = [by_case[name][0] for by_case in common if name in by_case]
    if any(read_segment_names(file) is not None for file in files):
        raise ambiguous(root, "each case has several segmentations", pairing)
    masks = {}
    for file in files:
        with collect_notices():
            labels = read_label_map(file)
        if len(count_values(labels)) > 2:
            reason = f"each case has several label maps, and {file.name} holds several classes"
            raise ambiguous(root, reason, pairing)
        masks[file] = (labels.geometry, np.flatnonzero(labels.array))
    for (one, (grid, own)), (other, (other_grid, others)) in combinations(masks.items(), 2):
        shared = len(np.intersect1d(own, others, assume_unique=True))
        if grid.matches(other_grid) and 4 * shared > len(own) + len(others):
            both = " and ".join(str(file.relative_to(root)) for file in (one, other))
            raise ambiguous(root, f"{both} look like two versions of one mask", pairing)
    return f"{start}{{class}}{end}.*"
