"""`histogram_ref_file`: a name and its numbers on each line, for landmarks and label mappings."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from segnet.errors import UserError
from segnet.runtime.files import read_text, write_bytes, write_text

log = logging.getLogger(__name__)

Lines = dict[str, tuple[float, ...]]
ClassValues = dict[str, tuple[int, ...]]
_ANEW = "correct the line, or remove it and training will compute it anew."


@dataclass(frozen=True)
class HistogramFile:
    path: Path
    model_dir: Path

    def lines(self) -> Lines:
        lines: Lines = {}
        text = read_text(self.path) if self.path.exists() else ""
        for number, line in enumerate(text.splitlines(), start=1):
            name, *words = line.split() or [""]
            try:
                lines |= {name: tuple(map(float, words))} if name else {}
            except ValueError:
                raise UserError(
                    f"{self.path} line {number}: expected a name and numbers", remedy=_ANEW
                ) from None
        return lines

    def given_lines(self) -> Lines:
        """Without those that a run in this model_dir computed: its data may have changed since."""
        own = self._computed()
        return {name: line for name, line in self.lines().items() if own.get(name) != list(line)}

    def landmarks(self, lines: Lines, sections: Iterable[str]) -> Lines:
        """By channel; those of a colour picture are `section.0` and so on."""
        names = {_word(section): section for section in sections}
        found = {}
        for name, line in lines.items():
            word, dot, channel = name.partition(".")
            if word in names:
                if len(line) != 13 or not all(a <= b for a, b in pairwise(line)):
                    raise UserError(
                        f"{self.path}: the line for {name} is not 13 rising landmarks", remedy=_ANEW
                    )
                found[names[word] + dot + channel] = line
        return found

    def classes(self, lines: Lines, section: str) -> ClassValues | None:
        """In the order of their new numbers. Several values may share one."""
        old, new = (lines.get(name, ()) for name in _mapping_names(section))
        if not old and not new:
            return None
        if len(old) != len(new) or not all(value.is_integer() for value in old):
            raise UserError(
                f"{self.path}: the label mapping of [{section}] is not two lines of as many whole "
                "numbers",
                remedy="correct both lines, or remove them and training will compute them anew.",
            )
        groups = defaultdict(list)
        for number, value in sorted(zip(new, old, strict=True)):
            groups[number].append(int(value))
        return named_classes(groups.values())

    def add(self, landmarks: Lines, section: str, classes: Mapping[str, tuple[int, ...]]) -> None:
        """Lines that were given stay as they are. With no `classes`, no mapping is written."""
        computed = {_word(name): line for name, line in landmarks.items()}
        if pairs := sorted((v, n) for n, own in enumerate(classes.values()) for v in own):
            values, numbers = zip(*pairs, strict=True)
            old_name, new_name = _mapping_names(section)
            computed |= {old_name: tuple(map(float, values)), new_name: numbers}
        given, before = self.given_lines(), self.lines()
        computed = {name: line for name, line in computed.items() if name not in given}
        if before | computed == before:
            return
        if before:
            write_bytes(self.path.with_name(f"{self.path.name}.backup"), self.path.read_bytes())
        write_text(self._computed_file, json.dumps(self._computed() | computed))
        lines = (before | computed).items()
        write_text(self.path, "".join(f"{_spelt(name, line)}\n" for name, line in lines))

    @property
    def _computed_file(self) -> Path:
        return self.model_dir / ".segnet-reference.json"

    def _computed(self) -> dict[str, object]:
        file = self._computed_file
        try:
            return dict(json.loads(file.read_bytes())) if file.exists() else {}
        except (ValueError, TypeError) as error:
            raise UserError(f"{file} is damaged", remedy="remove it.") from error


def named_classes(groups: Iterable[Iterable[int]]) -> ClassValues:
    background, *others = map(tuple, groups)
    return {"background": background} | {str(values[0]): values for values in others}


def _mapping_names(section: str) -> tuple[str, str]:
    return f"label_{_word(section)}-from", f"label_{_word(section)}-to"


def _word(section: str) -> str:
    return section.replace(" ", "_")


def _spelt(name: str, line: tuple[float, ...]) -> str:
    return " ".join([name, *(f"{n:g}" if name.endswith("-to") else str(n) for n in line)])
