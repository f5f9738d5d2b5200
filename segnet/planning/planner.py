"""The planner: a pure function from data, device and settings to a plan.

A value that the user gave always wins. Every other choice is recorded with its reason.
"""

from collections.abc import Sequence

import numpy as np

from segnet.config import plan as p
from segnet.config.schema import Config, Inference, OptimizerName, Padding
from segnet.config.values import Modality, SomeClasses, format_duration
from segnet.devices import Device
from segnet.errors import crossed
from segnet.model.losses import check_loss
from segnet.model.networks import unscored_rim
from segnet.planning import intensity, ladder, pace, sizing
from segnet.planning.augmentation import augmentation
from segnet.planning.choices import Choices
from segnet.planning.inheriting import inherited
from segnet.planning.summary import DataSummary
from segnet.volumes.geometry import as_triple

_RATES: dict[OptimizerName, float] = {"muon": 0.02, "adamw": 1e-3, "adam": 1e-3, "rmsprop": 1e-3}
_PLAIN_RATE = 0.01  # For the other optimisers.
_GENTLE = 0.2  # Of the usual rate, for fine-tuning.
_RARE = 0.25  # Of the cases.


def budget_seconds(config: Config, default: float) -> float | None:
    if config.training.time:
        return config.training.time.total_seconds()
    return None if config.training.steps else default


def make_plan(
    data: DataSummary, device: Device, config: Config, first: p.ModelPlan | None = None
) -> p.Plan:
    """`first` is the model that the run starts from, if any."""
    choices = Choices()
    if first:
        config = inherited(choices, config, first, make_plan(data, device, config).model)
    training = config.training
    name = choices.choose(
        "network.name",
        None if config.network.name == "auto" else config.network.name,
        "unet",
        "the lean U-Net learns most in a short time",
    )
    check_loss(training.loss, training.softmax, len(data.classes))
    sizes = ladder.sizes_for(data, config, name, first.network.levels if first else ())
    default = pace.suitable_seconds(data, sizes, device)
    if not (training.time or training.steps):
        reason = "no budget is given, and this one suits the data and the device"
        choices.choose("training.time", None, format_duration(default), reason)
    seconds = budget_seconds(config, default)
    size = ladder.largest_affordable(sizes, device, training.steps, seconds)
    steps = pace.expected_steps(size, device, training.steps, seconds)
    kinds = intensity.modalities(choices, data, config.data)
    preparation = _preparation(choices, data, config, size, name, kinds)
    windows = _windows(choices, data, config, size)
    draws = steps * size.batch_size / data.cases
    varied = augmentation(choices, data, config.augmentation, size, draws, kinds)
    return p.Plan(
        seed=config.seed,
        model=p.ModelPlan(
            channels=data.channels,
            classes=data.classes,
            preparation=preparation,
            network=p.NetworkPlan(name=name, args=config.network.args, levels=size.levels),
            window_voxels=size.window,
            mirror_axes=varied.flip,
            inference=_inference(choices, data, config.inference),
            seen=data.seen,
        ),
        windows=windows,
        augmentation=varied,
        optimizer=_optimizer(choices, config),
        averaging=_averaging(choices, training.averaging, draws),
        loss=training.loss,
        softmax=training.softmax,
        regularisation=training.regularisation,
        frozen_layers=training.freeze,
        pace=pace.pace(choices, training, size, device, default, steps),
        decisions=tuple(choices.made),
        warnings=tuple(choices.warnings),
    )


def _preparation(
    choices: Choices,
    data: DataSummary,
    config: Config,
    size: ladder.Size,
    network: str,
    kinds: Sequence[Modality],
) -> p.Preparation:
    whole_scan, (x, y, z) = config.training.sampling == "resize", size.spacing_mm
    field = sizing.wanted_field_mm(data, np.equal(size.window, 1))
    spacing_mm = choices.choose(
        "data.spacing_mm",
        ladder.given_spacing(config),
        (x, y, z),
        f"the scans have {crossed(data.spacing_mm)} mm, a window should span "
        f"{crossed(np.rint(field))} mm, and the thinnest class is {min(data.thinnest_mm):.2g} mm",
    )
    return p.Preparation(
        orientation=config.data.orientation,
        spacing_mm=None if isinstance(spacing_mm, str) else spacing_mm,
        padding=_padding(choices, config, network, size.window),
        normalisation=intensity.normalisation(choices, data, config.data, kinds),
        size_voxels=size.window if whole_scan else None,
    )


def _windows(
    choices: Choices, data: DataSummary, config: Config, size: ladder.Size
) -> p.WindowPlan:
    given, flat = config.training, 1 in size.window
    choices.choose(
        "training.window_voxels",
        given.window_voxels,
        size.window,
        "the largest that leaves enough steps and fits the memory"
        + "; 2D, since the scans have too few slices" * bool(sizing.flat_axes(data).any()),
    )
    reason = "slices are small, and vary much" if flat else "more steps teach more than larger ones"
    choices.choose("training.batch_size", given.batch_size, size.batch_size, reason)
    rare = given.sampling == "foreground" and data.rarest_share < _RARE
    return p.WindowPlan(
        voxels=size.window,
        batch_size=size.batch_size,
        sampling=given.sampling,
        least_share=_RARE if rare else 0,
    )


def _padding(choices: Choices, config: Config, network: str, window: p.Triple) -> Padding | None:
    if not (rim := unscored_rim(network)):
        return config.data.padding
    mirrored = Padding(voxels=as_triple([rim * (side > 1) for side in window]), mode="symmetric")
    reason = "the network scores only the middle of a window"
    return choices.choose("data.padding", config.data.padding, mirrored, reason)


def _inference(choices: Choices, data: DataSummary, given: Inference) -> Inference:
    def where_safe(key: str, safe: tuple[str, ...], shape: str) -> SomeClasses:
        every = len(safe) == len(data.classes) - 1
        which = "each class is" if every else "only these are" if safe else "no class is"
        planned: SomeClasses = every or safe or False
        reason = f"{which} {shape} in every training case"
        return choices.choose(f"inference.{key}", getattr(given, key), planned, reason)

    largest = where_safe("largest_component", data.single_pieces, "one piece")
    filled = where_safe("fill_holes", data.solid, "free of cavities")
    return given.model_copy(update={"largest_component": largest, "fill_holes": filled})


def _averaging(choices: Choices, given: float | None, draws: float) -> float:
    reach = round(float(np.interp(np.log(draws), np.log([10, 42]), [0.15, 0.3])), 2)
    reason = "the more often a case is drawn, the more a mean of the weights helps"
    return choices.choose("training.averaging", given, reach, reason)


def _optimizer(choices: Choices, config: Config) -> p.OptimizerPlan:
    given, tuning = config.training.optimizer, config.training.init_from
    best: OptimizerName = "muon"
    name = choices.choose("training.optimizer.name", given.name, best, "it needs the fewest steps")
    rate = choices.choose(
        "training.optimizer.learning_rate",
        given.learning_rate,
        round(_RATES.get(name, _PLAIN_RATE) * (_GENTLE if tuning else 1), 6),
        "low, to keep what the first model has learnt" if tuning else f"usual for {name}",
    )
    return p.OptimizerPlan(name=name, learning_rate=rate, schedule=config.training.schedule)
