"""What the folds of a cross-validation have agreed on. It names no case.

Each entry lies under a checksum of what it depends on, so that a changed config gets its own.
"""

from pydantic import PositiveInt

from segnet.stored.format import FORMAT, Stored
from segnet.stored.plan import Plan


class Shared(Stored):
    folds: tuple[int, ...]  # Those that keep to it.


class SharedPlan(Shared):
    plan: Plan


class SharedWork(Shared):
    steps: PositiveInt | None = None  # None while the clock decides.


class Agreed(Stored):
    format: int = FORMAT
    plans: dict[str, SharedPlan] = {}  # noqa: RUF012  pydantic copies it.
    work: dict[str, SharedWork] = {}  # noqa: RUF012
