"""This process's place among those that torchrun starts for one command. It needs no torch."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

_Item = TypeVar("_Item")
_PARENT = os.getppid()
_shares_in_hand: list[object] = []


def launched() -> bool:
    """Also true for torchrun with a single process, which takes the same path as several."""
    return all(name in os.environ for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR"))


def rank() -> int:
    return _number("RANK", 0)


def count() -> int:
    return _number("WORLD_SIZE", 1)


def local_rank() -> int:
    """Among the ranks on this machine."""
    return _number("LOCAL_RANK", 0)


def local_count() -> int:
    return _number("LOCAL_WORLD_SIZE", 1)


def is_main() -> bool:
    """The first rank alone holds the lock and writes into the model folder."""
    return rank() == 0


def is_heard() -> bool:
    """What all ranks do alike is told once, by the first."""
    return is_main() or bool(_shares_in_hand)


def is_orphaned() -> bool:
    """Workers outlive a torchrun that is killed, and would keep the lock and the cards."""
    return "TORCHELASTIC_RUN_ID" in os.environ and os.getppid() != _PARENT


@contextmanager
def own_share(items: Sequence[_Item]) -> Iterator[Sequence[_Item]]:
    """The items that fall to this rank. It is heard while it works on them."""
    _shares_in_hand.append(items)
    try:
        yield items[rank() :: count()]
    finally:
        _shares_in_hand.pop()


def _number(name: str, alone: int) -> int:
    return int(os.environ.get(name, alone)) if launched() else alone
