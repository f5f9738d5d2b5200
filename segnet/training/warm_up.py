"""What a CUDA card does once before the first step: compile, pick kernels and record them."""

import logging
import math
import warnings

import torch

from segnet.config.plan import WindowPlan
from segnet.errors import first_line
from segnet.training.budget import Budget
from segnet.training.replay import REHEARSALS
from segnet.training.state import Counters, TrainingState
from segnet.training.step import compute_gradients
from segnet.transforms.windows import Batch

log = logging.getLogger(__name__)

# Where compiling wins back its time on an H200; see docs/benchmarks.md.
_LEAST_BATCH_VOXELS, _LEAST_SECONDS, _LEAST_VOXELS = 2**20, 240, 2**35


def compiling_pays(windows: WindowPlan, budget: Budget, counters: Counters) -> bool:
    """Judged by what is left of the budget. Smaller batches wait for the host, not the card."""
    voxels = windows.batch_size * math.prod(windows.voxels)
    return (
        voxels >= _LEAST_BATCH_VOXELS
        and (budget.seconds is None or budget.seconds - counters.seconds >= _LEAST_SECONDS)
        and (budget.steps is None or (budget.steps - counters.step) * voxels >= _LEAST_VOXELS)
    )


def warm_up(state: TrainingState, batch: Batch, compiles: bool = False) -> None:
    """Weights, buffers and optimisers stay as they are."""
    if compiles:
        _compile(state, batch)
    for _ in range(REHEARSALS + 1):
        _rehearse(state, batch)


def _compile(state: TrainingState, batch: Batch) -> None:
    from torch._dynamo.exc import TorchDynamoException  # It takes a second to import.

    log.info("Compiling the network for this card, which can take a minute")
    warnings.filterwarnings("ignore", r"\s*Online softmax is disabled")  # No user can act on it.
    plain, state.objective = state.objective, torch.compile(state.objective, dynamic=False)
    try:
        _rehearse(state, batch)
    except TorchDynamoException as error:
        state.objective = plain
        log.warning(
            "torch.compile failed, so training goes on without it, more slowly. It needs Triton, "
            "a C compiler and Python's headers. It said: %s",
            first_line(getattr(error, "inner_exception", error)),
        )


def _rehearse(state: TrainingState, batch: Batch) -> None:
    with state.stepping() as undo:
        compute_gradients(state, batch).item()
        undo()
