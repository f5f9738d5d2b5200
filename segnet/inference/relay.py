"""Reading the next scan and writing the last mask while the network works on the present one."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")
_Read = TypeVar("_Read")
_Result = TypeVar("_Result")


def relay(
    items: Sequence[_Item],
    read: Callable[[_Item], _Read | None],
    work: Callable[[_Item, _Read], _Result | None],
    write: Callable[[_Item, _Result], None],
    is_heavy: Callable[[_Read], bool],
) -> None:
    """An item ends where a stage gives None. Nothing runs beside the work on a heavy one.

    `work` stays in the calling thread, which signals reach.
    """
    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:
        ahead: Future[_Read | None] | None = None
        writing: Future[None] = writer.submit(lambda: None)
        for following, item in enumerate(items, start=1):
            ready, ahead = ahead.result() if ahead else read(item), None
            if ready is None:
                continue
            if heavy := is_heavy(ready):
                writing.result()
            elif following < len(items):
                ahead = reader.submit(read, items[following])
            result = work(item, ready)
            del ready
            writing.result()
            if result is not None:
                writing = writer.submit(write, item, result)
            del result
            if heavy:
                writing.result()
        writing.result()
