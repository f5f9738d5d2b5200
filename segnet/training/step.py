"""One training step. It touches no disk, and waits for the device once."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from segnet.model.wrapper import NetworkWrapper
from segnet.runtime.distributed import all_gather_numbers
from segnet.training.batch_norm import fix_statistics, measure_statistics
from segnet.training.optimizers import set_rates
from segnet.training.state import TrainingState
from segnet.transforms.loader import Batch, PatchLoader

ObjectiveFunction = Callable[[NetworkWrapper, Batch], Tensor]

_FEWEST_STEPS = 100  # Before this, measuring the statistics would take much of the run.


class TrainStep:
    def __init__(
        self,
        state: TrainingState,
        objective: ObjectiveFunction,
        model: NetworkWrapper | None = None,
    ) -> None:
        """With several ranks, `model` is the state's own, wrapped so as to average gradients."""
        self.state, self.objective, self.model = state, objective, model or state.model

    def __call__(
        self,
        batch: Batch,
        lr_factor: float,
        seed: int,
        meanwhile: Callable[[], None] = lambda: None,
    ) -> float:
        """Returns the loss. A step that is not finite is counted, and changes nothing else.

        `meanwhile` is work for the host while the device computes the gradients.
        """
        state, counters = self.state, self.state.counters
        state.device.seed(int(np.random.default_rng([seed, 2, counters.step]).integers(2**63)))
        with self._undoable() as undo:
            pending = self.compute_gradients(batch)
            meanwhile()
            losses = all_gather_numbers(pending.item())  # The one wait.
            loss = sum(losses) / len(losses)  # So if one rank must skip the step, all do.
            state.is_consistent = False
            if math.isfinite(loss):
                self.apply_gradients(lr_factor)
                state.ema.update(counters.step + 1, counters.statistics_fixed_at or 0)
                counters.skipped_in_a_row = 0
            else:
                undo()
                counters.skipped += 1
                counters.skipped_in_a_row += 1
            counters.step += 1
            state.is_consistent = True
        return loss

    def compute_gradients(self, batch: Batch) -> Tensor:
        """The loss, on the device. It is NaN if it, a gradient or a buffer is not finite."""
        state = self.state
        state.network.zero_grad()
        if state.counters.statistics_fixed_at is not None:
            fix_statistics(state.network)
        loss = self.objective(self.model, batch)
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

    def apply_gradients(self, lr_factor: float) -> None:
        set_rates(self.state.optimizers, lr_factor)
        for optimizer in self.state.optimizers:
            optimizer.step()

    def schedule_statistics(self, progress: float, loader: PatchLoader) -> None:
        """Fix batch norm's when the plan says so. A budget that was raised frees them again."""
        counters, share = self.state.counters, self.state.fix_statistics_at
        if share is None or progress < share or counters.step < _FEWEST_STEPS:
            if counters.statistics_fixed_at is not None:
                counters.statistics_fixed_at = None
                self.state.network.train()
        elif counters.statistics_fixed_at is None:
            with self._undoable():
                measure_statistics(self.state.model, loader, counters.step)
                counters.statistics_fixed_at = counters.step

    def rehearse(self, batch: Batch) -> None:
        """Let libraries pick their kernels. Weights, buffers and optimisers stay as they are."""
        with self._undoable() as undo:
            self.compute_gradients(batch).item()
            undo()

    @contextmanager
    def _undoable(self) -> Iterator[Callable[[], None]]:
        """A forward pass changes batch norm's statistics. A failure puts them back."""
        state = self.state
        copies = [(buffer, buffer.clone()) for buffer in state.network.buffers()]

        def undo() -> None:
            for buffer, before in copies:
                buffer.copy_(before)

        try:
            yield undo
        except BaseException:
            consistent, state.is_consistent = state.is_consistent, False
            undo()  # If the device is lost this fails too, and the state stays marked.
            state.is_consistent = consistent
            raise
