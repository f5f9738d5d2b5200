"""Colours in place of label values, as in `classes: {vessel: "#ff0000"}`."""

import itertools
import re
from collections.abc import Mapping
from typing import Any


def is_colour(value: object) -> bool:
    return isinstance(value, str) and re.fullmatch("#[0-9a-fA-F]{6}", value) is not None


def with_colours_as_aliases(data: Any) -> Any:
    """A colour is one more name of its class, which gets the next free value unless it has one.

    `data` is the section as it was typed. What is malformed stays, for the schema to name.
    """
    classes = data.get("classes") if isinstance(data, Mapping) else None
    if not isinstance(classes, Mapping) or not isinstance(data.get("aliases", {}), Mapping):
        return data
    taken = {str(value) for own in classes.values() for value in _listed(own)}
    free = (n for n in itertools.count(1) if str(n) not in {*taken, str(data.get("ignore_label"))})
    classes, aliases = dict(classes), dict(data.get("aliases", {}))
    for name, own in classes.items():
        if colours := [value.lower() for value in _listed(own) if is_colour(value)]:
            values = [value for value in _listed(own) if not is_colour(value)]
            is_background = str(name).strip().casefold() == "background"
            classes[name] = values or [0 if is_background else next(free)]
            aliases[name] = [*colours, *_listed(aliases.get(name, []))]
    return {**data, "classes": classes, "aliases": aliases} if classes != data["classes"] else data


def _listed(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]
