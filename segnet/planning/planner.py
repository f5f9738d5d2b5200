"""The planner: a pure function from data, device and settings to a plan.

A value that the user gave always wins. Every other choice is recorded with its reason.
"""

from collections.abc import Sequence

import numpy as np

from segnet.config.schema import Padding
from segnet.labels.regions import learnt_regions
from segnet.labels.scheme import LabelScheme
from segnet.model.losses import check_loss
from segnet.model.networks import output_margin
from segnet.planning import intensity
from segnet.planning.augmentation import augmentation
from segnet.planning.choices import Choices, Request
from segnet.planning.finetune import inherited
from segnet.planning.fingerprint import Fingerprint
from segnet.planning.geometry import flat_axes, wanted_field_mm
from segnet.planning.scales import log_ramp
from segnet.planning.schedule import expected_steps, schedule_for, suitable_seconds
from segnet.planning.self_training import self_training
from segnet.planning.sizes import ModelSize, given_spacing, largest_affordable, sizes_for
from segnet.registry import LOSSES
from segnet.runtime.devices import Device
from segnet.stored import plan as p
from segnet.stored.plan import Modality, OptimizerName
from segnet.text import format_duration, format_shape
from segnet.volumes.geometry import Triple, as_floats, as_triple

_RATES: dict[OptimizerName, float] = {"muon": 0.02, "adamw": 1e-3, "adam": 1e-3, "rmsprop": 1e-3}
_PLAIN_RATE = 0.01  # For the other optimisers.
_GENTLE = 0.2  # Of the usual rate, for fine-tuning.
_FIX_STATISTICS_AT = 0.6  # By then the learning rate has nearly halved.
_MOST_OF_A_BATCH = 0.05  # For the smoothing of one class.
_POTTS = 4.0  # Set by the heart's scribbles.
_RARE = 0.25  # Of the cases.


def make_plan(
    data: Fingerprint, device: Device, request: Request, pretrained: p.ModelPlan | None = None
) -> p.Plan:
    """`pretrained` is the model that the run starts from, if any."""
    choices = Choices()
    if pretrained:
        fresh = make_plan(data, device, request).model
        request = inherited(choices, request, pretrained, fresh, data)
    training = request.training
    name = choices.choose(
        "network.name",
        None if request.network.name == "auto" else request.network.name,
        "unet",
        "the lean U-Net learns most in a short time",
    )
    scheme = LabelScheme(data.classes, regions=request.data.regions, layers=data.layers)
    regions = learnt_regions(scheme) if training.targets == "regions" else {}
    check_loss(training.loss, training.softmax, len(data.classes), bool(regions or data.layers))
    sizes = sizes_for(data, request, name, pretrained.network.levels if pretrained else ())
    default = suitable_seconds(data, sizes, device)
    if not (training.time or training.steps):
        reason = "no budget is given, and this one suits the data and the device"
        choices.choose("training.time", None, format_duration(default), reason)
    seconds = training.budget_seconds(default)
    size = largest_affordable(sizes, device, training.steps, seconds)
    steps = expected_steps(size.cost, device, training.steps, seconds)
    kinds = intensity.modalities(choices, data, request.data)
    preprocessing = _preprocessing(choices, data, request, size, name, kinds)
    patches = _patches(choices, data, request, size)
    draws = _draws(data, size, steps)
    varied = augmentation(choices, data, request.augmentation, size, steps, draws, kinds)
    is_plain_unet = name == "unet" and not any(level.blocks for level in size.levels)
    # In MR, a batch's own statistics even out what differs between scanners.
    gains_by_fixing = is_plain_unet and training.schedule == "trapezoid" and "mr" not in kinds
    return p.Plan(
        seed=request.seed,
        model=p.ModelPlan(
            channels=data.channels,
            classes=data.classes,
            layers=data.layers,
            preprocessing=preprocessing,
            network=p.NetworkPlan(name=name, args=request.network.args, levels=size.levels),
            window_voxels=size.patch,
            mirror_axes=varied.flip,
            inference=_inference(data).updated(request.inference.changes),
            single_pieces=data.single_pieces,
            solid=data.solid,
            sparse_labels=data.sparse == data.cases,
            by_slices=1 in size.patch and not flat_axes(data).any(),
            training_ranges=_training_ranges(data, kinds),
        ),
        patches=patches,
        augmentation=varied,
        self_training=self_training(data, preprocessing, steps, draws),
        optimizer=_optimizer(choices, request),
        averaging=_averaging(choices, training.averaging, draws),
        fix_statistics_at=_FIX_STATISTICS_AT if gains_by_fixing else None,
        loss=training.loss,
        smoothing=_smoothing(data, size) if LOSSES[training.loss].smoothed else (),
        calibrates=name == "unet" and training.softmax and not data.sparse,
        potts=_POTTS if training.softmax and not data.thickness_known else 0,
        softmax=training.softmax,
        regions=regions,
        regularisation=p.RegularisationPlan(**training.regularisation.model_dump()),
        frozen_layers=training.freeze,
        schedule=schedule_for(choices, training, size, device, default, steps),
        decisions=tuple(choices.made),
        warnings=tuple(choices.warnings),
    )


