"""What the user asked for, and the record of what the planner decides. The user always wins."""

from dataclasses import dataclass
from typing import TypeVar

from pydantic_core import to_jsonable_python

from segnet.config.schema import Augmentation, Data, Inference, Network, Training
from segnet.stored.plan import Decision

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Request:
    """The sections of a config that a plan must keep to. A key that is None is the planner's."""

    seed: int
    data: Data
    augmentation: Augmentation
    network: Network
    training: Training
    inference: Inference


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
