"""CUDA graphs: record the kernels of a piece of work once, then launch them all in one call."""

import gc
from collections.abc import Callable
from typing import Generic, TypeVar

import torch
from torch import Tensor

REHEARSALS = 2  # Libraries pick their kernels, and optimisers make their state, in ordinary calls.
_Result = TypeVar("_Result")


class Replay(Generic[_Result]):
    """Calls `work(*inputs)`. If enabled, it soon stops running the Python and replays the kernels.

    So every call must bring the same work and shapes, all else that varies must be a tensor that is
    changed in place, and a result holds only until the next call.
    """

    def __init__(self, enabled: bool) -> None:
        self._enabled, self._calls = enabled, 0
        self._inputs: list[Tensor | None] = []
        self._recorded: tuple[torch.cuda.CUDAGraph, _Result] | None = None

    def __call__(self, work: Callable[..., _Result], *inputs: Tensor | None) -> _Result:
        self._calls += 1
        if not self._enabled or self._calls <= REHEARSALS:
            return work(*inputs)
        if self._recorded is None:
            self._inputs = [None if given is None else given.clone() for given in inputs]
            self._recorded = self._record(work)
        for fixed, given in zip(self._inputs, inputs, strict=True):
            if fixed is not None and given is not None:
                fixed.copy_(given)
        graph, result = self._recorded
        graph.replay()
        return result

    def _record(self, work: Callable[..., _Result]) -> tuple[torch.cuda.CUDAGraph, _Result]:
        gc.collect()  # Freeing an earlier run's graph during the recording would spoil it.
        graph = torch.cuda.CUDAGraph()
        # Other threads go on sending windows meanwhile.
        with torch.cuda.graph(graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"):
            return graph, work(*self._inputs)
