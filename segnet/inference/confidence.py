"""A model's estimate of its own Dice, without a label; and where it is unsure.

The estimate is the Dice that a structure's mask would get if each voxel were truly inside with the
probability that the network gives it. Each structure is judged by its own probability alone.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from segnet.data.dataset import CheckedCase
from segnet.labels.scheme import LabelScheme

# A Dice loss makes networks too sure, by about this factor in their logits on all six tasks of
# `python -m benchmarks confidence`. An ensemble's mean is softer already.
_TEMPERATURE, _TEMPERATURE_OF_ENSEMBLE = 2.5, 1.5
# Logit -3. Below it, probabilities are not always resampled, and would add up with a scan's size.
_LEAST = 1 / (1 + math.exp(3))
_MISSED = 0.1  # Assumed: the share of present structures of which a model finds nothing.


class DiceEstimate:
    """It keeps four numbers for each structure, whatever the scan's size."""

    def __init__(self, names: Sequence[str], networks: int = 1) -> None:
        self._names = names
        self._temperature = _TEMPERATURE if networks == 1 else _TEMPERATURE_OF_ENSEMBLE
        self._inside, self._overlap, self._expected, self._peak = np.zeros((4, len(names)))

    def add(self, probabilities: Tensor) -> None:
        """Of a part of the scan: (structures, z, y, x)."""
        # On a CPU, NumPy picks voxels several times faster.
        for index, own in enumerate(
            probabilities.numpy() if probabilities.is_cpu else probabilities
        ):
            likely = torch.as_tensor(own[own > _LEAST])
            if len(likely):
                chances = likely.logit(eps=1e-7).div_(self._temperature).sigmoid_()
                inside = (likely > 0.5).float()
                self._inside[index] += inside.sum().item()
                self._overlap[index] += (inside * chances).sum().item()
                self._expected[index] += chances.sum().item()
                self._peak[index] = max(self._peak[index], chances.max().item())

    def by_structure(self, absent: Mapping[str, float]) -> dict[str, float]:
        """`absent` has the share of the training cases that lack a structure, if any do.

        Where nothing was found, it is the chance that there is nothing to find.
        """
        estimates = {}
        for index, name in enumerate(self._names):
            if self._inside[index]:
                value = 2 * self._overlap[index] / (self._inside[index] + self._expected[index])
            else:
                prior = absent.get(name, 0.0)
                value = prior / (prior + (1 - prior) * _MISSED) * (1 - self._peak[index])
            estimates[name] = round(float(value), 4)
        return estimates


def doubt_of(probabilities: Tensor) -> NDArray[np.uint8]:
    """For each voxel, by its least sure structure: from 0, for sure, to 255, for even odds."""
    other_way = torch.minimum(probabilities, 1 - probabilities).amax(dim=0)
    return other_way.clamp_(min=0).mul_(2 * 255).round_().to(torch.uint8).cpu().numpy()


def absent_shares(cases: Sequence[CheckedCase], scheme: LabelScheme) -> dict[str, float]:
    """Only dense labels, of a class that was drawn, can tell that a case lacks it."""
    dense = [
        (case, case.structures(scheme))
        for case in cases
        if case.case.label_files and not case.is_sparse
    ]
    shares = {}
    for name in scheme.foreground_names:
        lacking = [name not in held for case, held in dense if name not in case.not_drawn]
        if any(lacking):
            shares[name] = float(f"{np.mean(lacking):.2g}")
    return shares
