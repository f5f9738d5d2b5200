"""Closing an open label scheme: classes come from the names of structures, or from values."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from segnet.errors import UserError
from segnet.labels.scheme import IGNORE, MASK_VALUES, Counts, LabelScheme, name_key
from segnet.runtime.parallel import ErrorCollector
from segnet.text import join_some, plural

log = logging.getLogger(__name__)

_MOST_FOUND = 200  # Above whole-body atlases, and under the levels of an 8-bit image.
_FEW_VOXELS = 10
_MEANING = (
    "The number of classes counts the kinds of region that are drawn in the label maps, "
    "background included: one organ and its background make 2. It has nothing to do with the "
    "brightness of the scans, their size or their number."
)


StructureNames = Mapping[str, Sequence[str] | None]  # By case; None if its labels have only values.


def with_named_classes(scheme: LabelScheme, found: StructureNames) -> LabelScheme:
    """In an open scheme, each name becomes a class. They get 1, 2, ... in alphabetical order."""
    if not scheme.is_open or all(own is None for own in found.values()):
        return scheme
    if plain := [case for case, own in found.items() if own is None]:
        named = [case for case in found if case not in plain]
        raise UserError(
            f"the labels of {join_some(named, 3)} have names, those of {join_some(plain, 3)} only "
            f"values",
            remedy="say which value each name has, as in data.classes: {liver: 1}.",
        )
    spellings = {name_key(alias): name for name, own in scheme.aliases.items() for alias in own}
    spellings |= {name_key(name): name for name in scheme.aliases}
    used = Counter(name for own in found.values() for name in own or ())
    names = {spellings.setdefault(name_key(name), name) for name, _ in used.most_common()}
    no_class = {"background"} if scheme.ignored is None else {"background", IGNORE}
    kept = sorted((name for name in names if name_key(name) not in no_class), key=name_key)
    values = [value for value in range(1, len(kept) + 2) if value != scheme.ignored]
    return scheme.with_classes({name: (value,) for name, value in zip(kept, values, strict=False)})


def with_valued_classes(
    scheme: LabelScheme, values: Iterable[int], background: int = 0
) -> LabelScheme:
    """Each value becomes a class that is named after it."""
    others = sorted(set(values) - {background, scheme.ignored})
    return scheme.with_classes({"background": (background,)} | {str(v): (v,) for v in others})


def resolve_for_training(
    given: LabelScheme,
    counts: Mapping[str, Counts],
    files: Mapping[str, object],
    problems: ErrorCollector,
    tested: Mapping[str, Counts] = {},
) -> LabelScheme:
    """The counts are by case. Unknown values are refused together with the earlier `problems`."""
    counts = {n: {v: c for v, c in own.items() if v != given.ignored} for n, own in counts.items()}
    cases_with = Counter(value for found in counts.values() for value in found)
    if len(cases_with) < 2:
        problems.refuse()
        raise UserError(
            f"the label maps hold only the value {join_some(cases_with) or given.ignored}: "
            "there is nothing to learn",
            remedy="check that data.labels points at the drawn label maps, and data.ignore_label.",
        )
    scheme = _from_counts(given, counts, cases_with) if given.is_open else given
    where = "any class" if given.is_open else "data.classes"
    _refuse_unknown_values(scheme, {**counts, **tested}, files, where, problems)
    if given.expected_count not in (None, len(scheme)):
        source = "the label maps hold" if given.is_open else "data.classes gives"
        raise UserError(
            f"num_classes is {given.expected_count}, but {source} "
            f"{plural(len(scheme), 'class')}: {scheme}",
            details=[_MEANING],
            remedy=f"set num_classes to {len(scheme)}.",
        )
    if unused := [name for name, own in scheme.values.items() if not cases_with.keys() & own]:
        log.warning(
            "%d of the %d classes are in no label map: %s. %s",
            len(unused),
            len(scheme),
            join_some(unused),
            _MEANING,
        )
    if given.is_open and given.expected_count is None:
        _check_odd_values(counts, cases_with, scheme.values["background"][0])
    _check_names(scheme)
    return scheme


def resolve_for_scoring(given: LabelScheme, values: Iterable[int]) -> LabelScheme:
    """In an open scheme, each value but 0 becomes a class, and regions name them by value."""
    scheme = given
    if given.is_open:
        if given.ignored == 0:
            raise UserError(
                "data.ignore_label is 0, so the background's value is not known",
                remedy="name it, as in data.classes: {background: 1, liver: 2}.",
            )
        members = [name for region in given.regions.values() for name in region]
        if words := [name for name in members if not name.removeprefix("-").isdecimal()]:
            raise UserError(
                f"data.regions: there is no class '{words[0]}'",
                remedy="give label values, or name the classes in data.classes.",
            )
        known = [v for v in (*values, *map(int, members)) if v not in (0, given.ignored)]
        # Where all is empty, each case still gets a row that says so.
        scheme = with_valued_classes(given, known or [1])
    scheme.check_regions()
    return scheme


def as_one_structure(given: LabelScheme, files: Iterable[Collection[int]]) -> LabelScheme | None:
    """For an open scheme whose files draw with 1 or with 255, and none with both.

    Each file is given by its values. The class takes the value that most files have.
    """
    if not given.is_open or given.expected_count not in (None, 2) or given.ignored == 0:
        return None
    drawn = [set(values) - {0, given.ignored} for values in files]
    uses = Counter(value for own in drawn for value in own)
    if len(uses) < 2 or not uses.keys() <= set(MASK_VALUES) or any(len(own) > 1 for own in drawn):
        return None
    return with_valued_classes(given, [max(sorted(uses), key=uses.__getitem__)])


def _check_names(scheme: LabelScheme) -> None:
    for name in scheme.priority:
        scheme.named(name, "data.priority")
    for name in scheme.aliases:
        if name_key(name) not in ("background", IGNORE):
            scheme.named(name, "data.aliases")
    scheme.check_regions()


def _from_counts(
    given: LabelScheme, counts: Mapping[str, Counts], cases_with: Counts
) -> LabelScheme:
    number = given.expected_count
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
    return with_valued_classes(given, usual[: number - 1] if number else usual, background)


def _refuse_unknown_values(
    scheme: LabelScheme,
    counts: Mapping[str, Counts],
    files: Mapping[str, object],
    where: str,
    problems: ErrorCollector,
) -> None:
    unknown = scheme.unknown_values(value for found in counts.values() for value in found)
    for name, found in counts.items():
        if own := [f"{v} ({plural(found[v], 'voxel')})" for v in unknown if v in found]:
            problems.add(
                name, UserError(f"value {join_some(own, 4)} is not in {where}  {files[name]}")
            )
    remedy = (
        f"add {join_some(unknown)} to data.classes, or set data.ignore_label."
        if scheme.expected_count is None
        else "give each value a class: list them in data.classes, and set data.num_classes to "
        f"the number of values in use (at most {len(scheme) + len(unknown)}) or leave it out."
    )
    note = UserError(
        f"There are {len(scheme)} classes: {scheme}. {_MEANING}",
        remedy=f"if {join_some(unknown)} is a slip, correct the label maps. Otherwise {remedy}",
    )
    problems.refuse([note] if unknown else [])


def _check_odd_values(counts: Mapping[str, Counts], cases_with: Counts, background: int) -> None:
    """Slips of the brush, and the -1 and 2 that interpolation leaves, would become classes."""
    largest = {}
    for value in sorted(set(cases_with) - {background}):
        largest[value] = max((own.get(value, 0), name) for name, own in counts.items())
    said = {v: f"{v} in {name} ({plural(most, 'voxel')})" for v, (most, name) in largest.items()}
    crumbs = [value for value, (most, _) in largest.items() if most < _FEW_VOXELS]
    slips = [v for v in largest if v < 0 or (v in crumbs and len(crumbs) < len(largest))]
    if slips:
        raise UserError(
            "some label values look like slips, or the traces of interpolation",
            details=[said[value] for value in slips[:20]],
            remedy="correct the label maps; or say in data.classes what each value is, a class or "
            "part of the background; or set data.ignore_label.",
        )
    if len(counts) > 2 and (lone := [said[value] for value in largest if cases_with[value] == 1]):
        log.warning(
            "values that only one case holds are taken as classes of their own: %s. If they are "
            "slips, correct the label maps; if not, list them in data.classes.",
            join_some(lone),
        )
