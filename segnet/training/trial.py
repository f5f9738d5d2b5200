"""Trying a plan before any case is prepared: on `meta`, and where that cannot tell, for real."""

import logging
from functools import partial
from pathlib import Path

import numpy as np
import torch

from segnet.config.plan import ModelPlan, Plan
from segnet.devices import Device, tuned_for
from segnet.errors import UserError, counted, crossed, is_out_of_memory, stage
from segnet.model.networks import Scorer, build_network
from segnet.training import memory
from segnet.training.replay import REHEARSALS
from segnet.training.shapes import check_shapes
from segnet.training.state import TrainingState
from segnet.training.step import apply_gradients, compute_gradients
from segnet.training.validation import window_dice
from segnet.training.verdicts import try_apart
from segnet.transforms.preparation import PreparedCase
from segnet.transforms.windows import Windows
from segnet.volumes.geometry import Geometry
from segnet.volumes.volume import Image, LabelMap

log = logging.getLogger(__name__)

_SIDE = 16  # Of the made-up scan. Windows are filled up round it.


def try_plan(plan: Plan, device: Device, folder: Path | None) -> None:
    """`folder` is where a user's network lies."""
    with stage("trying the network"):
        shapes_fit = check_shapes(plan, folder)
        work = partial(_try_steps, plan, device, folder, shapes_fit)
        if device.where.type != "cpu":
            subject = [plan.windows.model_dump(), plan.loss, plan.optimizer.name]
            try_apart(work, device, plan.model, subject)
        elif not shapes_fit:
            log.info("The network cannot be checked without real numbers, so it gets a trial step")
            work()


def try_model(plan: ModelPlan, folder: Path | None, device: Device) -> Device:
    """Before inference. Only MPS is known to abort, and a trial costs seconds."""
    if device.where.type == "mps":
        try_apart(partial(_try_scores, plan, device, folder), device, plan, ["inference"])
    return device


def advice_on_memory(error: Exception, plan: Plan, device: Device, folder: Path | None) -> str:
    memory.release(error)
    log.info("Out of memory; looking for a window and a batch size that fit")
    return memory.what_fits(plan, partial(_take_steps, device=device, folder=folder))


def _try_steps(plan: Plan, device: Device, folder: Path | None, shapes_fit: bool) -> None:
    with tuned_for(device):
        torch.backends.cudnn.benchmark = False  # The run could not use what a child has timed.
        try:
            if not shapes_fit:
                check_shapes(plan, folder, device)
            _take_steps(plan, device, folder)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            raise UserError(
                f"{device.where} ({device.name}) has not enough free memory for "
                f"{counted(plan.windows.batch_size, 'window')} of {crossed(plan.windows.voxels)} "
                f"voxels in {plan.model.network.name}",
                remedy=f"{advice_on_memory(error, plan, device, folder)}; a run that has started "
                "then needs --restart. Or free the memory that other programs hold.",
            ) from error


def _take_steps(plan: Plan, device: Device, folder: Path | None) -> None:
    state = TrainingState(build_network(plan.model, folder), plan, device)
    windows = Windows([_made_up_case(plan.model)], plan.windows, plan.augmentation, 0, device)
    # Optimisers and replays take up their memory only after the first step.
    for step in range(REHEARSALS + 1 if state.replays else 2):
        compute_gradients(state, windows.draw(step)).item()
        apply_gradients(state, 0.0)
    window_dice(state.scorer, windows, batches=1)


def _try_scores(plan: ModelPlan, device: Device, folder: Path | None) -> None:
    scorer = Scorer(build_network(plan, folder).eval(), plan, device)
    image = torch.randn(1, sum(plan.channels.values()), *plan.window_voxels[::-1])
    with torch.inference_mode():
        scorer(image.to(device.where)).softmax(dim=1).flip(-1).cpu()


def _made_up_case(plan: ModelPlan) -> PreparedCase:
    random, size = np.random.default_rng(0), (_SIDE, _SIDE, _SIDE)
    grid = Geometry(size, (1.0, 1.0, 1.0), (0.0, 0.0, 0.0), tuple(np.eye(3).ravel()))
    voxels = random.standard_normal((sum(plan.channels.values()), *size), dtype=np.float32)
    labels = LabelMap(random.integers(2, size=size, dtype=np.uint8), grid)
    return PreparedCase("trial", Image(voxels, grid), labels, [np.full((1, 3), _SIDE / 2)] * 2)
