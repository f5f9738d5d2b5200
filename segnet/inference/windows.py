"""The size of the sliding windows for a scan, and how far they overlap. Triples are x, y, z."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from segnet.model.networks import fitted_patch, is_local, output_margin
from segnet.stored.plan import ModelPlan
from segnet.volumes.geometry import Triple, as_triple

_OVERLAP = 0.5
# In one layer of a search window. Beyond, each layer gets new pages from the system, which takes a
# CPU a quarter more time. It is the same on every device, so that the mask is too.
_MOST_FEATURES = 2**23


@dataclass(frozen=True)
class Windows:
    voxels: Triple
    overlap: float
    search_voxels: int | None


def overlap_of(plan: ModelPlan) -> float:
    return _OVERLAP if plan.inference.overlap == "auto" else plan.inference.overlap


def search_voxels(plan: ModelPlan) -> int | None:
    """The most in a window that searches the scan. None if windows are to cover all of it."""
    given = plan.inference.overlap != "auto" or plan.inference.window_voxels is not None
    if given or plan.preprocessing.size_voxels or not is_local(plan.network.name):
        return None
    return _MOST_FEATURES // max(plan.network.levels[0].width, len(plan.classes))


def window_for(plan: ModelPlan, size: Sequence[int]) -> Triple:
    """The window that is asked for, but no smaller than in training, nor larger than needed."""
    network = plan.network
    if plan.inference.window_voxels is None or plan.preprocessing.size_voxels:
        return plan.window_voxels
    needed = np.add(size, 2 * output_margin(network.name))
    wanted, trained = np.array(plan.inference.window_voxels), np.array(plan.window_voxels)
    sides = np.minimum(np.where(wanted, wanted, needed), needed)
    fitted = fitted_patch(network.name, network.args, sides.tolist(), network.levels)
    return as_triple(np.where((trained == 1) | (sides <= trained), trained, fitted))
