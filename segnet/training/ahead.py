"""The next batch, made while an accelerator still works on this one."""

from collections.abc import Iterator
from concurrent.futures import Future

from segnet.transforms.windows import Batch


class Ahead:
    """A failure to make a batch is raised only when it is taken, so the step before it is whole."""

    def __init__(self, batches: Iterator[Batch]) -> None:
        self._batches = batches
        self.make()

    def make(self) -> None:
        self._next: Future[Batch] = Future()
        try:
            self._next.set_result(next(self._batches))
        except Exception as error:  # noqa: BLE001  `take` raises it.
            self._next.set_exception(error)

    def take(self) -> Batch:
        return self._next.result()
