"""Deciding the classes from the config and the values found, and refusing values that fit none."""

import logging
from collections import Counter
from collections.abc import Mapping

from segnet.cases.classes import Classes, Counts, folded
from segnet.cases.problems import Problems
from segnet.config.schema import Data
from segnet.errors import UserError, counted, listed

log = logging.getLogger(__name__)

_MOST_FOUND = 200  # Above whole-body atlases, and under the levels of an 8-bit image.
_FEW_VOXELS = 10
_MEANING = (
    "The number of classes counts the kinds of region that are drawn in the label maps, "
    "background included: one organ and its background make 2. It has nothing to do with the "
    "brightness of the scans, their size or their number."
)


def settle_classes(
    counts: Mapping[str, Counts],
    files: Mapping[str, object],
    data: Data,
    problems: Problems,
    tested: Mapping[str, Counts] = {},
) -> Classes:
    """Stray values are refused together with the `problems` that were found before."""
    counts = {
        n: {v: c for v, c in own.items() if v != data.ignore_label} for n, own in counts.items()
    }
    cases_with = Counter(value for found in counts.values() for value in found)
    if len(cases_with) < 2:
        problems.refuse()
        raise UserError(
            f"the label maps hold only the value {listed(cases_with) or data.ignore_label}: "
            "there is nothing to learn",
            remedy="check that data.labels points at the drawn label maps, and data.ignore_label.",
        )
    classes = Classes.declared(data) if data.classes else _from_data(counts, cases_with, data)
    _refuse_strays({**counts, **tested}, files, classes, data, problems)
    if data.num_classes not in (None, len(classes)):
        source = "data.classes gives" if data.classes else "the label maps hold"
        raise UserError(
            f"num_classes is {data.num_classes}, but {source} "
            f"{counted(len(classes), 'class')}: {classes}",
            details=[_MEANING],
            remedy=f"set num_classes to {len(classes)}.",
        )
    if unused := [name for name, own in classes.values.items() if not cases_with.keys() & own]:
        log.warning(
            "%d of the %d classes are in no label map: %s. %s",
            *(len(unused), len(classes), listed(unused), _MEANING),
        )
    if not data.classes:
        _warn_of_odd_values(counts, cases_with, classes.values["background"][0])
    for name in data.priority:
        classes.named(name, "data.priority")
    for name in data.aliases:
        if folded(name) not in ("background", "ignore"):
            classes.named(name, "data.aliases")
    return classes.with_regions(data.regions)


def _from_data(counts: Mapping[str, Counts], cases_with: Counts, data: Data) -> Classes:
    number = data.num_classes
    if len(cases_with) > _MOST_FOUND and number is None:
        name = max(counts, key=lambda name: len(counts[name]))
        raise UserError(
            f"the label maps hold {len(cases_with):,} different values ({name} alone has "
            f"{len(counts[name]):,}): they may be images, or number each object",
            details=[_MEANING],
            remedy="check data.labels; if each value is a class, set data.num_classes.",
        )
    background = 0 if 0 in cases_with else min(cases_with)
    if background:
        log.info("No class has the value 0, so the lowest, %d, is the background", background)
    voxels: Counter[int] = Counter()
    for found in counts.values():
        voxels.update(found)
    # With too many values, the rarest are the likeliest mistakes.
    usual = sorted(set(voxels) - {background}, key=lambda v: (-cases_with[v], -voxels[v]))
    kept = sorted(usual[: number - 1] if number else usual)
    values = {"background": (background,)} | {str(value): (value,) for value in kept}
    return Classes(values, data.ignore_label)


def _refuse_strays(
    counts: Mapping[str, Counts],
    files: Mapping[str, object],
    classes: Classes,
    data: Data,
    problems: Problems,
) -> None:
    strays = classes.strays(value for found in counts.values() for value in found)
    for name, found in counts.items():
        if own := [f"{v} ({counted(found[v], 'voxel')})" for v in strays if v in found]:
            where = "data.classes" if data.classes else "any class"
            problems.add(
                name, UserError(f"value {listed(own, 4)} is not in {where}  {files[name]}")
            )
    remedy = (
        f"add {listed(strays)} to data.classes, or set data.ignore_label."
        if data.num_classes is None
        else "give each value a class: list them in data.classes and leave out num_classes, or, "
        f"in an INI file, set label_normalisation = True and num_classes to the number of "
        f"values in use (at most {len(classes) + len(strays)})."
    )
    note = UserError(
        f"There are {len(classes)} classes: {classes}. {_MEANING}",
        remedy=f"if {listed(strays)} is a slip, correct the label maps. Otherwise {remedy}",
    )
    problems.refuse([note] if strays else [])


def _warn_of_odd_values(counts: Mapping[str, Counts], cases_with: Counts, background: int) -> None:
    """Slips of the brush, and the -1 and 2 that interpolation leaves, would become classes."""
    odd = []
    for value in sorted(set(cases_with) - {background}):
        name = max(counts, key=lambda name: counts[name].get(value, 0))
        most, lone = counts[name][value], cases_with[value] == 1 and len(counts) > 2
        if lone or value < 0 or most < _FEW_VOXELS:
            odd.append(f"{value} in {name} ({counted(most, 'voxel')})")
    if odd:
        log.warning(
            "rare or negative values are taken as classes of their own: %s. If they are slips, "
            "or due to interpolation, correct the label maps; if not, list them in data.classes.",
            listed(odd),
        )
