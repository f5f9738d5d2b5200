"""Saying what is doubtful about a scan or its mask: in the log, and as Python's warnings."""

import logging
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from segnet.errors import ScanWarning
from segnet.stored.masks import MaskRecord
from segnet.volumes.notices import collect_notices, log_notices

log = logging.getLogger(__name__)
log.addHandler(logging.NullHandler())  # With no handler, Python would print each note twice.

_MOST_DOUBTFUL = 5


@contextmanager
def header_notes() -> Iterator[list[str]]:
    """At its end, the list has what the readers found doubtful, without the files' paths."""
    notes: list[str] = []
    with collect_notices() as notices:
        yield notes
    log_notices(one for one in notices if one.level < logging.WARNING)
    doubts = dict.fromkeys(one.finding for one in notices if one.level >= logging.WARNING)
    notes += [f"was read with a doubt: {doubt}." for doubt in doubts]


def log_notes(name: object, notes: Iterable[str]) -> None:
    for note in notes:
        log.warning("%s %s", name, note)


def log_most_doubtful(records: Iterable[MaskRecord]) -> None:
    """Each with its weakest class, which a mean over many can hide."""
    rated = [(own, record) for record in records if (own := record.mean_confidence) is not None]
    lowest = sorted(rated, key=lambda pair: pair[0])[:_MOST_DOUBTFUL]
    if lowest:
        heading = "The most doubtful masks, by" if len(rated) > 1 else "The mask, with"
        log.info("%s the model's own confidence from 0 to 1:", heading)
    for mean, record in lowest:
        name, least = min(record.confidence.items(), key=lambda pair: pair[1])
        weakest = f"  ({least:.2f} for class {name})" if len(record.confidence) > 1 else ""
        log.info("  %.2f  %s%s", mean, record.case, weakest)


def warn_of(name: object, notes: Sequence[str]) -> None:
    """With no registry, so that a second scan with the same fault is not taken for a repeat."""
    for note in notes:
        warnings.warn_explicit(f"{name} {note}", ScanWarning, "segnet", 0)
