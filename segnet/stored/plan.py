"""The plan: every choice of a run, made once and frozen. Triples are x, y, z.

Some of these types resemble sections of the config. They are kept apart so that a new config key
does not change the format of stored models.
"""

from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Literal

from pydantic import Field, JsonValue, NonNegativeInt, PositiveFloat, PositiveInt

from segnet.stored.format import Stored
from segnet.stored.style import ClassStyle

Axis = Literal["x", "y", "z"]
AXES: tuple[Axis, ...] = ("x", "y", "z")
Range = tuple[float, float]
Voxels = tuple[PositiveInt, PositiveInt, PositiveInt]
Sides = tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt]
SomeClasses = bool | tuple[str, ...]  # True stands for all but the background.
Modality = Literal["ct", "mr", "pet", "quantitative", "colour"]
Foreground = Literal[
    "nonzero", "otsu_plus", "otsu_minus", "threshold_plus", "threshold_minus", "mean_plus"
]
PaddingMode = Literal[
    "constant", "edge", "reflect", "symmetric", "wrap",
    "minimum", "maximum", "mean", "median", "linear_ramp",
]  # fmt: skip
Sampling = Literal["foreground", "uniform", "balanced", "weighted", "resize"]
Schedule = Literal["trapezoid", "constant"]
OptimizerName = Literal[
    "muon", "adamw", "adam", "sgd", "momentum", "gradient_descent", "adagrad", "rmsprop"
]


class HistogramPlan(Stored):
    landmarks: Literal["percentile", "quartile", "median"] = "percentile"
    cutoff: Range = (0.01, 0.99)
    reference: dict[str, tuple[float, ...]] = Field(default_factory=dict)  # By channel.


class NormalisationPlan(Stored):
    # By the channel's number: the range that becomes 0 to 4. The other keys skip these channels.
    fixed: dict[NonNegativeInt, Range] | None = None
    compress_above: bool = False  # Above a fixed range, values grow as a logarithm.
    # Narrower ranges inside a fixed one. Each gets as much of the scale as the whole range does.
    stretch: dict[NonNegativeInt, tuple[Range, ...]] | None = None
    clip_percentiles: Range | None = None
    histogram: HistogramPlan | None = None
    whiten: bool = True
    foreground: Foreground | None = None
    combine_foregrounds: Literal["and", "or", "separate"] = "and"


class PaddingPlan(Stored):
    voxels: Sides = (0, 0, 0)
    up_to_voxels: Sides = (0, 0, 0)
    mode: PaddingMode = "constant"


class Preprocessing(Stored):
    """What is done to every scan before the network sees it, in this order."""

    orientation: Annotated[str, Field(pattern="^(file|[LRAPSI]{3})$")]
    spacing_mm: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None
    padding: PaddingPlan | None = None
    normalisation: NormalisationPlan
    size_voxels: Voxels | None = None


class Level(Stored):
    """One resolution of a U-Net. The stride leads into it from the level above."""

    width: PositiveInt
    kernel: Voxels
    stride: Voxels
    blocks: NonNegativeInt = 0  # Residual ones, in place of the encoder's second convolution.


class NetworkPlan(Stored):
    name: str
    args: dict[str, JsonValue]
    levels: tuple[Level, ...]


class InferencePlan(Stored):
    overlap: Annotated[float, Field(ge=0, le=0.9)] | Literal["auto"] = "auto"
    mirror: bool = False  # Test-time augmentation.
    # With None, each piece and hole is judged by the evidence.
    largest_component: SomeClasses | None = None
    fill_holes: SomeClasses | None = None
    window_voxels: Sides | None = None

    def updated(self, changes: Mapping[str, object]) -> "InferencePlan":
        return InferencePlan.model_validate({**self.model_dump(), **changes})


class TrainingRanges(Stored):
    """The least and the most among the training scans, to two digits."""

    spacing_mm: tuple[Range, ...]  # For each axis of the preprocessing's orientation.
    extent_mm: tuple[Range, ...]
    lows: tuple[Range, ...]  # For each channel: percentile 0.5 of the scan as it was read.
    highs: tuple[Range, ...]  # Percentile 99.5.
    modalities: tuple[Modality, ...]  # For each channel.
    dicom_modalities: dict[str, tuple[str, ...]] = Field(default_factory=dict)  # By file.
    spacing_known: bool = True  # False if it was only assumed for them all.
    needs_orientation: bool = False  # They all had one, and a class keeps to the left or right.


