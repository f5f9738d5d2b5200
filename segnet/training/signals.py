"""Signals that ask a run to stop. They only set a flag, so no step is cut in half."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from segnet.errors import Stopped

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1")  # Windows lacks the last two.


@contextmanager
def deferred_signals() -> Iterator[Callable[[], None]]:
    """Yield a function that raises `Stopped` if a signal came. A second Ctrl-C stops at once."""
    received: list[int] = []

    def note(number: int, _frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise Stopped(number)
        received.append(number)

    def stop_if_asked() -> None:
        if received:
            raise Stopped(received[0])

    in_charge = threading.current_thread() is threading.main_thread()
    numbers = [getattr(signal, name) for name in _NAMES if in_charge and hasattr(signal, name)]
    # Under nohup, a hang-up is meant to be ignored.
    heeded = [n for n in numbers if n == signal.SIGINT or signal.getsignal(n) != signal.SIG_IGN]
    before = {number: signal.signal(number, note) for number in heeded}
    try:
        yield stop_if_asked
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
