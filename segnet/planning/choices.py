"""The record of what the planner decides. A value that the user gave always wins."""

from typing import TypeVar

from pydantic_core import to_jsonable_python

from segnet.config.plan import Decision

_Value = TypeVar("_Value")


class Choices:
    def __init__(self) -> None:
        self.made: list[Decision] = []
        self.warnings: list[str] = []

    def choose(self, key: str, given: _Value | None, otherwise: _Value, reason: str) -> _Value:
        if given is not None:
            return given
        value = to_jsonable_python(otherwise, exclude_none=True)
        self.made.append(Decision(key=key, value=value, reason=reason))
        return otherwise
