"""In training a signal only sets a flag, so that no step is cut in half."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from segnet import ranks
from segnet.errors import Stopped
from segnet.exchange import gathered_numbers
from segnet.interrupts import stopping_on_signals


@contextmanager
def deferred_signals() -> Iterator[Callable[[], None]]:
    """Yield a function that all ranks call alike. It raises `Stopped` if any of them got a signal.

    A second Ctrl-C stops at once. After a failure, signals stay deferred, so that none takes the
    place of its message.
    """
    with stopping_on_signals() as listener:

        def stop_if_asked() -> None:
            own = next(iter(listener.received), signal.SIGTERM if ranks.is_orphaned() else 0)
            if number := next(filter(None, gathered_numbers(own)), 0):
                raise Stopped(int(number))

        before, listener.defers = listener.defers, True
        yield stop_if_asked
        listener.defers = before
