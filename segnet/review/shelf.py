"""The few cases that are in memory, and the writing of their masks."""

import logging
import math
import threading
from collections import defaultdict
from collections.abc import Callable

from segnet.errors import UserError
from segnet.review.open_case import OpenCase

log = logging.getLogger(__name__)

_LEAST_CASES, _MOST_CASES, _MOST_VOXELS = 2, 12, 250_000_000
_AT_ONCE_VOXELS = 4_000_000  # Such a mask is written in a tenth of a second.
_PAUSE_SECONDS = 3.0  # A larger one waits for a pause in the work.


class Shelf:
    def __init__(self, load: Callable[[str], OpenCase]) -> None:
        self._load, self._lock = load, threading.Lock()
        self._cases: dict[str, OpenCase] = {}  # The one that was used last comes last.
        self._loading: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._timers: dict[str, threading.Timer] = {}
        self.problems: dict[str, str] = {}  # Why a case's mask lags behind its journal.

    def peek(self, name: str) -> OpenCase | None:
        return self._cases.get(name)

    def get(self, name: str, looks_at_file: bool = False) -> OpenCase:
        with self._lock:
            loading = self._loading[name]
        with loading:
            if (case := self.peek(name)) and looks_at_file and case.is_outdated():
                case.close()
                with self._lock:
                    del self._cases[name]
            is_new = name not in self._cases
            case = self._load(name) if is_new else self._cases[name]
            with self._lock:
                self._cases[name] = self._cases.pop(name, case)
        if is_new:
            self._make_room()
        return case

    def save_soon(self, case: OpenCase) -> None:
        if math.prod(case.view.shape) <= _AT_ONCE_VOXELS:
            self._try(case, case.save)
            return
        timer = threading.Timer(_PAUSE_SECONDS, self._try, (case, case.save))
        timer.daemon = True
        with self._lock:
            if earlier := self._timers.get(case.name):
                earlier.cancel()
            self._timers[case.name] = timer
        timer.start()

    def save_all(self) -> None:
        """What fails is in `problems`."""
        for case in list(self._cases.values()):
            self._try(case, case.save)

    def _make_room(self) -> None:
        for name, case in list(self._cases.items())[:-_LEAST_CASES]:
            cases = list(self._cases.values())
            voxels = sum(math.prod(own.view.shape) for own in cases)
            if len(cases) <= _MOST_CASES and voxels <= _MOST_VOXELS:
                return
            with self._loading[name]:
                if self.peek(name) is case and self._try(case, case.close):
                    with self._lock:
                        del self._cases[name]
                        self._timers.pop(name, None)

    def _try(self, case: OpenCase, save: Callable[[], None]) -> bool:
        try:
            save()
        except (OSError, UserError) as error:
            if self.problems.get(case.name) != str(error):
                log.warning("the mask of %s cannot be written: %s", case.name, error)
            self.problems[case.name] = str(error)
            return False
        self.problems.pop(case.name, None)
        return True
