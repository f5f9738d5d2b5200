"""The flags with which the user picks one of several answers, and how they are offered."""

import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from segnet.errors import UserError
from segnet.text import nfc

Texts = str | Sequence[str]


@dataclass(frozen=True)
class Picks:
    images: tuple[str, ...] = ()  # Patterns, from the folder.
    labels: tuple[str, ...] = ()  # Patterns; for DICOM also a kind, a title, or `newest`.
    series: str | None = None
    classes: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, root: Path, images: Texts, labels: Texts, series: str | None, classes: Texts
    ) -> "Picks":
        """Patterns may also start at the working directory, as a shell completes them."""

        def from_root(text: str) -> str:
            path = Path(text).expanduser().resolve()
            return path.relative_to(root).as_posix() if path.is_relative_to(root) else text

        return cls(
            tuple(map(from_root, _several(images))),
            tuple(map(from_root, _several(labels))),
            series,
            tuple(_several(classes)),
        )


def _several(texts: Texts) -> Sequence[str]:
    return [texts] if isinstance(texts, str) else texts


def flag(name: str, value: str) -> str:
    return f"--{name} {shlex.quote(value)}"


def offer(what: str, answers: Iterable[str], details: Sequence[str] = ()) -> UserError:
    """Each answer is one or more flags."""
    lines = "".join(f"\n        {answer}" for answer in dict.fromkeys(answers))
    return UserError(what, details=details, remedy=f"add one of these to the command:{lines}")


def refuse_unused(root: Path, name: str, patterns: Iterable[str], paths: Sequence[Path]) -> None:
    """A flag that picks nothing must not pass for one that does."""
    for pattern in patterns:
        # {case} spans folders where a patient has visits.
        loosely = ".*".join(map(re.escape, re.split(r"\{case\}|\{class\}|\*", nfc(pattern))))
        texts = (nfc(path.relative_to(root).as_posix()) for path in paths)
        if not any(re.fullmatch(f"(?i){loosely}(/.*)?", text) for text in texts):
            raise UserError(
                f"{flag(name, pattern)} fits none of the {name} that init finds",
                remedy=f"write the pattern from {root} on, with {{case}} for the case's name; "
                "or give both --images and --labels.",
            )
