"""Whether network and loss take the planned batch, and if not, which windows they do take."""

import math
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import torch
from torch import Tensor, nn

from segnet.config.plan import Plan, Triple
from segnet.devices import Device
from segnet.errors import UserError, counted, crossed, is_out_of_memory, listed
from segnet.model.layers import LayerWatch, Misfit
from segnet.model.networks import Scorer, build_network, fitted_window, is_built_in, unscored_rim
from segnet.training.objective import Objective
from segnet.volumes.geometry import as_triple

META = Device(torch.device("meta"), threads=1, layout=torch.contiguous_format)
_MULTIPLES = (1, 2, 4, 8, 16, 32, 64, 3, 6, 12, 24, 48)  # Products of strides, likeliest first.
_CUBES = (32, 48, 64, 96, 128)  # For networks that are built for one size.
_Works = Callable[[Triple], bool]


def check_shapes(plan: Plan, folder: Path | None, device: Device = META) -> bool:
    """Refuse a misfit. False if `meta`, which takes no memory and no time, cannot tell."""
    # Built on the CPU: what a user's module makes while it is imported must stay real.
    network, watch = build_network(plan.model, folder).train(), LayerWatch()
    _check_state(network, plan.model.network.name)

    def attempt(window: Triple) -> None:
        with watch.watching(network):
            _loss(Scorer(network, plan.model, device), plan, window)

    @cache
    def works(window: Triple) -> bool:
        try:
            attempt(window)
        except Exception:  # noqa: BLE001  Whatever the reason, it is no window to recommend.
            return False
        return True

    try:
        attempt(plan.windows.voxels)
    except Exception as error:
        no_verdict = is_out_of_memory(error) or (device is META and _needs_values(error))
        if misfit := None if no_verdict else watch.misfit(error):
            windows = [] if misfit.remedy else _nearest_windows(plan, works)
            # Only real tensors can show that no window at all will do.
            if windows or misfit.remedy or isinstance(error, UserError) or device is not META:
                raise _refusal(plan, misfit, windows, error) from error
        if device is META:
            return False
        raise
    return True


def _loss(scorer: Scorer, plan: Plan, window: Triple) -> Tensor:
    count, where = plan.windows.batch_size, scorer.device.where
    image = torch.randn(count, sum(plan.model.channels.values()), *window[::-1], device=where)
    target = torch.zeros(count, *window[::-1], dtype=torch.long, device=where)
    return Objective(plan, scorer.network)(scorer, image, target, None)


def _needs_values(error: Exception) -> bool:
    return isinstance(error, NotImplementedError) or "meta" in str(error).lower()


def _check_state(network: nn.Module, name: str) -> None:
    """Or the first checkpoint would be the one to fail."""
    if others := [k for k, value in network.state_dict().items() if not isinstance(value, Tensor)]:
        raise UserError(
            f"the network {name} keeps state that is no tensor: {listed(others)}",
            remedy="keep it in a buffer, or return a tensor from get_extra_state.",
        )


def _nearest_windows(plan: Plan, works: _Works) -> list[Triple]:
    """The nearest below and the nearest above, as far as these exist."""
    window, network = plan.windows.voxels, plan.model.network
    if unscored_rim(network.name) or (is_built_in(network.name) and 1 in window):
        declared = fitted_window(network.name, network.args, window, network.levels)
        if works(declared):
            return [declared]
    most = max(8 * math.prod(window), 128**3)
    start = next((w for w in _starts(window) if math.prod(w) <= most and works(w)), None)
    if start is None:
        return []
    below, above = (_walked(start, window, works, rounding) for rounding in (math.floor, math.ceil))
    return sorted({below, above}, key=math.prod)


def _starts(window: Triple) -> Iterator[Triple]:
    for multiple in _MULTIPLES[1:]:
        for extra in (0, 1):  # Some networks halve 2n + 1 to n + 1.
            yield as_triple([math.ceil(side / multiple) * multiple + extra for side in window])
    yield from ((side, side, side) for side in _CUBES)


def _walked(start: Triple, goal: Triple, works: _Works, rounding: Callable[[float], int]) -> Triple:
    """From a window that works, move one side at a time as near to the goal as it can go."""
    best = start
    for axis, wanted in enumerate(goal):
        extras = (0, start[axis] % 2)
        sides = {rounding((wanted - n) / m) * m + n for m in _MULTIPLES for n in extras}
        nearest_first = sorted((side for side in sides if side > 0), key=lambda s: abs(s - wanted))
        moved = (as_triple([*best[:axis], side, *best[axis + 1 :]]) for side in nearest_first)
        best = next(filter(works, moved), best)
    return best


def _refusal(plan: Plan, misfit: Misfit, windows: list[Triple], error: Exception) -> UserError:
    model = plan.model
    remedy = misfit.remedy or (error.remedy if isinstance(error, UserError) else "")
    if windows:
        remedy = (
            "set training.window_voxels (in an INI file, spatial_window_size) to the nearest that "
            f"works: {' or '.join(str(list(window)) for window in windows)}."
        )
    return UserError(
        f"{model.network.name} cannot take {counted(plan.windows.batch_size, 'window')} of "
        f"{crossed(plan.windows.voxels)} voxels, with "
        f"{counted(sum(model.channels.values()), 'channel')} and "
        f"{counted(len(model.classes), 'class')} (background included)",
        details=[
            f"{misfit.layer} {misfit.finding}",
            "Shapes are (windows, channels, z, y, x); training.window_voxels is [x, y, z].",
        ],
        remedy=remedy or "no nearby window works either, so correct network.args or the network.",
    )