def _preprocessing(
    choices: Choices,
    data: Fingerprint,
    request: Request,
    size: ModelSize,
    network: str,
    kinds: Sequence[Modality],
) -> p.Preprocessing:
    whole_scan, (x, y, z) = request.training.sampling == "resize", size.spacing_mm
    field = wanted_field_mm(data, np.equal(size.patch, 1))
    thickness = f"the thinnest class is {min(data.thinnest_mm):.2g} mm"
    if not data.thickness_known:
        thickness = "strokes do not tell how thin a class is"
    spacing_mm = choices.choose(
        "data.spacing_mm",
        given_spacing(request),
        (x, y, z),
        f"the scans have {format_shape(data.spacing_mm)} mm, a patch should span "
        f"{format_shape(np.rint(field))} mm, and {thickness}",
    )
    padding = _padding(choices, request, network, size.patch)
    normalisation = intensity.normalisation(choices, data, request.data, kinds)
    return p.Preprocessing(
        orientation=request.data.orientation,
        spacing_mm=None if isinstance(spacing_mm, str) else spacing_mm,
        padding=p.PaddingPlan(**padding.model_dump()) if padding else None,
        normalisation=p.NormalisationPlan(**normalisation.model_dump(exclude_none=True)),
        size_voxels=size.patch if whole_scan else None,
    )


def _patches(choices: Choices, data: Fingerprint, request: Request, size: ModelSize) -> p.PatchPlan:
    given, flat = request.training, 1 in size.patch
    reason = "the largest patch that leaves enough steps and fits the memory"
    if flat_axes(data).any():
        reason += "; 2D, since the scans have too few slices"
    elif flat:
        reason += "; 2D, since the slices are so far apart that one tells little of the next"
    choices.choose("training.window_voxels", given.window_voxels, size.patch, reason)
    reason = "slices are small, and vary much" if flat else "more steps teach more than larger ones"
    choices.choose("training.batch_size", given.batch_size, size.batch_size, reason)
    rare = given.sampling == "foreground" and data.rarest_share < _RARE
    return p.PatchPlan(
        voxels=size.patch,
        batch_size=size.batch_size,
        sampling=given.sampling,
        least_share=_RARE if rare else 0,
    )


def _padding(choices: Choices, request: Request, network: str, patch: Triple) -> Padding | None:
    if not (margin := output_margin(network)):
        return request.data.padding
    mirrored = Padding(
        voxels=as_triple([margin if side > 1 else 0 for side in patch]), mode="symmetric"
    )
    reason = "the network gives logits only for the middle of a patch"
    return choices.choose("data.padding", request.data.padding, mirrored, reason)


def _inference(data: Fingerprint) -> p.InferencePlan:
    """Where the structures span most of a scan, a search for them would only add time."""
    spans_most = np.prod(np.divide(data.foreground_mm, data.extent_mm)) > 0.5
    return p.InferencePlan(overlap=0.5 if spans_most else "auto")


def _training_ranges(data: Fingerprint, kinds: Sequence[Modality]) -> p.TrainingRanges | None:
    """A CT stays one, also if it is to be scaled like MR."""
    pairs = zip(kinds, data.intensities, strict=True)
    found = tuple("ct" if own.guess == "ct" else kind for kind, own in pairs)
    return data.ranges.model_copy(update={"modalities": found}) if data.ranges else None


def _draws(data: Fingerprint, size: ModelSize, steps: int) -> float:
    """How often the structures of a case will be seen. A patch may hold only a part of them."""
    held = np.prod(np.multiply(size.patch, size.spacing_mm) / data.foreground_mm)
    return steps * size.batch_size / data.cases * min(float(held), 1)


def _smoothing(data: Fingerprint, size: ModelSize) -> tuple[float, ...]:
    """Patches cut structures. With little smoothing, a batch that holds a sliver of a class rewards
    every guess, and one that holds none punishes none: so masks come out too large.
    """
    volumes = [data.volumes_mm3.get(name, 0) for name in list(data.classes)[1:]]
    voxels = np.minimum(
        np.divide(volumes, np.prod(size.spacing_mm)), _MOST_OF_A_BATCH * size.cost.voxels
    )
    return as_floats(np.maximum(np.rint(voxels), 1))


def _averaging(choices: Choices, given: float | None, draws: float) -> float:
    horizon = round(log_ramp(draws, (10, 42), (0.15, 0.3)), 2)
    reason = "the more often a case is drawn, the more an EMA of the weights helps"
    return choices.choose("training.averaging", given, horizon, reason)


def _optimizer(choices: Choices, request: Request) -> p.OptimizerPlan:
    given, tuning = request.training.optimizer, request.training.init_from
    best: OptimizerName = "muon"
    name = choices.choose("training.optimizer.name", given.name, best, "it needs the fewest steps")
    rate = choices.choose(
        "training.optimizer.learning_rate",
        given.learning_rate,
        round(_RATES.get(name, _PLAIN_RATE) * (_GENTLE if tuning else 1), 6),
        "low, to keep what the first model has learnt" if tuning else f"usual for {name}",
    )
    return p.OptimizerPlan(name=name, learning_rate=rate, schedule=request.training.schedule)
