"""Keeping every case predicted by the newest model, the open ones first."""

import pickle
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from segnet.config.schema import Config, Settings
from segnet.data.case import Case
from segnet.inference.records import MaskRecords
from segnet.review import children, predictor
from segnet.review.predictor import Failure, ModelChoice, Request
from segnet.runtime.files import digest
from segnet.stored.masks import MaskRecord
from segnet.stored.reviewed import SUFFIX

_IDLE_SECONDS = 120  # Then the process ends, and gives its memory back.


@dataclass(frozen=True)
class Predicted:
    id: str
    mask: Path
    record: MaskRecord


class Predictions:
    """A thread hands the cases one by one to a process, whose crash costs the page nothing."""

    def __init__(
        self, config: Config, cases: Mapping[str, Case], folder: Path, told: Callable[[str], None]
    ) -> None:
        """`told` is called with each case that has a new prediction, or has failed."""
        self._cases, self._folder, self._told = cases, folder, told
        # A person looks at each mask, so even a doubtful one is better than none.
        inference = config.inference.model_copy(update={"allow_unlike": True, "checkpoint": None})
        self._settings = Settings(
            device=config.device, threads=config.threads, network=config.network
        ).model_copy(update={"inference": inference})
        self._records = MaskRecords(folder)
        self.found = {name: own for name in cases if (own := self._stored(name))}
        self.failures: dict[str, str] = {}
        self.problem: str | None = None
        self._model: ModelChoice | None = None
        self._waiting: dict[str, None] = {}
        self._wanted: Sequence[str] = ()
        self._done: set[str] = set()
        self._only_wanted = self._is_closed = False
        self._process: subprocess.Popen[bytes] | None = None
        self._printed = tempfile.TemporaryFile()  # noqa: SIM115
        self._change = threading.Condition()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    @property
    def left(self) -> int:
        return len(self._waiting) if self._model else 0

    def is_coming(self, name: str) -> bool:
        return self._model is not None and name not in self._done

    def use(self, folder: Path, weights: Sequence[str], names: Iterable[str]) -> None:
        with self._change:
            self._model = ModelChoice(folder, tuple(weights), pickle.dumps(self._settings))
            self._waiting, self._done, self.problem = dict.fromkeys(names), set(), None
            self._change.notify()

    def want(self, names: Sequence[str]) -> None:
        with self._change:
            self._wanted = names
            self._change.notify()

    def hold_back(self, only_wanted: bool) -> None:
        """While a new model trains, the old one's masks are hardly worth the processor."""
        with self._change:
            self._only_wanted = only_wanted
            self._change.notify()

    def close(self) -> None:
        with self._change:
            self._is_closed = True
            if self._process:
                self._process.kill()
            self._change.notify()
        self._thread.join()
        self._printed.close()

    def _stored(self, name: str) -> Predicted | None:
        mask = self._folder / f"{name}{SUFFIX}"
        record = self._records.newest(mask) if mask.exists() else None
        return Predicted(digest([record.files, record.weights]), mask, record) if record else None

    def _next(self) -> Request | None:
        names = (*self._wanted, *([] if self._only_wanted else self._waiting))
        name = next((name for name in names if name not in self._done), None)
        if self._model is None or name is None:
            return None
        return Request(self._model, self._cases[name], self._folder)

    def _work(self) -> None:
        while True:
            with self._change:
                self._change.wait_for(lambda: self._is_closed or self._next(), _IDLE_SECONDS)
                request = None if self._is_closed else self._next()
                if request and not self._process:
                    self._printed.truncate(self._printed.seek(0))
                    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
                    self._process = children.start(
                        predictor.__name__, stderr=self._printed, **pipes
                    )
            if request:
                self._take(request, self._ask(request))
                continue
            self._end_process()
            if self._is_closed:
                return

    def _ask(self, request: Request) -> Failure | None:
        process = self._process
        if process and process.stdin and process.stdout:
            with suppress(EOFError, OSError, pickle.UnpicklingError):  # It has died.
                pickle.dump(request, process.stdin)
                process.stdin.flush()
                answer: Failure | None = pickle.load(process.stdout)
                return answer
        self._end_process()
        self._printed.seek(0)
        printed = self._printed.read().decode(errors="replace")
        if "Traceback" in printed:
            return Failure(f"predicting failed: {printed.strip().splitlines()[-1]}", True)
        return Failure("the process that predicts was killed, perhaps for want of memory", False)

    def _take(self, request: Request, failure: Failure | None) -> None:
        name = request.case.name
        with self._change:
            if request.model is not self._model:
                return
            if failure and failure.is_of_model:
                self.problem, self._model = failure.why, None
            elif failure:
                self.failures[name] = failure.why
            elif stored := self._stored(name):
                self.found[name] = stored
                self.failures.pop(name, None)
            self._done.add(name)
            self._waiting.pop(name, None)
        self._told(name)

    def _end_process(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(OSError), process:  # A dead one's input cannot be flushed.
                process.kill()
