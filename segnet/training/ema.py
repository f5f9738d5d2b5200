"""A moving average (EMA) of the weights, which fits new scans better than the last step's."""

from collections.abc import Mapping

from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from segnet.model.wrapper import NetworkWrapper
from segnet.stored.run import Counters
from segnet.training.batch_norm import MEASURING_STEPS, measure_statistics
from segnet.transforms.loader import PatchLoader

FEWEST_STEPS = 400  # In a shorter run, a mean only lags behind.


class WeightEMA:
    """Step n moves the mean 1 / (horizon x n) of the way to the weights; 0 keeps none."""

    def __init__(self, network: nn.Module, horizon: float) -> None:
        self._horizon = horizon
        self._weights = {n: w for n, w in network.named_parameters() if horizon and w.requires_grad}
        self.tensors = {name: weight.detach().clone() for name, weight in self._weights.items()}

    def update(self, step: int, first_step: int = 0) -> None:
        """No weights from up to `first_step` remain in it."""
        if self.tensors:
            span = max(min(self._horizon * step, step - first_step), 1)
            update = get_ema_multi_avg_fn(1 - 1 / span)
            update(list(self.tensors.values()), list(self._weights.values()), step)

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        for name, mean in self.tensors.items():
            mean.copy_(saved[name])

    def finishing_steps(self, counters: Counters) -> int:
        """How long `copy_to` would take now."""
        measures = counters.step >= FEWEST_STEPS and counters.statistics_fixed_at is None
        return MEASURING_STEPS if self.tensors and measures else 0

    def copy_weights_to(self, network: nn.Module) -> None:
        network.load_state_dict(self.tensors, strict=False)

    def copy_to(self, model: NetworkWrapper, loader: PatchLoader, counters: Counters) -> None:
        """Make the mean the network's own weights. Training cannot go on from them."""
        if not self.tensors or counters.step < FEWEST_STEPS:
            return
        self.copy_weights_to(model.network)
        if counters.statistics_fixed_at is None:  # They belong to the last weights.
            measure_statistics(model, loader, counters.step)
