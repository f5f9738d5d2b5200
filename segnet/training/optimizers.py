"""Optimisers, and the schedule of their learning rates."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer

from segnet.config.plan import OptimizerPlan
from segnet.config.schema import Schedule

_WARM_UP, _COOL_DOWN = 0.03, 0.7  # Shares of the budget.
_QUINTIC = (3.4445, -4.7750, 2.0315)  # Keller Jordan's coefficients for Newton-Schulz.


class Muon(Optimizer):
    """Nesterov momentum whose update is made nearly orthogonal, kernel by kernel.

    `torch.optim.Muon` takes only matrices, and works in bfloat16, which most CPUs emulate.
    """

    def __init__(self, kernels: Iterable[Tensor], lr: float) -> None:
        super().__init__(kernels, {"lr": lr, "momentum": 0.9, "weight_decay": 0.1})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        for group in self.param_groups:
            for kernel in (kernel for kernel in group["params"] if kernel.grad is not None):
                state = self.state[kernel]
                if not state:
                    state["momentum"] = torch.zeros_like(kernel)
                state["momentum"].lerp_(kernel.grad, 1 - group["momentum"])
                # The order of the columns is immaterial, and this one is channels-last's own.
                ahead = kernel.grad.lerp(state["momentum"], group["momentum"]).movedim(1, -1)
                update = orthogonalised(ahead.flatten(1))
                rate = group["lr"] * max(1, update.shape[0] / update.shape[1]) ** 0.5
                kernel.mul_(1 - group["lr"] * group["weight_decay"])
                kernel.sub_(update.reshape(ahead.shape).movedim(-1, 1), alpha=rate)


def orthogonalised(matrix: Tensor) -> Tensor:
    """Four Newton-Schulz steps, taken on the small Gram matrix and applied to the wide one once."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / (torch.linalg.vector_norm(matrix) + 1e-12)
    gram = matrix @ matrix.T
    total = identity = torch.eye(len(gram), device=gram.device)
    a, b, c = _QUINTIC
    for _ in range(4):
        factor = torch.addmm(a * identity + b * gram, gram, gram, alpha=c)
        total, gram = factor @ total, factor @ gram @ factor
    return total @ matrix


def make_optimizers(network: nn.Module, plan: OptimizerPlan) -> list[Optimizer]:
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    rate = plan.learning_rate
    if not weights:
        return []
    optimizers: list[Optimizer]
    if plan.name == "muon":
        # Not the first and last kernels, whose inputs or outputs each have a meaning of their own.
        inner = [weight for weight in weights if weight.ndim > 1][1:-1]
        rest = [weight for weight in weights if not any(weight is kernel for kernel in inner)]
        optimizers = [AdamW(rest, rate / 3, betas=(0.9, 0.99), weight_decay=0.01)]
        optimizers += [Muon(inner, rate)] if inner else []
    elif plan.name == "sgd":
        optimizers = [SGD(weights, rate, momentum=0.9, nesterov=True)]
    else:
        optimizers = [(AdamW if plan.name == "adamw" else Adam)(weights, rate)]
    return optimizers


def rate_share(schedule: Schedule, progress: float) -> float:
    """The share of the full rate, when that much of the budget is spent."""
    if schedule == "constant":
        return 1.0
    return max(0.0, min(0.1 + progress / _WARM_UP, 1.0, (1 - progress) / _COOL_DOWN))


def set_rates(optimizers: Sequence[Optimizer], share: float) -> None:
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["lr"] = share * optimizer.defaults["lr"]
