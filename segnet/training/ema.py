"""A moving average (EMA) of the weights, which fits new scans better than the last step's."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from segnet.model.wrapper import NetworkWrapper
from segnet.transforms.loader import PatchLoader

_BATCHES = 32  # For the statistics of batch norm.
_FINISHING_STEPS = 13  # They take about as long as this many steps.
_FEWEST_STEPS = 400  # In a shorter run, a mean only lags behind.


class WeightEMA:
    """Step n moves the mean 1 / (horizon x n) of the way to the weights; 0 keeps none."""

    def __init__(self, network: nn.Module, horizon: float) -> None:
        self._horizon = horizon
        self._weights = {n: w for n, w in network.named_parameters() if horizon and w.requires_grad}
        self.tensors = {name: weight.detach().clone() for name, weight in self._weights.items()}

    def update(self, step: int) -> None:
        if self.tensors:
            update = get_ema_multi_avg_fn(1 - 1 / max(self._horizon * step, 1))
            update(list(self.tensors.values()), list(self._weights.values()), step)

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        for name, mean in self.tensors.items():
            mean.copy_(saved[name])

    def finishing_steps(self, step: int) -> int:
        """How long `copy_to` would take after that step."""
        return _FINISHING_STEPS if self.tensors and step >= _FEWEST_STEPS else 0

    @torch.no_grad()
    def copy_to(self, model: NetworkWrapper, loader: PatchLoader, step: int) -> None:
        """Make the mean the network's own weights. Training cannot go on from them."""
        if not self.finishing_steps(step):
            return
        for name, weight in self._weights.items():
            weight.copy_(self.tensors[name])
        layers = model.network.modules()
        norms = [layer for layer in layers if getattr(layer, "track_running_stats", False)]
        # Their statistics belong to the last weights, so they are measured anew.
        model.network.eval()
        for number in range(_BATCHES if norms else 0):
            for norm in norms:
                norm.train().momentum = 1 / (number + 1)  # type: ignore[assignment]
            model(loader.draw(step + number).image)
