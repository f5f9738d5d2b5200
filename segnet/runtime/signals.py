"""The signals that ask segnet to stop. In training they only set a flag, so no step is cut."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from segnet.errors import Stopped
from segnet.runtime import ranks

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1")  # Windows lacks the last two.


@dataclass
class _Listener:
    received: list[int] = field(default_factory=list)
    defers: bool = False

    def __call__(self, number: int, _frame: object) -> None:
        insists = number == signal.SIGINT and number in self.received
        # A scheduler and torchrun may both send one, and the second must not cut the tidying up.
        stopping = bool(self.received) and sys.exception() is not None
        self.received.append(number)
        if insists or not (self.defers or stopping):
            raise Stopped(number, at_once=insists)


@contextmanager
def stopping_on_signals() -> Iterator[_Listener]:
    """A signal raises `Stopped` wherever the main thread is, unless the listener defers it."""
    in_charge = threading.current_thread() is threading.main_thread()
    current = signal.getsignal(signal.SIGINT)
    if in_charge and isinstance(current, _Listener):
        yield current
        return
    listener = _Listener()
    numbers = [getattr(signal, name) for name in _NAMES if in_charge and hasattr(signal, name)]
    # Under nohup, a hang-up is meant to be ignored.
    heeded = [n for n in numbers if n == signal.SIGINT or signal.getsignal(n) != signal.SIG_IGN]
    before = {number: signal.signal(number, listener) for number in heeded}
    try:
        yield listener
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


@contextmanager
def deferred_signals() -> Iterator[Callable[[], None]]:
    """Yield a function that all ranks call alike. It raises `Stopped` if any of them got a signal.

    A second Ctrl-C stops at once. After a failure, signals stay deferred, so that none takes the
    place of its message.
    """
    from segnet.runtime.distributed import all_gather_numbers  # It needs torch; --help does not.

    with stopping_on_signals() as listener:

        def stop_if_asked() -> None:
            own = next(iter(listener.received), signal.SIGTERM if ranks.is_orphaned() else 0)
            if number := next(filter(None, all_gather_numbers(own)), 0):
                raise Stopped(int(number))

        before, listener.defers = listener.defers, True
        yield stop_if_asked
        listener.defers = before
