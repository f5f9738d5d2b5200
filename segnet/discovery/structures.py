"""The classes, where labels are structures with names."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from segnet.data.case import Case
from segnet.data.labels import structure_names
from segnet.discovery.layout import Setting
from segnet.errors import UserError
from segnet.io.reading import holds_contours, read_segment_styles
from segnet.labels.scheme import name_key
from segnet.text import did_you_mean, join_some, plural

log = logging.getLogger(__name__)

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
    return {"classes": Setting(classes, _NAMES)}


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
