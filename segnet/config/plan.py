"""The plan: every choice of a run, made once and frozen. Triples are x, y, z."""

from datetime import timedelta

from pydantic import JsonValue

from segnet.config import values as v
from segnet.config.schema import (
    BiasField,
    Elastic,
    Inference,
    Loss,
    Normalisation,
    OptimizerName,
    Padding,
    Regularisation,
    Sampling,
    Schedule,
    Section,
)

Triple = tuple[int, int, int]


class Preparation(Section):
    """What is done to every scan before the network sees it, in this order."""

    orientation: v.Orientation
    spacing_mm: v.Millimetres | None
    padding: Padding | None = None
    normalisation: Normalisation
    size_voxels: v.Voxels | None = None


class Level(Section):
    """One resolution of a U-Net. The stride leads into it from the level above."""

    width: v.Count
    kernel: v.Voxels
    stride: v.Voxels
    blocks: v.Whole = 0  # Residual ones, in place of the encoder's second convolution.


class NetworkPlan(Section):
    name: v.NetworkName
    args: dict[str, JsonValue]
    levels: tuple[Level, ...]


class AugmentationPlan(Section):
    rotation: v.AnglesPerAxis
    scaling: v.FactorsPerAxis
    scale_axes_together: bool
    probability: float
    flip: v.Axes
    elastic: Elastic | None = None
    bias_field: BiasField | None = None
    intensity_scale: v.Range
    intensity_shift: v.Range
    strength: float = 0  # Of the changes in `transforms/appearance.py`, and of a gentle warp.
    fine_axes: v.Axes = ()  # Those that blur and warp work along.
    uneven_channels: tuple[int, ...] = ()  # Those whose contrast and gain vary: all but CT.


class WindowPlan(Section):
    voxels: v.Voxels
    batch_size: v.Count
    sampling: Sampling
    least_share: float = 0  # Cases are repeated until about this share of them holds each class.


class OptimizerPlan(Section):
    name: OptimizerName
    learning_rate: float
    schedule: Schedule


class Seen(Section):
    """The least and the most among the training scans, to two digits."""

    spacing_mm: tuple[v.Range, ...]  # For each axis of the preparation's orientation.
    extent_mm: tuple[v.Range, ...]
    lows: tuple[v.Range, ...]  # For each channel: percentile 0.5 of the scan as it was read.
    highs: tuple[v.Range, ...]  # Percentile 99.5.


class ModelPlan(Section):
    """The part of a plan that inference needs."""

    channels: dict[str, v.Count]  # The files of a case, and how many channels each holds.
    classes: dict[str, v.LabelValues]  # In the order of the network's outputs, background first.
    preparation: Preparation
    network: NetworkPlan
    window_voxels: v.Voxels
    mirror_axes: v.Axes
    inference: Inference
    seen: Seen | None = None


class Pace(Section):
    default_seconds: float  # The budget while the config gives none.
    validate_every: v.Whole
    save_every: timedelta
    expected_steps: int
    expected_gib: float


class Decision(Section):
    key: str
    value: JsonValue
    reason: str


class Plan(Section):
    seed: int
    model: ModelPlan
    windows: WindowPlan
    augmentation: AugmentationPlan
    optimizer: OptimizerPlan
    averaging: float = 0
    loss: Loss
    softmax: bool = True
    regularisation: Regularisation = Regularisation()
    frozen_layers: tuple[str, ...] = ()
    pace: Pace
    decisions: tuple[Decision, ...]
    warnings: tuple[str, ...] = ()
