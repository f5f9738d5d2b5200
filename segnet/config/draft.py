"""Settings before they are checked: plain values, and where each was written."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from segnet.config.typed import odd_character, tidied, with_plain_spaces
from segnet.errors import UserError, first_line
from segnet.runtime.files import read_text

Key = tuple[str, ...]
_MOST_NODES = 200_000  # Aliases let a short file expand without bound.
_MOST_DEPTH = 20
_TAB_WIDTHS = (2, 4, 8)
_NO_BACKSLASH = "write / for each backslash, or use single quotes."


@dataclass
class Draft:
    source: str
    folder: Path  # Where relative paths start.
    tree: dict[str, Any] = field(default_factory=dict)
    origins: dict[Key, str] = field(default_factory=dict)

    def put(self, key: Key, value: object, origin: str) -> None:
        """Set a key, in place of all that was under it. None counts as left out."""
        branch = self.tree
        for depth, name in enumerate(key[:-1], start=1):
            if not isinstance(branch.get(name), dict):
                branch[name] = {}
                self.origins[key[:depth]] = origin
            branch = branch[name]
        self.origins = {old: place for old, place in self.origins.items() if old[: len(key)] != key}
        self.origins[key] = origin
        branch[key[-1]] = value

    def origin(self, key: Key) -> str:
        while key and key not in self.origins:
            key = key[:-1]
        return self.origins.get(key, self.source)

    def override(self, assignment: str) -> None:
        """Apply one `section.key=value`. A value in brackets, braces or quotes is YAML."""
        name, equals, text = (part.strip() for part in assignment.partition("="))
        origin = f"--set {assignment}"
        if not equals or not name:
            raise UserError(
                f"{origin}: expected section.key=value", remedy="write --set training.steps=500."
            )
        value: object = None if text in ("", "null") else text
        if text.startswith(("[", "{", '"', "'")) and not text.startswith("{case}"):
            value = _YamlText(text, origin).value
        self.put(tuple(name.split(".")), value, origin)


def read_yaml(path: Path) -> Draft:
    text = _as_meant(tidied(read_text(path)).split("\n"), str(path))
    if not isinstance(text.value, dict):
        raise UserError(
            f"{path} holds no 'key: value' lines",
            remedy="give at least model_dir, data.images and data.labels.",
        )
    origins = {key: f"{path} line {line}" for key, line in text.lines.items()}
    return Draft(str(path), path.absolute().parent, text.value, origins)


def _as_meant(lines: list[str], source: str) -> "_YamlText":
    """YAML forbids tabs as indents. They are taken if their width changes nothing."""

    def read(width: int) -> _YamlText:
        wide = (re.sub(r"^\s+", lambda indent: indent[0].expandtabs(width), own) for own in lines)
        return _YamlText("\n".join(map(with_plain_spaces, wide)), source)

    tabbed = [n for n, line in enumerate(lines, start=1) if re.match(r"\s*\t\s*[^\s#]", line)]
    if not tabbed or not any(re.match(r"\t*[^\S\t]\s*[^\s#]", line) for line in lines):
        return read(_TAB_WIDTHS[0])
    readings, faults = [], []
    for width in _TAB_WIDTHS:
        try:
            readings.append(read(width))
        except UserError as error:
            faults.append(error.what)
    if not readings or any(other.value != readings[0].value for other in readings):
        raise UserError(
            f"{source} line {tabbed[0]} is indented with a tab and others with spaces, so its "
            "level is in doubt",
            details=[] if readings else faults[:1],
            remedy="indent with spaces alone.",
        )
    return readings[0]


class _YamlText:
    """YAML with every scalar left as text, so that `007` and `no` mean what the schema says."""

    def __init__(self, text: str, source: str) -> None:
        self._source = source
        self._nodes = 0
        self.lines: dict[Key, int] = {}
        try:
            root = yaml.compose(text, Loader=yaml.BaseLoader)
        except RecursionError:
            raise UserError(f"{source} nests too deeply") from None
        except yaml.YAMLError as error:
            raise _not_yaml(error, text, source) from error
        self.value = self._plain(root, ()) if root else None

    def _plain(self, node: yaml.Node, key: Key) -> object:
        self._nodes += 1
        if self._nodes > _MOST_NODES or len(key) > _MOST_DEPTH:
            raise UserError(f"{self._source} nests or expands far beyond any config")
        if isinstance(node, yaml.SequenceNode):
            return [self._plain(item, (*key, str(n))) for n, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, key)
        if getattr(node, "style", None) == '"' and re.search(r"[\x00-\x1f\x85]", node.value):
            raise UserError(
                f"{self._source} line {node.start_mark.line + 1}: between double quotes, a "
                "backslash and the letter after it stand for a control character",
                remedy=_NO_BACKSLASH,
            )
        empty = isinstance(node, yaml.ScalarNode) and node.style is None
        return None if empty and node.value in ("", "null", "~") else node.value

    def _mapping(self, node: yaml.MappingNode, key: Key) -> dict[str, object]:
        mapping: dict[str, object] = {}
        for name_node, value_node in node.value:
            name, line = name_node.value, name_node.start_mark.line + 1
            place = f"{self._source} line {line}"
            if not isinstance(name, str):
                raise UserError(f"{place}: a key must be a plain word")
            if name in mapping:
                raise UserError(
                    f"{place}: '{'.'.join((*key, name))}' is already on line "
                    f"{self.lines[*key, name]}",
                    remedy="join the two, or remove one.",
                )
            self.lines[*key, name] = line
            mapping[name] = self._plain(value_node, (*key, name))
        return mapping


def _not_yaml(error: yaml.YAMLError, text: str, source: str) -> UserError:
    mark = getattr(error, "problem_mark", None)
    line = mark.line if mark else text.count("\n", 0, getattr(error, "position", 0))
    problem = getattr(error, "problem", None) or first_line(error)
    # PyYAML may notice a mistake only on the next line.
    for number, own in list(enumerate(text.split("\n")))[max(line - 1, 0) : line + 1]:
        hint = odd_character(own.partition(" #")[0])
        if re.match(r"\s*\w+(:[^\s/\\]|\s*=)", own):
            hint = " A key needs a colon and a space after it."
        if hint:
            line = number
            break
    else:
        hint = ""
    remedy = "indent with spaces, and put quotes round a value that starts with { or * or stands "
    remedy += 'inside braces: "{case}.mhd".'
    if "escape" in problem:
        remedy = _NO_BACKSLASH
    return UserError(
        f"{source} line {line + 1}: this is not valid YAML ({problem}).{hint}", remedy=remedy
    )
