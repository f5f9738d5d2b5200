"""What ranks tell each other. For a process on its own, each function does the obvious.

Plain values go through Gloo on any device, so that deciding together never waits for a card.
"""

import atexit
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import distributed

from segnet.errors import RankLost, UserError, first_line, notes_of
from segnet.runtime import ranks

if TYPE_CHECKING:
    from torch.distributed.distributed_c10d import Store

_Value = TypeVar("_Value")
_PATIENCE = timedelta(days=1)  # A share of the cases can take hours. A dead rank shows at once.


@dataclass(frozen=True)
class _Team:
    group: "distributed.ProcessGroup"
    store: "Store"  # It needs no answer from the others, so a failing rank can use it.


def check_ranks_possible() -> None:
    if not distributed.is_available():
        raise UserError(
            f"this build of torch {torch.__version__} cannot work in several processes",
            remedy="run one process, or install a build with torch.distributed.",
        )


@cache
def _team() -> _Team:
    check_ranks_possible()
    # Only here, since some builds of torch, such as Jetson's, lack them.
    from torch.distributed.distributed_c10d import PrefixStore
    from torch.distributed.rendezvous import rendezvous

    store, rank, size = next(rendezvous("env://"))
    # torchrun keeps its store when it starts the workers again.
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    store = PrefixStore(f"segnet/{attempt}", store)
    if not distributed.is_initialized():
        distributed.init_process_group("gloo", store=store, rank=rank, world_size=size)
        atexit.register(_leave)
    return _Team(distributed.new_group(backend="gloo", timeout=_PATIENCE), store)


def _leave() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()


@contextmanager
def together() -> Iterator[None]:
    """All ranks enter and leave. Only the first to fail tells its failure in full."""
    if not ranks.launched():
        yield
        return
    team = _team()
    try:
        yield
        barrier()
    except Exception as error:
        atexit.unregister(_leave)  # NCCL would wait there for the ranks that are gone.
        lost = _lost_to(error, team.store)
        if lost is None:
            error.add_note(f"This was rank {ranks.rank()} of {ranks.count()}, counted from 0.")
            raise
        for note in notes_of(error):
            lost.add_note(note)
        raise lost from error


def all_gather(value: _Value) -> list[_Value]:
    """Each rank's value, in the order of the ranks."""
    if not ranks.launched():
        return [value]
    values: list[Any] = [None] * ranks.count()
    distributed.all_gather_object(values, value, _team().group)
    return values


def all_gather_numbers(number: float) -> list[float]:
    """As `all_gather`, and cheap enough for every step."""
    if not ranks.launched():
        return [number]
    numbers = torch.zeros(ranks.count(), dtype=torch.float64)
    numbers[ranks.rank()] = number
    distributed.all_reduce(numbers, group=_team().group)
    return numbers.tolist()


def barrier() -> None:
    all_gather_numbers(0)


def _lost_to(error: Exception, store: "Store") -> RankLost | None:
    """None if this rank is the first to fail, and has a failure of its own."""
    cut_off = isinstance(error, distributed.DistError) or (
        isinstance(error, RuntimeError) and "gloo" in str(error).lower()
    )
    own: list[Any] = [2 if isinstance(error, UserError) else 1, ranks.rank(), first_line(error)]
    first = own
    with suppress(RuntimeError):  # The store goes with the first machine.
        if not cut_off or store.check(["failure"]):
            first = json.loads(store.compare_set("failure", "", json.dumps(own)))
    if first != own:
        status, rank, words = first
        return RankLost(f"{words} (in rank {rank})", status)
    if cut_off:
        return RankLost("another process of this run has died, or cannot be reached", told=False)
    return None
