"""By how much a network favours the structures over the background.

A Dice loss rewards taking in what is doubtful, so an unsure network draws too large. A teacher
that passed this on would even draw larger in every round.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from segnet.model.unet import LeanUNet
from segnet.model.wrapper import NetworkWrapper, centre_crop
from segnet.transforms.loader import PatchLoader
from segnet.transforms.spatial import NO_AUGMENTATION

_BATCHES = 16
# In new scans a network finds less than in those that it knows, and a teacher would pass that on.
_ALLOWANCE = 1.05
_MOST_LOGITS = 4.0  # A network that is further off has learnt nothing yet.


@torch.no_grad()
def calibrate(model: NetworkWrapper, loader: PatchLoader, step: int) -> None:
    """Take that favour out of the default network's last layer."""
    bias = model.network.head.bias if isinstance(model.network, LeanUNet) else None
    if bias is not None and bias.requires_grad:
        model.network.eval()
        found = background_odds(model, loader, step)
        for layer, odds in zip(model.scheme.encoding.layers, found, strict=True):
            bias[list(layer.indices[1:])] -= math.log(odds)


@torch.no_grad()
def background_odds(model: NetworkWrapper, loader: PatchLoader, step: int) -> list[float]:
    """For each layer of classes: the factor on the background's probability, at least 1, at which
    hardly more voxels are predicted than drawn, in plain patches from that step on.
    """
    encoding, plain = model.scheme.encoding, replace(loader, augmentation=NO_AUGMENTATION)
    # Strokes, and structures that were not drawn, do not tell how much there is to find.
    if any(case.sparse or case.not_drawn for case in loader.cases):
        return [1.0] * len(encoding.layers)
    leads: list[list[Tensor]] = [[] for _ in encoding.layers]
    drawn = [0] * len(encoding.layers)
    for batch in map(plain.draw, range(step, step + _BATCHES)):
        logits = model(batch.image)
        target = centre_crop(batch.target, logits.shape[2:])
        counts = torch.ones_like(target) if batch.weight is None else batch.weight
        counts = centre_crop(counts, logits.shape[2:]) > 0
        for number, layer in enumerate(encoding.layers):
            own = logits[:, list(layer.indices)]
            lead = (own[:, 1:].amax(1) - own[:, 0])[counts]
            leads[number].append(lead[lead > 0].cpu())
            drawn[number] += int(encoding.places(target, layer)[counts].count_nonzero())
    allowed = (round(_ALLOWANCE * voxels) for voxels in drawn)
    return list(map(_odds, map(torch.cat, leads), allowed))


def _odds(leads: Tensor, drawn: int) -> float:
    if len(leads) <= drawn or not drawn:
        return 1.0
    return float(leads.kthvalue(len(leads) - drawn).values.clamp(max=_MOST_LOGITS).exp())
