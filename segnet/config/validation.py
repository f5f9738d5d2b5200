"""From a draft to a config, or to one message that lists every mistake with its line."""

import difflib
import logging
import re
from collections.abc import Iterator
from typing import Any, TypeVar, get_args

from pydantic import JsonValue, ValidationError
from pydantic_core import ErrorDetails, to_jsonable_python

from segnet.config.draft import Draft, Key
from segnet.config.schema import Config, Section
from segnet.config.typed import odd_character
from segnet.errors import UserError
from segnet.text import did_you_mean, plural

log = logging.getLogger(__name__)

_Schema = TypeVar("_Schema", bound=Section)

NEAREST_NEIGHBOUR = (
    "not used for label maps. They are always resampled by nearest neighbour, which never "
    "invents or erodes a label."
)


def schema_keys(section: type[Section] = Config, above: Key = ()) -> Iterator[tuple[Key, bool]]:
    """Every key of the schema, and whether it is a section."""
    for name, spec in section.model_fields.items():
        kinds = (spec.annotation, *get_args(spec.annotation))
        inner = [kind for kind in kinds[:2] if isinstance(kind, type) and issubclass(kind, Section)]
        yield (*above, name), bool(inner)
        for kind in inner:
            yield from schema_keys(kind, (*above, name))


_KEYS = dict(schema_keys())


def validated(draft: Draft, schema: type[_Schema]) -> _Schema:
    tree = _given(draft, draft.tree, ())
    try:
        return schema.model_validate(tree, context={"folder": draft.folder})
    except ValidationError as error:
        problems = list(dict.fromkeys(_describe(draft, detail) for detail in error.errors()))
    remedy = "docs/config.md lists the keys and their values."
    if len(problems) == 1:
        raise UserError(problems[0], remedy=remedy)
    headline = f"{plural(len(problems), 'mistake')} in the settings"
    raise UserError(headline, details=problems, remedy=remedy)


def _given(draft: Draft, branch: dict[str, Any], above: Key) -> dict[str, Any]:
    """The branch without its empty keys, which count as left out."""
    given = {}
    for name, value in branch.items():
        key = (*above, name)
        if name == "interp_order":  # NiftyNet's users bring it along; it must not stop them.
            if value != "0":
                log.warning("%s: %s = %s is %s", draft.origin(key), name, value, NEAREST_NEIGHBOUR)
        elif _KEYS.get(key) and isinstance(value, dict):
            given[name] = _given(draft, value, key)
        elif value is not None or key not in _KEYS:
            given[name] = value
    return given


def _describe(draft: Draft, error: ErrorDetails) -> str:
    key = tuple(str(part) for part in error["loc"] if part != "[key]")
    if error["type"] == "extra_forbidden":
        hints = f"{odd_character(key[-1])} {_nearest_key(key)}"
        return f"{draft.origin(key)}: unknown key '{'.'.join(key)}'.{hints}"
    if error["type"] == "missing":
        return f"{draft.origin(key)}: '{'.'.join(key)}' is missing"
    origin = draft.origin(key)
    while key not in _KEYS and key not in draft.origins:  # Name the key, not an item of its value.
        key = key[:-1]
    given = error["input"]
    shown = f" cannot be '{given}'" if isinstance(given, str) else ""
    if isinstance(given, list):
        shown = f" cannot be [{', '.join(map(str, given))}]"
    said = f"{origin}: {'.'.join(key)}{shown}: {_expectation(error)}"
    hint = odd_character(shown)
    if comment := re.search(r"#|\s(;|//)", shown):
        hint = f" '{comment[0].strip()}' starts no comment here: write a space, and then #."
    return f"{said.removesuffix('.')}.{hint}" if hint else said


def _expectation(error: ErrorDetails) -> str:
    kind = error["type"]
    if kind == "literal_error":
        choices = error["ctx"]["expected"]
        hint = did_you_mean(str(error["input"]).lower(), choices.split("'")[1::2])
        return f"expected {choices}.{hint}"
    plain = {"int": "a whole number", "float": "a number", "bool": "true or false"}
    plain |= {"dict": "names with their values, as in {name: 1}", "string": "text"}
    if kind == "model_type":
        return (
            f"expected keys under it: {', '.join(k[-1] for k in _KEYS if k[:-1] == error['loc'])}"
        )
    if expected := plain.get(kind.partition("_")[0]):
        return f"expected {expected}"
    return error["msg"].removeprefix("Value error, ").replace("Input should be", "it must be")


def _nearest_key(key: Key) -> str:
    def likeness(known: Key) -> float:
        by_name = difflib.SequenceMatcher(None, key[-1].lower(), known[-1]).ratio()
        within = key[-1].lower() in known[-1].split("_")
        return max(by_name, 0.75 * within) + 0.15 * (known[:-1] == key[:-1])

    if (split := tuple(".".join(key).split("."))) in _KEYS:
        return f"Write '{split[-1]}:' on a line of its own, indented under '{split[-2]}:'."
    nearest = max(_KEYS, key=likeness)
    hint = f"Did you mean '{'.'.join(nearest)}'?"
    siblings = [known[-1] for known in _KEYS if known[:-1] == key[:-1]]
    if likeness(nearest) < 0.75 and siblings:
        return f"{hint} The keys here are {', '.join(siblings)}."
    return hint


def dotted_settings(section: Section, only_given: bool = False) -> dict[str, JsonValue]:
    """Plain values by dotted key. A section that may be left out counts as one value."""
    settings: dict[str, JsonValue] = {}
    for name, spec in type(section).model_fields.items():
        value = getattr(section, name)
        if isinstance(spec.default, Section):
            inner = dotted_settings(value, only_given)
            settings |= {f"{name}.{key}": item for key, item in inner.items()}
        elif name in section.model_fields_set or not only_given:
            settings[name] = to_jsonable_python(value, exclude_none=True)
    return settings
