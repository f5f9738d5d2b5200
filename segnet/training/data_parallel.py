"""One network trained by several ranks: each draws its own patches, and gradients are averaged."""

import copy
import warnings
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from segnet.model.wrapper import NetworkWrapper
from segnet.runtime import ranks
from segnet.transforms.loader import PatchLoader


def loader_of_rank(loader: PatchLoader, rank: int) -> PatchLoader:
    """Those of the first rank are those of a run on its own."""
    if rank == 0:
        return loader
    random = np.random.default_rng([loader.seed, 3, rank])
    return replace(loader, seed=int(random.integers(2**32)))


class _WithSpare(nn.Module):
    """One parameter is never used, or native code would tell each user to stop looking for such."""

    def __init__(self, network: nn.Module, where: torch.device) -> None:
        super().__init__()
        self.network, self.spare = network, nn.Parameter(torch.zeros(1, device=where))

    def forward(self, image: Tensor) -> object:
        return self.network(image)


def data_parallel(model: NetworkWrapper) -> NetworkWrapper:
    """The same weights, with a backward pass that averages gradients over the ranks."""
    if not ranks.launched() or not any(w.requires_grad for w in model.network.parameters()):
        return model
    # Channels-last kernels with a side of 1 differ only in strides that are never used.
    warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
    device, joined = model.device, copy.copy(model)
    has_nccl = device.is_cuda and distributed.is_nccl_available()  # Windows builds lack it.
    joined.network = DistributedDataParallel(
        _WithSpare(model.network, device.where),
        device_ids=[device.where] if device.is_cuda else None,
        process_group=distributed.new_group(backend="nccl" if has_nccl else "gloo"),
        # A user's network may have some. And without this, DDP regroups the gradients after a
        # process's first step, so that a resumed run would add them up in another order.
        find_unused_parameters=True,
    )
    return joined
