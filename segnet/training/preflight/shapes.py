"""Whether network and loss take the planned batch, and if not, at which layer it fails."""

from pathlib import Path

import torch
from torch import Tensor, nn

from segnet.errors import UserError, is_out_of_memory
from segnet.model.networks import build_network, fitted_patch
from segnet.model.wrapper import NetworkWrapper
from segnet.runtime.devices import Device
from segnet.stored.plan import Plan
from segnet.text import format_shape, join_some, plural
from segnet.training.objective import Objective
from segnet.training.preflight.layer_watch import LayerWatch, Misfit
from segnet.transforms.loader import Batch
from segnet.volumes.geometry import Triple

META = Device(torch.device("meta"), threads=1, channels_last=False)


def check_shapes(plan: Plan, code_dir: Path | None, device: Device = META) -> bool:
    """Refuse a misfit. False if `meta`, which takes no memory and no time, cannot tell."""
    # Built on the CPU: what a user's module makes while it is imported must stay real.
    network, watch = build_network(plan.model, code_dir).train(), LayerWatch()
    _check_state(network, plan.model.network.name)
    model = NetworkWrapper(network, plan.model, device)
    try:
        with watch.watching(network):
            _loss(model, plan, plan.patches.voxels)
    except Exception as error:
        undecided = is_out_of_memory(error) or (device is META and _needs_values(error))
        if misfit := None if undecided else watch.misfit(error):
            patch = None if misfit.remedy else _fitting_patch(model, plan)
            # Without a cure, only real tensors can show that the fault is not `meta`'s.
            if patch or misfit.remedy or isinstance(error, UserError) or device is not META:
                raise _refusal(plan, misfit, patch, error) from error
        if device is META:
            return False
        raise
    return True


def _fitting_patch(model: NetworkWrapper, plan: Plan) -> Triple | None:
    """The next larger patch that the network declares, if it does take that."""
    network = plan.model.network
    patch = fitted_patch(network.name, network.args, plan.patches.voxels, network.levels)
    try:
        _loss(model, plan, patch)
    except Exception:  # noqa: BLE001  Whatever the reason, it is no patch to recommend.
        return None
    return patch


def _loss(model: NetworkWrapper, plan: Plan, patch: Triple) -> Tensor:
    count, where = plan.patches.batch_size, model.device.where
    image = torch.randn(count, sum(plan.model.channels.values()), *patch[::-1], device=where)
    target = torch.zeros(count, *patch[::-1], dtype=torch.long, device=where)
    return Objective(plan, model.network)(model, Batch(image, target))


def _needs_values(error: Exception) -> bool:
    return isinstance(error, NotImplementedError) or "meta" in str(error).lower()


def _check_state(network: nn.Module, name: str) -> None:
    """Or the first checkpoint would be the one to fail."""
    if others := [k for k, value in network.state_dict().items() if not isinstance(value, Tensor)]:
        raise UserError(
            f"the network {name} keeps state that is no tensor: {join_some(others)}",
            remedy="keep it in a buffer, or return a tensor from get_extra_state.",
        )


def _refusal(plan: Plan, misfit: Misfit, patch: Triple | None, error: Exception) -> UserError:
    model = plan.model
    remedy = misfit.remedy or (error.remedy if isinstance(error, UserError) else "")
    if patch:
        remedy = f"set training.window_voxels to {list(patch)}, which works."
    return UserError(
        f"{model.network.name} cannot take {plural(plan.patches.batch_size, 'patch')} of "
        f"{format_shape(plan.patches.voxels)} voxels, with "
        f"{plural(sum(model.channels.values()), 'channel')} and "
        f"{plural(len(model.classes), 'class')} (background included)",
        details=[
            f"{misfit.layer} {misfit.finding}",
            "Shapes are (patches, channels, z, y, x); training.window_voxels is [x, y, z].",
        ],
        remedy=remedy
        or "set training.window_voxels to a size that it takes, or correct network.args.",
    )
