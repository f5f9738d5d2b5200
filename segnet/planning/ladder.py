"""The sizes that a run can have, and the largest that its device and budget afford."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from segnet.config.plan import Level, Triple
from segnet.config.schema import Config
from segnet.config.values import Spacing
from segnet.devices import Device
from segnet.planning import sizing, windows
from segnet.planning.costs import Cost, cost_of
from segnet.planning.sizing import Capacity
from segnet.planning.summary import DataSummary
from segnet.volumes.geometry import Floats, as_floats

_LEAN, _WIDE = (16, 32, 64, 128, 128), (32, 64, 128, 256, 320, 320)
_RUNGS = (
    *(Capacity(round(2 ** (half / 2)), _LEAN) for half in range(28, 37)),
    *(Capacity(round(2 ** (half / 2)), _WIDE) for half in range(36, 43)),
    Capacity(2**21, _WIDE, blocks=(0, 1, 2, 2, 2, 2)),
    Capacity(2**21, _WIDE, blocks=(0, 3, 4, 6, 6, 6)),  # nnU-Net's residual encoder.
)
# Under a step budget no clock may have a say, so the kind of device sets the operations of a step.
_STEP_OPERATIONS = {"cpu": 36e9, "mps": 150e9, "cuda": 3e12}
_LONG_RUN = 50_000  # Steps, from which each may be four times as large.
# With this much work a run should take this many steps. More work buys more and larger steps.
_WORK, _STEPS, _GROWTH = 7e13, 2000, 0.4
_HOST_GIB, _SHARE_OF_CARD = 4.0, 0.7  # The host's memory is shared with all else.


@dataclass(frozen=True)
class Size:
    spacing_mm: tuple[float, ...]  # That the network will usually see.
    window: Triple
    batch_size: int
    levels: tuple[Level, ...]
    cost: Cost


def sizes_for(
    data: DataSummary, config: Config, network: str, levels: tuple[Level, ...]
) -> list[Size]:
    """From small to large. Each keeps to the config, and to the `levels` if there are any."""
    return [_size(data, config, network, levels, capacity) for capacity in _RUNGS]


def largest_affordable(
    sizes: Sequence[Size], device: Device, steps: int | None, seconds: float | None
) -> Size:
    room = _SHARE_OF_CARD * device.memory_gib if device.is_cuda else _HOST_GIB
    fitting = [size for size in sizes if size.cost.gib <= room]
    if seconds is None:
        most = _STEP_OPERATIONS[device.where.type] * (4 if (steps or 0) >= _LONG_RUN else 1)
        quick = [size for size in fitting if size.cost.operations <= most]
    else:
        wanted = _STEPS * (seconds * device.throughput / _WORK) ** _GROWTH
        longest = max(seconds / wanted, sizes[0].cost.seconds_on(device))
        quick = [size for size in fitting if size.cost.seconds_on(device) <= longest]
    return (quick or sizes[:1])[-1]


def given_spacing(config: Config) -> Spacing | None:
    """Scans that are resized to the window keep their own spacing until then."""
    return config.data.spacing_mm or ("file" if config.training.sampling == "resize" else None)


def _size(
    data: DataSummary, config: Config, network: str, levels: tuple[Level, ...], capacity: Capacity
) -> Size:
    training, args = config.training, config.network.args
    window, whole_scan = training.window_voxels, training.sampling == "resize"
    flat = sizing.flat_axes(data) if window is None else np.equal(window, 1)
    voxels = int(np.prod(window or 0)) or capacity.voxels_in_window(bool(flat.any()))
    spacing_mm = given_spacing(config)
    spacing: Floats = (
        np.round(sizing.spacing_for(data, voxels, flat), 5)
        if spacing_mm is None
        else np.array(data.spacing_mm if spacing_mm == "file" else spacing_mm)
    )
    window = window or windows.planned(data, spacing, capacity, network, args)
    if 0 in window:
        window = windows.over_whole_scans(window, data, spacing_mm or spacing, network, args)
    batch_size = training.batch_size or sizing.batch_for(window, capacity)
    seen = np.array(data.extent_mm) / window if whole_scan else spacing
    levels = levels or sizing.levels_for(window, seen, capacity)
    cost = cost_of(levels, window, batch_size, sum(data.channels.values()), len(data.classes))
    return Size(as_floats(spacing), window, batch_size, levels, cost)
