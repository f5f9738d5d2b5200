"""Structures that are no class. They are left out, unless one may be a class spelt otherwise."""

import difflib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from segnet.errors import UserError
from segnet.labels.scheme import LabelScheme
from segnet.text import join_some, plural

_SIDES = {"l": "left", "lt": "left", "lft": "left", "r": "right", "rt": "right", "rgt": "right"}
_ALIKE = 0.8  # Tumor and tumour have 0.91; GTV and CTV 0.67.
_SHORTEST_STEM = 3


def is_left_out(name: str, scheme: LabelScheme) -> bool:
    return scheme.leaves_out and scheme.value_of_structure(name) is None


def misspelt(
    left_out: Sequence[str], drawn: Collection[int | None], scheme: LabelScheme, file: Path
) -> list[UserError]:
    """`drawn` has the values of the classes that the file does draw."""
    problems = []
    for name in (own for own in scheme.foreground_names if scheme.values[own][0] not in drawn):
        value = scheme.values[name][0]
        aliases = (alias for own in scheme.aliases.values() for alias in own)
        spellings = [name, *(own for own in aliases if scheme.value_of_structure(own) == value)]
        if alike := [own for own in left_out if any(resembles(own, s) for s in spellings)]:
            problems.append(
                UserError(
                    f"has no '{name}', but {join_some(map(repr, alike))}, which would be left "
                    f"out  {file}",
                    remedy="list each such name in data.aliases: under its class if it is one, "
                    "and under background if it is not.",
                )
            )
    return problems


def resembles(one: str, other: str) -> bool:
    """By spelling, order of words, or a part more. Another side or number is another structure."""
    first, second = _words(one), _words(other)
    for is_telling in (str.isdecimal, ("left", "right").__contains__):
        own, theirs = set(filter(is_telling, first)), set(filter(is_telling, second))
        if own - theirs and theirs - own:
            return False
    if not first or not second:
        return False
    if set(first) <= set(second) or set(second) <= set(first):
        return True
    short, long = sorted(map(_stem, (first, second)), key=len)
    if len(short) >= _SHORTEST_STEM and (long.startswith(short) or long.endswith(short)):
        return True
    pairs = [(short, long)]
    pairs += [(_stem(a), word) for a, b in ((first, second), (second, first)) for word in b]
    return any(a and difflib.SequenceMatcher(None, a, b).ratio() >= _ALIKE for a, b in pairs)


def census(names: Iterable[Sequence[str]], scheme: LabelScheme) -> list[str]:
    """Lines that give each name with its number of cases. Like spellings stand together."""
    cases = Counter(name for own in names for name in set(own))
    classes = {values[0]: f"class {name}" for name, values in scheme.values.items()}
    classes[scheme.values[scheme.background_name][0]] = "background"
    unknown = "left out" if scheme.leaves_out else "in no class"
    width, lines = max(map(len, cases), default=0), []
    for name in sorted(cases, key=lambda name: (sorted(_words(name), key=len)[::-1], name)):
        value = scheme.value_of_structure(name)
        fate = unknown if value is None else classes.get(value, "ignored")
        lines.append(f"  {name:{width}}  {plural(cases[name], 'case'):>10}  {fate}")
    return lines


def _words(name: str) -> list[str]:
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    words = re.findall(r"\d+|[^\W\d_]+", parted)
    return [str(int(word)) if word.isdecimal() else _SIDES.get(word, word) for word in words]


def _stem(words: Sequence[str]) -> str:
    return "".join(word for word in words if word not in _SIDES.values() and not word.isdecimal())
