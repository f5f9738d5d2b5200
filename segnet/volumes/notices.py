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

from segnet.text import join_some

log = logging.getLogger(__name__)


class Notice(NamedTuple):
    level: int
    finding: str  # The same words for all files that it concerns.
    subject: str


_collected: ContextVar[list[Notice] | None] = ContextVar("notices", default=None)


def warn(finding: str, subject: object) -> None:
    _add(Notice(logging.WARNING, finding, str(subject)))


def notice(finding: str, subject: object) -> None:
    _add(Notice(logging.INFO, finding, str(subject)))


@contextmanager
def collect_notices() -> Iterator[list[Notice]]:
    """Hold back the notices of this thread."""
    notices: list[Notice] = []
    token = _collected.set(notices)
    try:
        yield notices
    finally:
        _collected.reset(token)


def log_notices(notices: Iterable[Notice]) -> None:
    subjects = defaultdict(list)
    for level, finding, subject in dict.fromkeys(notices):
        subjects[level, finding].append(subject)
    for (level, finding), concerned in subjects.items():
        log.log(level, "%s: %s", finding, join_some(concerned))


def _add(remark: Notice) -> None:
    if (notices := _collected.get()) is None:
        log_notices([remark])
    else:
        notices.append(remark)