class ModelPlan(Stored):
    """The part of a plan that inference needs."""

    channels: dict[str, PositiveInt]  # The files of a case, and how many channels each holds.
    # In the order of the network's outputs, background first.
    classes: dict[str, Annotated[tuple[int, ...], Field(min_length=1)]]
    # Where classes overlap: groups of those that exclude one another. Each has a softmax.
    layers: tuple[tuple[str, ...], ...] = ()
    styles: dict[str, ClassStyle] = Field(default_factory=dict)  # Of the classes that have one.
    preprocessing: Preprocessing = Field(
        validation_alias="preparation", serialization_alias="preparation"
    )
    network: NetworkPlan
    window_voxels: Voxels  # The patch size.
    mirror_axes: tuple[Axis, ...]
    inference: InferencePlan
    single_pieces: tuple[str, ...] = ()  # The classes that were one piece in every training case.
    solid: tuple[str, ...] = ()  # Those that had no cavity in any.
    sparse_labels: bool = False  # No training case had dense labels.
    by_slices: bool = False  # The network is 2D, and the training scans were volumes.
    # Of the training cases, the share that lacks a class. Any other class is always expected.
    absent_shares: dict[str, Annotated[float, Field(ge=0, le=1)]] = Field(default_factory=dict)
    training_ranges: TrainingRanges | None = Field(
        default=None, validation_alias="seen", serialization_alias="seen"
    )

    def with_styles(self, styles: Mapping[str, ClassStyle]) -> "ModelPlan":
        return self.model_copy(update={"styles": dict(styles)})

    def with_inference(self, changes: Mapping[str, object]) -> "ModelPlan":
        return self.model_copy(update={"inference": self.inference.updated(changes)})


class ElasticPlan(Stored):
    cells: PositiveInt
    sigma_voxels: PositiveFloat
    probability: float


class BiasFieldPlan(Stored):
    coefficients: Range
    order: NonNegativeInt


class AugmentationPlan(Stored):
    rotation: dict[Axis, Range]
    scaling: dict[Axis, Range]
    scale_axes_together: bool
    probability: float
    flip: tuple[Axis, ...]
    elastic: ElasticPlan | None = None
    bias_field: BiasFieldPlan | None = None
    intensity_scale: Range
    intensity_shift: Range
    strength: float = 0  # Of the changes in `transforms/intensity.py`, and of a gentle warp.
    distortion: float = 0  # Of the lens, and of the further warps, that stand in for more cases.
    synthesis: float = 0  # Of the changes in `transforms/synthesis.py`.
    degrades: bool = (
        True  # Whether the changes of intensity include blur, low resolution and noise.
    )
    fine_axes: tuple[Axis, ...] = ()  # Those that blur and warp work along.
    uneven_channels: tuple[int, ...] = ()  # Those whose contrast and gain vary: MR and colour.


class PatchPlan(Stored):
    voxels: Voxels
    batch_size: PositiveInt
    sampling: Sampling
    least_share: float = 0  # Cases are repeated until about this share of them holds each class.


class SelfTrainingPlan(Stored):
    rounds: tuple[float, ...]  # The shares of the budget at which the EMA labels scans.
    share: float  # Of the patches: those that come from these scans.
    scan_voxels: PositiveInt  # Of a usual scan, as the network sees it.
    margin_mm: float = 0  # So near their outlines, pseudo-labels between strokes are ignored.
    label_spacing_mm: tuple[float, ...] | None = None  # None for that of the network.


class OptimizerPlan(Stored):
    name: OptimizerName
    learning_rate: float
    schedule: Schedule


class RegularisationPlan(Stored):
    l1: float = 0
    l2: float = 0


class SchedulePlan(Stored):
    default_seconds: float  # The budget while the config gives none.
    validate_every: NonNegativeInt
    save_every: timedelta
    expected_steps: int
    expected_gib: float


class Decision(Stored):
    key: str
    value: JsonValue
    reason: str


class Plan(Stored):
    seed: int
    model: ModelPlan
    patches: PatchPlan = Field(validation_alias="windows", serialization_alias="windows")
    augmentation: AugmentationPlan
    self_training: SelfTrainingPlan | None = None
    optimizer: OptimizerPlan
    averaging: float = 0  # The horizon of the weights' EMA, as a share of the run so far.
    fix_statistics_at: float | None = None  # The share of the budget; those of batch norm.
    loss: str
    smoothing: tuple[float, ...] = ()  # Of the Dice loss: voxels for each foreground class.
    calibrates: bool = False  # The finished network is held to the drawn volume.
    potts: float = 0  # The weight of the loss on voxels between strokes.
    softmax: bool = True
    regions: dict[str, tuple[str, ...]] = Field(default_factory=dict)  # If the loss is over these.
    regularisation: RegularisationPlan = RegularisationPlan()
    frozen_layers: tuple[str, ...] = ()
    schedule: SchedulePlan = Field(validation_alias="pace", serialization_alias="pace")
    decisions: tuple[Decision, ...]
    warnings: tuple[str, ...] = ()

    def with_preprocessing(self, preprocessing: Preprocessing) -> "Plan":
        model = self.model.model_copy(update={"preprocessing": preprocessing})
        return self.model_copy(update={"model": model})


def channel_names(channels: Mapping[str, int]) -> list[str]:
    """One for each input of the network: `t2`, or `rgb.0` to `rgb.2` for a file with several."""
    return [
        name if count == 1 else f"{name}.{number}"
        for name, count in channels.items()
        for number in range(count)
    ]
