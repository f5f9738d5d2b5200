"""The classes and their priority, where labels are structures with names."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations

import numpy as np
from numpy.typing import NDArray

from segnet.config.schema import Data
from segnet.data.case import Case
from segnet.data.labels import ReadOptions, named_masks, structure_names
from segnet.discovery.layout import Setting
from segnet.errors import UserError
from segnet.io.reading import holds_contours, read_segment_styles
from segnet.labels.scheme import name_key
from segnet.text import did_you_mean, join_some, plural

log = logging.getLogger(__name__)

_NESTED = 0.8  # Of the smaller structure.
_MOST_READ = 300  # Label files, in the search for structures that overlap.
# The kinds of structure that are no anatomy: the body's outline, devices, and aids to planning.
_AIDS = (
    "EXTERNAL",
    "SUPPORT",
    "FIXATION",
    "BOLUS",
    "MARKER",
    "ISOCENTER",
    "REGISTRATION",
    "CONTROL",
    "DOSE_REGION",
    "TREATED_VOLUME",
    "IRRAD_VOLUME",
)
_NAMES = "The structures' names, and values for the masks."


def structure_settings(
    cases: Sequence[Case], values: Mapping[str, int], picked: Sequence[str]
) -> dict[str, Setting]:
    """`values` has all the structures, and `picked` is the user's choice of them."""
    names = list(values)
    spelt = {name_key(name): name for name in names}
    picked = [
        part for own in picked for part in ([own] if name_key(own) in spelt else own.split(","))
    ]
    for name in picked:
        if name_key(name) not in spelt:
            raise UserError(
                f"--classes: no structure is called '{name}'.{did_you_mean(name, names)}",
                remedy=f"choose among {join_some(names, 60)}."
                if names
                else "leave the flag out; these label maps have values, and no names.",
            )
    chosen = list(dict.fromkeys(spelt[name_key(name)] for name in picked))
    if any(case.label and holds_contours(case.label) for case in cases):
        return _of_contours(cases, spelt, chosen)
    classes = {name: value for value, name in enumerate(chosen, start=1)} or dict(values)
    settings = {"classes": Setting(classes, _NAMES)}
    if priority := _priority_of_nested(cases, chosen or names):
        advice = "Each lies inside a later one, and wins. Delete this line to keep each whole."
        settings["priority"] = Setting(priority, advice)
        log.info(
            "Structures lie inside one another: %s. The config's data.priority makes one label "
            "map of them; delete that line to learn and score each whole.",
            join_some(priority),
        )
    return settings


def _of_contours(
    cases: Sequence[Case], spelt: Mapping[str, str], chosen: Sequence[str]
) -> dict[str, Setting]:
    """A clinic's sets hold dozens, and differ from case to case."""
    having = defaultdict(set)
    for case, own in structure_names(cases).items():
        for key in {name_key(name) for name in own or ()} & spelt.keys():
            having[spelt[key]].add(case)
    aids = {spelt.get(name_key(name)) for name in _aids(cases)}
    ranked = sorted(having, key=lambda name: (-len(having[name]), name_key(name)))
    anatomy = [name for name in ranked if name not in aids] or ranked
    kept = chosen or [name for name in anatomy if having[name] == having[anatomy[0]]]
    others = [name for name in ranked if name not in kept]

    def remark(name: str) -> str:
        share = f"In {len(having[name])} of {plural(len(cases), 'case')}"
        return f"{share}; marked as no anatomy" if name in aids else share

    lines = {name: Setting(value, remark(name)) for value, name in enumerate(kept, start=1)}
    for value, name in enumerate(others, start=len(kept) + 1):
        lines[name] = Setting(value, remark(name), is_off=True)
    advice = "Delete those that you do not want. Those after a # are left out."
    settings = {"classes": Setting(lines, advice if len(lines) > 1 else _NAMES)}
    if not chosen and (lacking := [c.name for c in cases if c.name not in having[kept[0]]]):
        advice = "Cases that lack the classes; if only the names differ, use aliases."
        settings["exclude"] = Setting(lacking, advice)
        log.warning("Excluded, as they lack %s: %s", join_some(kept), join_some(lacking))
    log.info("Classes (%d): %s", len(kept), join_some(kept, 60))
    if others:
        log.info("Structures that are left out (%d): %s", len(others), join_some(others, 30))
        log.info("Where two names mean one structure, list one under data.aliases of the other.")
    if not chosen and len(lines) > 1:
        log.info("Delete the classes that you do not want, or pick them with --classes NAME,NAME.")
    return settings


def _aids(cases: Sequence[Case]) -> Iterator[str]:
    for case in cases:
        try:
            styles = read_segment_styles(case.label) if case.label else ()
            yield from (name for name, style in styles if style.rt_type in _AIDS)
        except UserError:  # `check` lists it, with all else that is damaged.
            continue


def _drawn(case: Case, names: Sequence[str]) -> dict[str, NDArray[np.intp]]:
    """The voxels of these structures. Empty if the case cannot be read, which `check` will say."""
    spelt = {name_key(name): name for name in names}
    try:
        classes: dict[str, tuple[int, ...]] = {
            name: (value,) for value, name in enumerate(names, start=1)
        }
        return {
            spelt[name_key(mask.name)]: np.flatnonzero(mask.inside)
            for mask in named_masks(case, None, ReadOptions.of(Data(classes=classes)))
            if name_key(mask.name) in spelt and mask.inside.any()
        }
    except UserError:
        return {}


def _priority_of_nested(cases: Sequence[Case], names: Sequence[str]) -> list[str]:
    """Nested structures fit into one label map. Empty if none nest, or two do so both ways."""
    inside: set[tuple[str, str]] = set()
    for case in cases[: max(_MOST_READ // len(names), 1)] if len(names) > 1 else ():
        for (one, own), (other, others) in permutations(_drawn(case, names).items(), 2):
            smaller = len(own) < len(others) and others[0] <= own[len(own) // 2] <= others[-1]
            if smaller and np.isin(own, others, assume_unique=True).mean() >= _NESTED:
                inside.add((one, other))
    if any(pair[::-1] in inside for pair in inside):
        return []
    depth = Counter(inner for inner, _ in inside)
    return sorted({name for pair in inside for name in pair}, key=lambda n: (-depth[n], n))
