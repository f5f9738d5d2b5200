"""Optimisers, and the schedule of their learning rates."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adagrad, Adam, AdamW, Optimizer, RMSprop

from segnet.stored.plan import OptimizerPlan, Schedule

WARM_UP, COOL_DOWN = 0.03, 0.7  # Shares of the budget.
_QUINTIC = (3.4445, -4.7750, 2.0315)  # Keller Jordan's coefficients for Newton-Schulz.


class Muon(Optimizer):
    """Nesterov momentum whose update is made nearly orthogonal, kernel by kernel.

    `torch.optim.Muon` takes only matrices, and works in bfloat16, which most CPUs emulate.
    """

    def __init__(self, kernels: Iterable[Tensor], lr: float) -> None:
        super().__init__(kernels, {"lr": lr, "momentum": 0.8, "weight_decay": 0.1})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        for group in self.param_groups:
            for kernels in _batches([k for k in group["params"] if k.grad is not None]):
                aheads = [self._look_ahead(kernel, group["momentum"]) for kernel in kernels]
                updates = orthogonalised([ahead.flatten(1) for ahead in aheads])
                kept = 1 - group["lr"] * group["weight_decay"]
                for kernel, ahead, update in zip(kernels, aheads, updates, strict=True):
                    gain = max(1, update.shape[0] / update.shape[1]) ** 0.5
                    change = update.reshape(ahead.shape).movedim(-1, 1)
                    kernel.mul_(kept).sub_(change, alpha=group["lr"] * gain)

    def _look_ahead(self, kernel: Any, momentum: float) -> Tensor:
        state = self.state[kernel]
        if not state:
            state["momentum"] = torch.zeros_like(kernel)
        state["momentum"].lerp_(kernel.grad, 1 - momentum)
        # The order of the columns is immaterial, and this one is channels-last's own.
        ahead: Tensor = kernel.grad.lerp(state["momentum"], momentum).movedim(1, -1)
        return ahead


def _batches(kernels: Sequence[Tensor]) -> Iterable[list[Tensor]]:
    """Kernels whose Gram matrices have one size. A CPU does best on one at a time, in its cache."""
    batches = defaultdict(list)
    for number, kernel in enumerate(kernels):
        size = min(len(kernel), kernel.numel() // len(kernel))
        batches[number if kernel.is_cpu else size].append(kernel)
    return batches.values()


def orthogonalised(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Four Newton-Schulz steps, taken on the small Gram matrices and applied to the wide ones once.

    The shorter side must be the same in all.
    """
    wide = [matrix.T if matrix.shape[0] > matrix.shape[1] else matrix for matrix in matrices]
    wide = [matrix / (torch.linalg.vector_norm(matrix) + 1e-12) for matrix in wide]
    gram = torch.stack([matrix @ matrix.T for matrix in wide]).squeeze(0)
    add_product = torch.addmm if len(wide) == 1 else torch.baddbmm
    identity = torch.eye(gram.shape[-1], device=gram.device).expand_as(gram)
    a, b, c = _QUINTIC
    total = factor = add_product(a * identity + b * gram, gram, gram, alpha=c)
    for _ in range(3):
        gram = factor @ gram @ factor
        factor = add_product(a * identity + b * gram, gram, gram, alpha=c)
        total = factor @ total
    totals = total.view(len(wide), *total.shape[-2:])
    done = [left @ matrix for left, matrix in zip(totals, wide, strict=True)]
    return [
        new if new.shape == old.shape else new.T for new, old in zip(done, matrices, strict=True)
    ]


def make_optimizers(network: nn.Module, plan: OptimizerPlan) -> list[Optimizer]:
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    rate = plan.learning_rate
    if not weights:
        return []
    fused: dict[str, Any] = {"fused": True} if weights[0].is_cuda else {}
    optimizers: list[Optimizer]
    if plan.name == "muon":
        # Not the first and last kernels, whose inputs or outputs each have a meaning of their own.
        kernels = [weight for weight in network.parameters() if weight.ndim > 1][1:-1]
        inner = [kernel for kernel in kernels if kernel.requires_grad]
        rest = [weight for weight in weights if not any(weight is kernel for kernel in inner)]
        optimizers = [AdamW(rest, rate / 3, betas=(0.9, 0.99), weight_decay=0.01, **fused)]
        optimizers += [Muon(inner, rate)] if inner else []
    elif plan.name in ("sgd", "momentum", "gradient_descent"):
        momentum = 0.0 if plan.name == "gradient_descent" else 0.9
        optimizers = [SGD(weights, rate, momentum, nesterov=plan.name == "sgd", **fused)]
    elif plan.name == "adagrad":
        return [Adagrad(weights, rate, initial_accumulator_value=0.1)]
    elif plan.name == "rmsprop":
        return [RMSprop(weights, rate, alpha=0.9, eps=1e-10)]
    else:
        optimizers = [(AdamW if plan.name == "adamw" else Adam)(weights, rate, **fused)]
    return optimizers


def lr_factor(schedule: Schedule, progress: float) -> float:
    """The share of the full rate, when that much of the budget is spent."""
    if schedule == "constant":
        return 1.0
    return max(0.0, min(0.1 + progress / WARM_UP, 1.0, (1 - progress) / COOL_DOWN))


def set_rates(optimizers: Sequence[Optimizer], factor: float) -> None:
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["lr"] = factor * optimizer.defaults["lr"]
