"""The preflight of a plan: shapes on `meta`, and a real step where that shows more."""

import logging
import math
from functools import partial
from pathlib import Path

import numpy as np
import torch

from segnet.errors import UserError, is_out_of_memory, stage
from segnet.model.networks import build_network, side_multiple, stride_product
from segnet.model.wrapper import NetworkWrapper
from segnet.runtime.devices import Device, tuned_for
from segnet.stored.plan import ModelPlan, Plan
from segnet.text import format_shape, plural
from segnet.training.objective import Objective
from segnet.training.preflight.mps import try_in_child
from segnet.training.preflight.shapes import check_shapes
from segnet.training.state import TrainingState
from segnet.training.step import TrainStep
from segnet.training.validation import patch_dice
from segnet.transforms.loader import PatchLoader
from segnet.transforms.preprocess import PreprocessedCase
from segnet.volumes.geometry import Geometry
from segnet.volumes.volume import Image, LabelMap

log = logging.getLogger(__name__)

_SIDE = 16  # Of the made-up scan. Patches are filled up round it.


def preflight(plan: Plan, device: Device, code_dir: Path | None) -> None:
    """`code_dir` is where a user's network lies."""
    with stage("trying the network"):
        shapes_fit = check_shapes(plan, code_dir)
        trial = partial(_trial_steps, plan, device, code_dir, shapes_fit)
        if device.where.type == "mps":
            subject = [plan.patches.model_dump(), plan.loss, plan.optimizer.name]
            try_in_child(trial, device, plan.model, subject)
        elif device.is_cuda:  # Its memory may be too small, or taken.
            trial()
        elif not shapes_fit:
            log.info("The network cannot be checked without real numbers, so it gets a trial step")
            trial()


def preflight_inference(plan: ModelPlan, device: Device, code_dir: Path | None) -> None:
    """Only MPS is known to abort, and a trial costs seconds."""
    if device.where.type == "mps":
        try_in_child(partial(_trial_logits, plan, device, code_dir), device, plan, ["inference"])


def advice_on_memory(plan: Plan) -> str:
    """The batch shrinks first, since that leaves the model as it is; but two suit batch norm."""
    patch, batch_size, network = (
        list(plan.patches.voxels),
        plan.patches.batch_size,
        plan.model.network,
    )
    if batch_size > 2:
        batch_size = max(batch_size // 2, 2)
    else:
        multiple = side_multiple(network.name, network.args) or 1
        units = (multiple,) * 3 if multiple > 1 else stride_product(network.levels)
        axis = patch.index(max(patch))
        patch[axis] = patch[axis] // 2 // units[axis] * units[axis] or math.ceil(patch[axis] / 2)
    return (
        f"set training.window_voxels: {patch} and training.batch_size: {batch_size}, which need "
        "about half as much"
    )


def _trial_steps(plan: Plan, device: Device, code_dir: Path | None, shapes_fit: bool) -> None:
    try:
        with tuned_for(device):
            if not shapes_fit:
                check_shapes(plan, code_dir, device)
            state = TrainingState(build_network(plan.model, code_dir), plan, device)
            step = TrainStep(state, Objective(plan, state.network))
            cases = [_made_up_case(plan.model)]
            loader = PatchLoader(cases, plan.patches, plan.augmentation, 0, device)
            for number in range(2):  # Optimisers take up their memory only after the first.
                step.compute_gradients(loader.draw(number)).item()
                step.apply_gradients(0.0)
            patch_dice(state.model, loader, batches=1)
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise UserError(
            f"{device.where} ({device.name}) has not enough free memory for "
            f"{plural(plan.patches.batch_size, 'patch')} of {format_shape(plan.patches.voxels)} "
            f"voxels in {plan.model.network.name}",
            remedy=f"{advice_on_memory(plan)}; a run that has started then needs --restart. Or "
            "free the memory that other programs hold.",
        ) from error


def _trial_logits(plan: ModelPlan, device: Device, code_dir: Path | None) -> None:
    model = NetworkWrapper(build_network(plan, code_dir).eval(), plan, device)
    image = torch.randn(1, sum(plan.channels.values()), *plan.window_voxels[::-1])
    with torch.inference_mode():
        model.scheme.encoding.activate(model(image.to(device.where))).flip(-1).cpu()


def _made_up_case(plan: ModelPlan) -> PreprocessedCase:
    random, size = np.random.default_rng(0), (_SIDE, _SIDE, _SIDE)
    grid = Geometry(size, (1.0, 1.0, 1.0), (0.0, 0.0, 0.0), tuple(np.eye(3).ravel()))
    voxels = random.standard_normal((sum(plan.channels.values()), *size), dtype=np.float32)
    labels = LabelMap(random.integers(2, size=size, dtype=np.uint8), grid)
    return PreprocessedCase("trial", Image(voxels, grid), labels, [np.full((1, 3), _SIDE / 2)] * 2)
