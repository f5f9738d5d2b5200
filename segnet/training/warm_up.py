"""What a CUDA card does once before the first step: compile, pick kernels and record them."""

import logging
import math

import torch
from torch._dynamo.exc import TorchDynamoException

from segnet.config.plan import WindowPlan
from segnet.training.budget import Budget
from segnet.training.replay import REHEARSALS
from segnet.training.state import Counters, TrainingState, objective
from segnet.training.step import compute_gradients
from segnet.transforms.windows import Batch

log = logging.getLogger(__name__)

# Where compiling has won back its time on an H100; see docs/benchmarks.md.
_LEAST_BATCH_VOXELS, _LEAST_SECONDS, _LEAST_VOXELS = 2**20, 240, 2**35


def compiling_pays(windows: WindowPlan, budget: Budget, counters: Counters) -> bool:
    """Judged by what is left of the budget. Smaller batches wait for the host, not the card."""
    voxels = windows.batch_size * math.prod(windows.voxels)
    return (
        voxels >= _LEAST_BATCH_VOXELS
        and (budget.seconds is None or budget.seconds - counters.seconds >= _LEAST_SECONDS)
        and (budget.steps is None or (budget.steps - counters.step) * voxels >= _LEAST_VOXELS)
    )


def warm_up(state: TrainingState, batch: Batch, compiles: bool) -> None:
    """Weights, buffers and optimisers stay as they are."""
    if compiles:
        _compile(state, batch)
    for _ in range(REHEARSALS + 1):
        _rehearse(state, batch).item()


def _compile(state: TrainingState, batch: Batch) -> None:
    log.info("Compiling the network for this card, which can take a minute")
    state.objective = torch.compile(objective, dynamic=False)
    try:
        _rehearse(state, batch)
    except TorchDynamoException as error:
        state.objective = objective
        log.warning(
            "torch.compile failed, so training goes on without it, more slowly. It needs Triton, "
            "a C compiler and Python's headers. It said: %s",
            str(error).strip().partition("\n")[0],
        )


def _rehearse(state: TrainingState, batch: Batch) -> torch.Tensor:
    with state.stepping() as undo:
        loss = compute_gradients(state, batch)
        undo()
    return loss
