"""Batch norm's statistics: measuring them, and fixing them for the last part of a run.

With two patches a batch, they depend on what the patches hold, such as air. A network learns to
rely on that, and inference, which has fixed statistics, cannot give it.
"""

import torch
from torch import nn

from segnet.model.wrapper import NetworkWrapper
from segnet.transforms.loader import PatchLoader

_BATCHES = 32
MEASURING_STEPS = 13  # They take about as long as this many steps.


@torch.no_grad()
def measure_statistics(model: NetworkWrapper, loader: PatchLoader, step: int) -> None:
    """Replace the running statistics with the mean over the batches from that step on."""
    norms = _norms(model.network)
    momenta = [norm.momentum for norm in norms]
    model.network.eval()
    try:
        for number in range(_BATCHES if norms else 0):
            for norm in norms:
                norm.train().momentum = 1 / (number + 1)  # type: ignore[assignment]
            model(loader.draw(step + number).image)
    finally:
        model.network.train()
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.momentum = momentum


def fix_statistics(network: nn.Module) -> None:
    """Until the next `network.train()`, it normalises as in inference."""
    for norm in _norms(network):
        norm.eval()


def _norms(network: nn.Module) -> list[nn.Module]:
    return [layer for layer in network.modules() if getattr(layer, "track_running_stats", False)]
