"""Settings before they are checked: plain values, and where each was written."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from segnet.errors import UserError
from segnet.runtime.files import read_text

Key = tuple[str, ...]
_MOST_NODES = 200_000  # Aliases let a short file expand without bound.
_MOST_DEPTH = 20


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
    text = _YamlText(read_text(path), str(path))
    if not isinstance(text.value, dict):
        raise UserError(
            f"{path} holds no 'key: value' lines",
            remedy="give at least model_dir, data.images and data.labels.",
        )
    origins = {key: f"{path} line {line}" for key, line in text.lines.items()}
    return Draft(str(path), path.absolute().parent, text.value, origins)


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
            mark = getattr(error, "problem_mark", None)
            raise UserError(
                f"{source}{f' line {mark.line + 1}' if mark else ''}: this is not valid YAML "
                f"({getattr(error, 'problem', None) or error})",
                remedy="indent with spaces, and put quotes round a value that starts with { or * "
                'or stands inside braces: "{case}.mhd".',
            ) from error
        self.value = self._plain(root, ()) if root else None

    def _plain(self, node: yaml.Node, key: Key) -> object:
        self._nodes += 1
        if self._nodes > _MOST_NODES or len(key) > _MOST_DEPTH:
            raise UserError(f"{self._source} nests or expands far beyond any config")
        if isinstance(node, yaml.SequenceNode):
            return [self._plain(item, (*key, str(n))) for n, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, key)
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
