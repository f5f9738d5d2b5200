"""Settings that follow a count, such as that of the cases, by its logarithm."""

from collections.abc import Sequence

import numpy as np


def log_ramp(count: float, counts: Sequence[float], values: Sequence[float] = (0, 1)) -> float:
    """The first value up to the first count, and the last from the last on."""
    return float(np.interp(np.log(count), np.log(counts), values))
