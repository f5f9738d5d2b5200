"""The kind of a scan, from its values. The planner and inference both ask here."""

import numpy as np

from segnet.stored.plan import Modality
from segnet.volumes.geometry import Floats
from segnet.volumes.volume import Image

PERCENTILES = (0.5, 99.5)  # What counts as the low and the high end of some values.
_SAMPLES = 20_000
# Bands of Hounsfield units.
_AIR, _UNDER_AIR, _OVER_AIR = (-1100, -700), (-1500, -1100), (-700, -250)
_FAT, _OVER_FAT, _SOFT = (-250, -70), (-70, -10), (-250, 250)
_LEAST_SHARE, _PEAK = 0.005, 1.5  # A peak holds this share, at this many times the density.
_SUV_HIGH = (1.1, 50)  # Scans that someone has scaled end at 1, or far above 50.
_SUV_BACKGROUND = 2


def sampled_values(scan: Image) -> Floats:
    """(channels, voxels), evenly spread over the scan."""
    step = (scan.array[0].size // _SAMPLES) | 1  # Odd, so that it keeps to no one column.
    return scan.array.reshape(len(scan.array), -1)[:, ::step].astype(float)


def guess_modality(values: Floats) -> Modality:
    """For one channel: `ct`, `pet` for what may be SUV, or `mr` for anything else."""
    if _is_hounsfield(values):
        return "ct"
    low, high = np.percentile(values, PERCENTILES)
    in_range = _SUV_HIGH[0] < high < _SUV_HIGH[1] and -0.1 * high < low < _SUV_BACKGROUND
    return "pet" if in_range and (values % 1).any() else "mr"  # SUVs are no whole numbers.


def _is_hounsfield(values: Floats) -> bool:
    """Noise and ringing in MR get rarer with the distance from 0. CT peaks at air, or at fat."""

    def share(band: tuple[int, int]) -> float:
        return float(np.mean((band[0] <= values) & (values < band[1])))

    def peaks(band: tuple[int, int], *beside: tuple[int, int]) -> bool:
        density, *others = (share(own) / (own[1] - own[0]) for own in (band, *beside))
        return share(band) >= _LEAST_SHARE and density > _PEAK * max(others)

    body = float(np.mean(values >= _SOFT[0]))
    if peaks(_AIR, _UNDER_AIR, _OVER_AIR):
        return share(_SOFT) > 0.25 * body
    # A crop or a window may hold no air. Then nearly all of it is soft tissue.
    return peaks(_FAT, _OVER_FAT) and share(_SOFT) > 0.8 * body
