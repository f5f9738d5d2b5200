"""Windows that hold one value throughout, such as padding, share one pass through the network.

A network sees one window and nothing else, so this changes no mask.
"""

from collections import defaultdict
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from segnet.inference.tiling import Place, Tiling

_MOST_VALUES = 4  # The probabilities for each are held in memory.


def uniform_windows(tiling: Tiling) -> list[list[Place]]:
    """In each list, all windows hold the same."""
    lowest, highest = (_per_window(tiling, pick) for pick in (torch.amin, torch.amax))
    by_value = defaultdict(list)
    for place in map(tuple, np.argwhere((lowest == highest).all(axis=0)).tolist()):
        by_value[lowest.T[place[::-1]].tobytes()].append(place)
    repeated = [places for places in by_value.values() if len(places) > 1]
    return sorted(repeated, key=len, reverse=True)[:_MOST_VALUES]


def _per_window(tiling: Tiling, pick: Callable[[Tensor, int], Tensor]) -> NDArray[np.float32]:
    """(channels, windows along z, y and x)."""
    values = tiling.image
    for dimension, side in enumerate(tiling.sides, start=1):
        parts = (values.narrow(dimension, start, side.window) for start in side.starts)
        values = torch.stack([pick(part, dimension) for part in parts], dimension)
    return values.numpy()
