"""One step, in two halves. Neither touches the disk or waits for the device."""

from functools import partial

import torch
from torch import Tensor

from segnet.training.optimizers import set_rates, step_optimizers
from segnet.training.state import TrainingState
from segnet.transforms.windows import Batch


def compute_gradients(state: TrainingState, batch: Batch) -> Tensor:
    """The loss, on the device. It is NaN if it, a gradient or a buffer is not finite."""
    work = partial(_gradients, state)
    return state.replay_gradients(work, batch.image, batch.target, batch.weight)


def apply_gradients(state: TrainingState, rate_share: float) -> None:
    set_rates(state.optimizers, rate_share)
    state.replay_update(partial(step_optimizers, state.optimizers))


def _gradients(
    state: TrainingState, image: Tensor, target: Tensor, weight: Tensor | None
) -> Tensor:
    state.network.zero_grad()
    loss = state.objective(state.trainee, image, target, weight)
    if loss.requires_grad:
        state.scaler.scale(loss).backward()
    for optimizer in state.optimizers:
        state.scaler.unscale_(optimizer)
    if state.optimizers:
        state.scaler.update()
    watched = [weight.grad for weight in state.network.parameters() if weight.grad is not None]
    watched += [buffer for buffer in state.network.buffers() if buffer.is_floating_point()]
    size = torch.nn.utils.get_total_norm([loss.detach(), *watched])
    return torch.where(size.isfinite(), loss.detach(), torch.nan)
