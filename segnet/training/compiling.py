"""When `torch.compile` pays on a CUDA card, and compiling the objective."""

import logging
import math
import warnings

import torch

from segnet.errors import first_line
from segnet.planning.sizes import worth_compiling
from segnet.stored.plan import PatchPlan
from segnet.stored.run import Counters
from segnet.training.budget import Budget
from segnet.training.step import TrainStep
from segnet.transforms.loader import Batch

log = logging.getLogger(__name__)

_LEAST_VOXELS = 2**35  # In all the steps of a step budget.


def compiling_pays(patches: PatchPlan, budget: Budget, counters: Counters) -> bool:
    """Judged by what is left of the budget."""
    voxels = patches.batch_size * math.prod(patches.voxels)
    seconds = None if budget.seconds is None else budget.seconds - counters.seconds
    return worth_compiling(voxels, seconds) and (
        budget.steps is None or (budget.steps - counters.step) * voxels >= _LEAST_VOXELS
    )


def compile_objective(step: TrainStep, batch: Batch) -> None:
    from torch._dynamo.exc import TorchDynamoException  # It takes a second to import.

    log.info("Compiling the network for this card, which can take a minute")
    warnings.filterwarnings("ignore", r"\s*Online softmax is disabled")  # No user can act on it.
    plain, step.objective = step.objective, torch.compile(step.objective, dynamic=False)
    try:
        step.rehearse(batch)
    except TorchDynamoException as error:
        step.objective = plain
        log.warning(
            "torch.compile failed, so training goes on without it, more slowly. It needs Triton, "
            "a C compiler and Python's headers. It said: %s",
            first_line(getattr(error, "inner_exception", error)),
        )
