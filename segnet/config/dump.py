"""A config as YAML, with only what differs from the defaults."""

from collections.abc import Iterator, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

from segnet.config.schema import Config, Section
from segnet.config.values import as_yaml
from segnet.stored.plan import AXES


def config_as_yaml(config: Config, folder: Path) -> str:
    """Paths inside `folder`, where the file will lie, are written from there."""
    return "".join(f"{line}\n" for line in _lines(config, folder, ""))


def _lines(branch: Section | Mapping[str, Any], folder: Path, indent: str) -> Iterator[str]:
    for name, value in _entries(branch).items():
        key = f"{indent}{as_yaml(name)}:"
        holds_sections = isinstance(value, dict) and any(
            isinstance(item, Section) for item in value.values()
        )
        if holds_sections or (isinstance(value, Section) and _entries(value)):
            yield key
            yield from _lines(value, folder, f"{indent}  ")
        else:
            yield f"{key} {as_yaml(_plain(value, folder))}"


def _entries(branch: Section | Mapping[str, Any]) -> Mapping[str, Any]:
    if not isinstance(branch, Section):
        return branch
    fields = type(branch).model_fields
    return {
        name: value
        for name, value in branch
        if value != fields[name].get_default(call_default_factory=True)
    }


def _plain(value: object, folder: Path) -> object:
    if isinstance(value, Section):
        return {}
    if isinstance(value, Path):
        return (value.relative_to(folder) if value.is_relative_to(folder) else value).as_posix()
    if isinstance(value, timedelta):
        return f"{value.total_seconds():.6f}".rstrip("0").rstrip(".") + "s"
    if isinstance(value, dict):
        if tuple(value) == AXES and value["x"] == value["y"] == value["z"]:
            return _plain(value["x"], folder)
        return {key: _plain(item, folder) for key, item in value.items()}
    return [_plain(item, folder) for item in value] if isinstance(value, list | tuple) else value
