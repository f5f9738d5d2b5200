"""Windows that suit a network as well as the data."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from segnet.config.plan import Triple
from segnet.model.networks import fitted_window, is_only_2d, side_multiple, unscored_rim
from segnet.planning import sizing
from segnet.planning.summary import DataSummary
from segnet.volumes.geometry import Floats, as_triple

_ANY_UNET = 32  # The largest product of planned strides.


def planned(
    data: DataSummary,
    spacing: Floats,
    capacity: sizing.Capacity,
    network: str,
    args: Mapping[str, Any],
) -> Triple:
    multiple = side_multiple(network, args) or 1
    window = sizing.window_for(data, spacing, capacity, multiple)
    if not (rim := unscored_rim(network)):
        return window
    sides = np.array(window) // multiple * multiple + 2 * rim
    flat = np.rint(data.extent_mm / spacing) <= 1
    if is_only_2d(network) and not flat.any():
        flat[2 - np.argmax(spacing[::-1])] = True  # The thickest axis, or of equal ones z.
    return fitted_window(network, args, np.where(flat, 1, sides).tolist())


def over_whole_scans(
    window: Triple, data: DataSummary, spacing_mm: object, network: str, args: Mapping[str, Any]
) -> Triple:
    """A side of 0 becomes that of the largest scan."""
    sizes = (
        data.largest_voxels
        if isinstance(spacing_mm, str)
        else np.divide(data.largest_mm, np.array(spacing_mm))
    )
    sides = np.maximum(np.rint(sizes), 1).astype(int)
    sides += 2 * unscored_rim(network) * (sides > 1)
    if side_multiple(network, args) is None:
        sides = -(-sides // _ANY_UNET) * _ANY_UNET
    return as_triple(np.where(window, window, fitted_window(network, args, sides.tolist())))
