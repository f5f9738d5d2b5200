"""The step on a CUDA card: replayed as CUDA graphs, and in long runs compiled.

docs/benchmarks.md has what each gains.
"""

import gc
import logging
import math
import warnings
from collections.abc import Callable
from dataclasses import fields
from typing import Generic, TypeVar

import torch
from torch import Tensor

from segnet.errors import first_line
from segnet.model.networks import is_built_in
from segnet.runtime import ranks
from segnet.runtime.devices import Device
from segnet.stored.plan import PatchPlan, Plan
from segnet.stored.run import Counters
from segnet.training.budget import Budget
from segnet.training.state import TrainingState
from segnet.training.step import ObjectiveFunction, TrainStep
from segnet.transforms.loader import Batch

log = logging.getLogger(__name__)

REHEARSALS = 2  # Libraries pick their kernels, and optimisers make their state, in ordinary calls.
_NEVER_REPLAYED = ("adagrad", "rmsprop")  # torch keeps their count of steps on the host.
_Result = TypeVar("_Result")
# Where compiling wins back its time on an H200; see docs/benchmarks.md.
_LEAST_BATCH_VOXELS, _LEAST_SECONDS, _LEAST_VOXELS = 2**20, 240, 2**35


def can_replay(plan: Plan, device: Device) -> bool:
    """A user's network may do something else in each call, which a replay would miss.

    So does DistributedDataParallel.
    """
    return (
        device.is_cuda
        and is_built_in(plan.model.network.name)
        and not ranks.launched()
        and plan.optimizer.name not in _NEVER_REPLAYED
    )


class GraphedStep(TrainStep):
    """The same step. Each of its parts is recorded once, and then launched in one call."""

    def __init__(self, state: TrainingState, objective: ObjectiveFunction) -> None:
        super().__init__(state, objective)
        self._gradients: _Replay[Tensor] = _Replay()
        self._update: _Replay[None] = _Replay()
        self._copies: _Replay[list[tuple[Tensor, Tensor]]] = _Replay()
        self._has_buffers = any(True for _ in state.network.buffers())
        for optimizer in state.optimizers:
            for group in optimizer.param_groups:  # A replay sees only what is on the card.
                group["lr"] = torch.full((), float(group["lr"]), device=state.device.where)

    def warm_up(self, batch: Batch) -> None:
        """Pick the kernels and record them. Weights, buffers and optimisers stay as they are."""
        for _ in range(REHEARSALS + 1):
            rehearse(self, batch)

    def compute_gradients(self, batch: Batch) -> Tensor:
        eager = super().compute_gradients
        tensors = (getattr(batch, field.name) for field in fields(batch))
        return self._gradients(lambda *fixed: eager(Batch(*fixed)), *tensors)

    def step_optimizers(self) -> None:
        self._update(self._step_optimizers_eagerly)

    def copy_buffers(self) -> list[tuple[Tensor, Tensor]]:
        return self._copies(super().copy_buffers) if self._has_buffers else []

    def _step_optimizers_eagerly(self) -> None:
        for optimizer in self.state.optimizers:
            for group in optimizer.param_groups:
                if group.get("fused"):  # torch needs the flag in a recording, and warns outside.
                    group["capturable"] = torch.cuda.is_current_stream_capturing()
        super().step_optimizers()


class _Replay(Generic[_Result]):
    """Calls `work(*inputs)`, but soon stops running the Python and replays the kernels.

    So every call must bring the same work and shapes, all else that varies must be a tensor that is
    changed in place, and a result holds only until the next call.
    """

    def __init__(self) -> None:
        self._calls = 0
        self._inputs: list[Tensor | None] = []
        self._recorded: tuple[torch.cuda.CUDAGraph, _Result] | None = None

    def __call__(self, work: Callable[..., _Result], *inputs: Tensor | None) -> _Result:
        self._calls += 1
        if self._calls <= REHEARSALS:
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
        # Other threads go on sending patches meanwhile.
        with torch.cuda.graph(graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"):
            return graph, work(*self._inputs)


def compiling_pays(patches: PatchPlan, budget: Budget, counters: Counters) -> bool:
    """Judged by what is left of the budget. Smaller batches wait for the host, not the card."""
    voxels = patches.batch_size * math.prod(patches.voxels)
    return (
        voxels >= _LEAST_BATCH_VOXELS
        and (budget.seconds is None or budget.seconds - counters.seconds >= _LEAST_SECONDS)
        and (budget.steps is None or (budget.steps - counters.step) * voxels >= _LEAST_VOXELS)
    )


def compile_objective(step: TrainStep, batch: Batch) -> None:
    from torch._dynamo.exc import TorchDynamoException  # It takes a second to import.

    log.info("Compiling the network for this card, which can take a minute")
    warnings.filterwarnings("ignore", r"\s*Online softmax is disabled")  # No user can act on it.
    plain, step.objective = step.objective, torch.compile(step.objective, dynamic=False)
    try:
        rehearse(step, batch)
    except TorchDynamoException as error:
        step.objective = plain
        log.warning(
            "torch.compile failed, so training goes on without it, more slowly. It needs Triton, "
            "a C compiler and Python's headers. It said: %s",
            first_line(getattr(error, "inner_exception", error)),
        )


def rehearse(step: TrainStep, batch: Batch) -> None:
    with step.undoable() as undo:
        step.compute_gradients(batch).item()
        undo()
