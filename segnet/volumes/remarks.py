"""What is worth saying about a file that can still be used.

Remarks are logged at once, unless they are being collected: a survey keeps them with its cached
results, and says each kind once, however many cases it concerns.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from segnet.errors import listed

log = logging.getLogger(__name__)


class Remark(NamedTuple):
    level: int
    finding: str  # The same words for all files that it concerns.
    subject: str


_collected: ContextVar[list[Remark] | None] = ContextVar("remarks", default=None)


def warn(finding: str, subject: object) -> None:
    _add(Remark(logging.WARNING, finding, str(subject)))


def notice(finding: str, subject: object) -> None:
    _add(Remark(logging.INFO, finding, str(subject)))


@contextmanager
def collecting() -> Iterator[list[Remark]]:
    """Hold back the remarks of this thread."""
    remarks: list[Remark] = []
    token = _collected.set(remarks)
    try:
        yield remarks
    finally:
        _collected.reset(token)


def say(remarks: Iterable[Remark]) -> None:
    subjects = defaultdict(list)
    for level, finding, subject in dict.fromkeys(remarks):
        subjects[level, finding].append(subject)
    for (level, finding), concerned in subjects.items():
        log.log(level, "%s: %s", finding, listed(concerned))


def _add(remark: Remark) -> None:
    if (remarks := _collected.get()) is None:
        say([remark])
    else:
        remarks.append(remark)
