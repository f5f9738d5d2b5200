"""The names of the sets of masks in a call: those that the user gave, or else their folders'."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from segnet.errors import UserError
from segnet.text import nfc

_LEFT_OUT = re.compile(r"\{case\}|\{class\}|\*")
_SET_FOLDERS = ("validation", "test", "all")


@dataclass(frozen=True)
class Source:
    """A model, or a folder or pattern of masks."""

    path: Path
    name: str | None = None

    @classmethod
    def parse(cls, given: str | os.PathLike[str]) -> "Source":
        """`[NAME=]PATH`. A folder whose own name holds a = is taken as it is."""
        name, equals, path = os.fspath(given).partition("=")
        whole = Path(given).expanduser()
        fixed = next(own for own in (whole, *whole.parents) if not _LEFT_OUT.search(str(own)))
        is_path = "=" in str(fixed) and os.path.exists(fixed)  # noqa: PTH110  It may be too long.
        if not equals or is_path or not isinstance(given, str) or _LEFT_OUT.search(name):
            return cls(whole.absolute())
        if not path:
            raise UserError(f"--compare {given} has no path", remedy="write --compare NAME=PATH.")
        return cls(Path(path).expanduser().absolute(), name)


def names_of(sources: Sequence[Source]) -> list[str]:
    """Where folders have one name, as much of their paths as tells them apart; else a number."""
    given = [None if own.name is None else " ".join(nfc(own.name).split()) for own in sources]
    if "" in given:
        raise UserError("a set of masks has an empty name", remedy="give one, or leave out the =.")
    uses = Counter(name.casefold() for name in given if name)
    if twice := [name for name in given if name and uses[name.casefold()] > 1]:
        raise UserError(f"two sets of masks are named '{twice[0]}'", remedy="give each its own.")
    parts = [_telling_parts(own.path) for own in sources]
    names: list[str] = []
    for name, own in zip(given, parts, strict=True):
        others = [other for other, named in zip(parts, given, strict=True) if not named]
        depth = 1
        while any(other != own and other[-depth:] == own[-depth:] for other in others):
            depth += 1
        found = stem = name or nfc("/".join(own[-depth:]))
        number = 1
        while not name and found.casefold() in {*uses, *map(str.casefold, names)}:
            found = f"{stem} {(number := number + 1)}"
        names.append(found)
    return names


def _telling_parts(path: Path) -> list[str]:
    """What `infer` writes for a config goes by its model's name, as does a zip."""
    parts = [part for part in Path(os.path.normpath(path)).parts[1:] if not _LEFT_OUT.search(part)]
    if len(parts) > 2 and parts[-2] == "predictions" and parts[-1] in _SET_FOLDERS:
        parts = parts[:-2]
    return [*parts[:-1], parts[-1].removesuffix(".zip")] if parts else ["masks"]
