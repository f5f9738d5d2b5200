"""NiftyNet's syntax for values. Each parser raises ValueError with what it expected."""

import re
from collections.abc import Callable, Collection, Mapping
from pathlib import PurePosixPath

from segnet.text import did_you_mean


def boolean(text: str) -> bool:
    if text.lower() not in ("yes", "true", "t", "y", "1", "no", "false", "f", "n", "0"):
        raise ValueError("expected True or False")
    return text.lower() in ("yes", "true", "t", "y", "1")


def integer(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise ValueError("expected a whole number") from None


def number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError("expected a number") from None


def words(text: str) -> list[str]:
    inner = text[1:-1] if text[:1] + text[-1:] in ("()", "{}") else text
    items = [item.strip() for item in inner.split(",")] if inner.strip() else []
    if not all(re.fullmatch(r"[^\[\](){}'\"*/#]+", item) for item in items):
        raise ValueError("expected a list such as (a, b), with no quotes or square brackets")
    return items


def integers(text: str) -> list[int]:
    return [integer(word) for word in words(text)]


def numbers(text: str) -> list[float]:
    return [number(word) for word in words(text)]


def triple(text: str) -> list[int]:
    sides = integers(text) or [0]
    return (sides + sides[-1:] * 2)[:3]


def window(text: str) -> list[int]:
    sides = integers(text) or [0]
    return sides + [1] * (3 - len(sides))


def window_voxels(text: str) -> list[int]:
    """0 stands for a scan's whole extent, as does any negative side."""
    return [max(side, 0) for side in window(text)[:3]]


def path(text: str) -> str | None:
    return str(PurePosixPath(text.replace("\\", "/"))) if text else None


def regex(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise ValueError(f"expected a regular expression ({error})") from None


def one_of(choices: Collection[str]) -> Callable[[str], str]:
    """With a mapping, the parser gives the choice's value."""

    def parse(text: str) -> str:
        if text not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}.{did_you_mean(text, choices)}")
        return choices[text] if isinstance(choices, Mapping) else text

    return parse
