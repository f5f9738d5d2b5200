"""When memory runs out: finding a window and a batch size that fit, by trying them."""

import gc
import traceback
from collections.abc import Callable, Iterator

import torch

from segnet.config.plan import Plan, Triple
from segnet.model.networks import side_multiple, stride_product
from segnet.volumes.geometry import as_triple

_SHRINK = 0.75  # Of the longest side, from one attempt to the next.


def release(error: BaseException | None) -> None:
    """A traceback's frames hold every tensor of the step that failed. Its lines stay."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__cause__ or error.__context__


def what_fits(plan: Plan, attempt: Callable[[Plan], None]) -> str:
    """Advice that names the first smaller plan on which `attempt` succeeds."""
    for window, batch_size in _smaller(plan):
        windows = plan.windows.model_copy(update={"voxels": window, "batch_size": batch_size})
        model = plan.model.model_copy(update={"window_voxels": window})
        gc.collect()
        torch.cuda.empty_cache()
        try:
            attempt(plan.model_copy(update={"windows": windows, "model": model}))
        except Exception:  # noqa: BLE001  Too large still, or a size that the network refuses.
            continue
        return (
            f"set training.window_voxels: {list(window)} and training.batch_size: {batch_size}, "
            "which fit in a trial"
        )
    return "choose a smaller network or another device, since no smaller window or batch fits"


def _smaller(plan: Plan) -> Iterator[tuple[Triple, int]]:
    """The batch shrinks first, since that leaves the model as it is; but two suit batch norm."""
    window, batch_size, network = plan.windows.voxels, plan.windows.batch_size, plan.model.network
    while batch_size > 2:
        batch_size = max(batch_size // 2, 2)
        yield window, batch_size
    multiple = side_multiple(network.name, network.args) or 1
    units = (multiple,) * 3 if multiple > 1 else stride_product(network.levels)
    while max(window) > 4:
        axis = window.index(max(window))
        most, unit = int(window[axis] * _SHRINK), units[axis]
        while unit > most:
            unit //= 2
        window = as_triple([*window[:axis], most // unit * unit, *window[axis + 1 :]])
        yield window, batch_size
    if batch_size > 1:
        yield plan.windows.voxels, 1
