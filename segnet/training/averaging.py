"""The mean of the weights over a run, which fits new scans better than the last step's do."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from segnet.model.networks import Scorer
from segnet.transforms.windows import Windows

_BATCHES = 32  # For the statistics of batch norm.
_CLOSING_STEPS = 13  # They take about as long as this many steps.
_FEWEST_STEPS = 400  # In a shorter run, a mean only lags behind.


class Average:
    """Step n moves the mean 1 / (reach x n) of the way to the weights. A reach of 0 keeps none."""

    def __init__(self, network: nn.Module, reach: float) -> None:
        self._reach = reach
        self._weights = {n: w for n, w in network.named_parameters() if reach and w.requires_grad}
        self.tensors = {name: weight.detach().clone() for name, weight in self._weights.items()}

    def add(self, step: int) -> None:
        if self.tensors:
            update = get_ema_multi_avg_fn(1 - 1 / max(self._reach * step, 1))
            update(list(self.tensors.values()), list(self._weights.values()), step)

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        for name, mean in self.tensors.items():
            mean.copy_(saved[name])

    def closing_steps(self, step: int) -> int:
        """How long `adopt` would take after that step."""
        return _CLOSING_STEPS if self.tensors and step >= _FEWEST_STEPS else 0

    @torch.no_grad()
    def adopt(self, scorer: Scorer, windows: Windows, step: int) -> None:
        """Make the mean the network's own weights. Training cannot go on from them."""
        if not self.closing_steps(step):
            return
        for name, weight in self._weights.items():
            weight.copy_(self.tensors[name])
        layers = scorer.network.modules()
        norms = [layer for layer in layers if getattr(layer, "track_running_stats", False)]
        # Their statistics belong to the last weights, so they are measured anew.
        scorer.network.eval()
        for number in range(_BATCHES if norms else 0):
            for norm in norms:
                norm.train().momentum = 1 / (number + 1)  # type: ignore[assignment]
            scorer(windows.draw(step + number).image)
