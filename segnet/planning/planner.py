"""The planner: a pure function from data, device and settings to a plan.

A value that the user gave always wins. Every other choice is recorded with its reason.
"""

import numpy as np

from segnet.config import plan as p
from segnet.config.schema import Config, Inference, OptimizerName, Padding
from segnet.config.values import AXES
from segnet.devices import Device
from segnet.errors import crossed
from segnet.model.losses import check_loss
from segnet.model.networks import unscored_rim
from segnet.planning import intensity, sizing, windows
from segnet.planning.choices import Choices
from segnet.planning.summary import DataSummary
from segnet.volumes.geometry import Floats, as_floats, as_triple

DEFAULT_SECONDS = 600.0
_RATES: dict[OptimizerName, float] = {"muon": 0.015, "adamw": 1e-3, "adam": 1e-3, "rmsprop": 1e-3}
_PLAIN_RATE = 0.01  # For the other optimisers.
# Wide, since that helped with unusual glands and scanners in PROMISE12; see docs/benchmarks.md.
_ROTATION, _SCALING = (-15.0, 15.0), (0.65, 1.55)


def budget_seconds(config: Config) -> float | None:
    if config.training.time:
        return config.training.time.total_seconds()
    return None if config.training.steps else DEFAULT_SECONDS


def make_plan(data: DataSummary, device: Device, config: Config) -> p.Plan:
    choices, training = Choices(), config.training
    name = choices.choose(
        "network.name",
        None if config.network.name == "auto" else config.network.name,
        "unet",
        "the lean U-Net learns most in a short time",
    )
    capacity = sizing.capacity_of(device, budget_seconds(config))
    check_loss(training.loss, training.softmax, len(data.classes))
    preparation, window, spacing = _grid(choices, data, config, capacity, name)
    levels = sizing.levels_for(window, spacing, capacity)
    augmentation = _augmentation(choices, data, config, window)
    return p.Plan(
        seed=config.seed,
        model=p.ModelPlan(
            channels=data.channels,
            classes=data.classes,
            preparation=preparation,
            network=p.NetworkPlan(name=name, args=config.network.args, levels=levels),
            window_voxels=window,
            mirror_axes=augmentation.flip,
            inference=_inference(choices, data, config.inference),
            seen=data.seen,
        ),
        windows=p.WindowPlan(
            voxels=window, batch_size=training.batch_size, sampling=training.sampling
        ),
        augmentation=augmentation,
        optimizer=_optimizer(choices, config),
        loss=training.loss,
        softmax=training.softmax,
        regularisation=training.regularisation,
        decisions=tuple(choices.made),
    )


def _grid(
    choices: Choices,
    data: DataSummary,
    config: Config,
    capacity: sizing.Capacity,
    network: str,
) -> tuple[p.Preparation, p.Triple, Floats]:
    """The preparation, the window, and the spacing that the network will usually see."""
    given_window, whole_scan = config.training.window_voxels, config.training.sampling == "resize"
    voxels = int(np.prod(given_window or 0)) or capacity.window_voxels
    x, y, z = as_floats(np.round(sizing.spacing_for(data, voxels), 5))
    spacing_mm = choices.choose(
        "data.spacing_mm",
        config.data.spacing_mm or ("file" if whole_scan else None),
        (x, y, z),
        f"the scans have {crossed(data.spacing_mm)} mm, and a window should span about "
        f"{crossed(np.rint(sizing.wanted_field_mm(data)))} mm",
    )
    spacing = np.array(data.spacing_mm if spacing_mm == "file" else spacing_mm)
    planned = windows.planned(data, spacing, capacity, network, config.network.args)
    window = choices.choose(
        "training.window_voxels",
        given_window,
        planned,
        f"the device and the budget allow about {capacity.window_voxels:,} voxels",
    )
    if 0 in window:
        window = windows.over_whole_scans(window, data, spacing_mm, network, config.network.args)
    kinds = intensity.modalities(choices, data, config.data)
    normalisation = intensity.normalisation(choices, data, config.data, kinds)
    preparation = p.Preparation(
        orientation=config.data.orientation,
        spacing_mm=None if isinstance(spacing_mm, str) else spacing_mm,
        padding=_padding(choices, config, network, window),
        normalisation=normalisation,
        size_voxels=window if whole_scan else None,
    )
    return preparation, window, np.array(data.extent_mm) / window if whole_scan else spacing


def _padding(choices: Choices, config: Config, network: str, window: p.Triple) -> Padding | None:
    if not (rim := unscored_rim(network)):
        return config.data.padding
    mirrored = Padding(voxels=as_triple([rim * (side > 1) for side in window]), mode="symmetric")
    reason = "the network scores only the middle of a window"
    return choices.choose("data.padding", config.data.padding, mirrored, reason)


def _augmentation(
    choices: Choices, data: DataSummary, config: Config, window: p.Triple
) -> p.AugmentationPlan:
    given = config.augmentation
    flat = [axis for axis, side in zip(AXES, window, strict=True) if side == 1]
    turned, scaled = flat[:1] or AXES, [axis for axis in AXES if axis not in flat]
    return p.AugmentationPlan(
        rotation=choices.choose(
            "augmentation.rotation",
            given.rotation,
            dict.fromkeys(turned, _ROTATION),
            "a single slice turns in its plane" if flat else "anatomy varies in its tilt",
        ),
        scaling=choices.choose(
            "augmentation.scaling",
            given.scaling,
            dict.fromkeys(scaled, _SCALING),
            "anatomy varies in size and shape",
        ),
        flip=choices.choose(
            "augmentation.flip",
            given.flip,
            () if data.one_sided else (AXES[data.left_right_axis],),
            "a class keeps to one side of the body"
            if data.one_sided
            else "no class keeps to the left or the right",
        ),
        **given.model_dump(exclude={"rotation", "scaling", "flip"}),
    )


def _inference(choices: Choices, data: DataSummary, given: Inference) -> Inference:
    largest = choices.choose(
        "inference.largest_component",
        given.largest_component,
        data.single_pieces,
        "each class is one piece in every training case"
        if data.single_pieces
        else "some class comes in several pieces",
    )
    filled = choices.choose(
        "inference.fill_holes",
        given.fill_holes,
        data.solid,
        "no class has a cavity in any training case" if data.solid else "some class has a cavity",
    )
    return given.model_copy(update={"largest_component": largest, "fill_holes": filled})


def _optimizer(choices: Choices, config: Config) -> p.OptimizerPlan:
    given = config.training.optimizer
    best: OptimizerName = "muon"
    name = choices.choose("training.optimizer.name", given.name, best, "it needs the fewest steps")
    rate = choices.choose(
        "training.optimizer.learning_rate",
        given.learning_rate,
        _RATES.get(name, _PLAIN_RATE),
        f"usual for {name}",
    )
    return p.OptimizerPlan(name=name, learning_rate=rate, schedule=config.training.schedule)
