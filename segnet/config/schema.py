"""The one schema of settings. A key that is None is left to the planner."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from segnet.config import values as v
from segnet.config.colour_classes import with_colours_as_aliases
from segnet.config.styles import Codes, Colour
from segnet.stored.plan import Foreground, OptimizerName, PaddingMode, Sampling, Schedule
from segnet.text import nfc

Landmarks = Annotated[tuple[float, ...], Field(min_length=13, max_length=13)]
GroupBy = Literal["patient_id", "names", "voxels"]
Unlabelled = Literal["error", "skip", "use"]


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, protected_namespaces=()
    )


class Histogram(Section):
    landmarks: Literal["percentile", "quartile", "median"] = "percentile"
    cutoff: v.Range = (0.01, 0.99)
    reference: dict[str, Landmarks] = Field(default_factory=dict)

    @field_validator("cutoff")
    @classmethod
    def _outside_the_other_landmarks(
        cls, cutoff: tuple[float, float], info: ValidationInfo
    ) -> tuple[float, float]:
        low, high = (0.25, 0.75) if info.data.get("landmarks") == "quartile" else (0.1, 0.9)
        if not (0 <= cutoff[0] < low and high < cutoff[1] <= 1):
            raise ValueError(f"expected one fraction under {low} and one over {high}")
        return cutoff


class Normalisation(Section):
    # By the channel's number: the range that becomes 0 to 4. The other keys skip these channels.
    fixed: dict[v.Whole, v.Range] | None = None
    compress_above: bool | None = None
    stretch: dict[v.Whole, tuple[v.Range, ...]] | None = None
    clip_percentiles: v.Range | None = None
    histogram: Histogram | None = None
    whiten: bool = True
    foreground: Foreground | None = None
    combine_foregrounds: Literal["and", "or", "separate"] = "and"

    @field_validator("fixed")
    @classmethod
    def _wide(cls, spans: dict[int, tuple[float, float]] | None) -> object:
        if any(low == high for low, high in (spans or {}).values()):
            raise ValueError("expected two different values for each channel: {0: [-150, 250]}")
        return spans

    @field_validator("stretch")
    @classmethod
    def _inside_a_fixed_range(
        cls, parts: dict[int, tuple[tuple[float, float], ...]] | None, info: ValidationInfo
    ) -> object:
        for number, spans in (parts or {}).items() if "fixed" in info.data else ():
            least, most = (info.data["fixed"] or {}).get(number, (0, 0))
            if not all(least <= low < high <= most for low, high in spans):
                raise ValueError(
                    f"expected ranges that lie inside the fixed one of channel {number}, as in "
                    "{fixed: {0: [-1000, 2000]}, stretch: {0: [[-150, 250]]}}"
                )
        return parts

    @field_validator("clip_percentiles")
    @classmethod
    def _percentiles(cls, span: tuple[float, float] | None) -> tuple[float, float] | None:
        if span and not 0 <= span[0] < span[1] <= 100:
            raise ValueError("expected two different percentiles from 0 to 100")
        return span


class Padding(Section):
    voxels: v.Sides = (0, 0, 0)
    up_to_voxels: v.Sides = (0, 0, 0)
    mode: PaddingMode = "constant"


class Scans(Section):
    images: v.Channels
    labels: v.Pattern | None = None


class Data(Section):
    images: v.Channels | None = None
    labels: v.Pattern | None = None
    cases: v.Location | None = None
    reviewed: v.Location | None = None  # Loading a file puts the default here, if it exists.
    weight_maps: v.ImagePattern | None = None
    sampling_maps: v.ImagePattern | None = None
    series: v.Series | None = None
    patient: v.Expression | None = None
    group_by: tuple[GroupBy, ...] = get_args(GroupBy)
    modality: v.Modalities | None = None
    classes: dict[str, v.LabelValues] | None = None
    num_classes: Annotated[int, Field(ge=2)] | None = None
    aliases: dict[str, v.Names] = Field(default_factory=dict)
    colours: dict[str, Colour] = Field(default_factory=dict)
    codes: dict[str, Codes] = Field(default_factory=dict)
    priority: v.Names = ()
    regions: dict[str, Annotated[v.Names, Field(min_length=1)]] = Field(default_factory=dict)
    ignore_label: int | None = None
    exclude: v.CaseNames = ()
    allow_unusual: bool | tuple[str, ...] = False
    missing_structures: str | dict[str, str] | None = None
    not_drawn: dict[v.CaseName, v.Names] = Field(default_factory=dict)
    unlabelled: Unlabelled = "error"
    validation: v.Validation = 0.2
    test: Scans | None = None
    trust_headers: bool = True
    exif: Literal["shown", "stored"] | None = None
    orientation: v.Orientation = "LPS"
    spacing_mm: v.Spacing | None = None
    padding: Padding | None = None
    normalisation: Normalisation | None = None

    @model_validator(mode="before")
    @classmethod
    def _colours_as_values(cls, given: object) -> object:
        return with_colours_as_aliases(given)

    @field_validator("group_by", mode="before")
    @classmethod
    def _one_or_several(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    @field_validator("allow_unusual", mode="before")
    @classmethod
    def _all_or_some(cls, value: object) -> object:
        if str(value).lower() in ("true", "false"):
            return str(value).lower() == "true"
        names = value if isinstance(value, list | tuple) else [value]
        if not all(isinstance(name, str) for name in names):
            raise ValueError("expected a list of cases, or true for all")
        return tuple(nfc(str(name)) for name in names)

    @field_validator("missing_structures", mode="before")
    @classmethod
    def _absent_or_not_drawn(cls, value: object) -> object:
        meanings = list(value.values()) if isinstance(value, dict) else [value]
        if value is not None and any(own not in ("absent", "not_drawn") for own in meanings):
            raise ValueError(
                "expected absent or not_drawn, for all classes or by class: "
                "{tumour: absent, kidney: not_drawn}"
            )
        return value

    @field_validator("not_drawn", mode="before")
    @classmethod
    def _by_case(cls, value: object) -> object:
        if not isinstance(value, dict):
            raise ValueError("expected cases with their classes: {Case07: [kidney]}")
        return value

    @field_validator("classes")
    @classmethod
    def _one_class_per_value(
        cls, classes: dict[str, tuple[int, ...]] | None
    ) -> dict[str, tuple[int, ...]] | None:
        uses = Counter(value for values in (classes or {}).values() for value in values)
        if repeated := [value for value, count in uses.items() if count > 1]:
            owners = [name for name, values in (classes or {}).items() if repeated[0] in values]
            raise ValueError(
                f"value {repeated[0]} is listed twice, in {' and '.join(owners)}. A voxel has one "
                "class; unions of classes go in data.regions"
            )
        if classes is not None and (
            all(0 in values for values in classes.values())
            or [name.strip().casefold() for name in classes] == ["background"]
        ):
            raise ValueError("expected at least one class besides the background, which is 0")
        return classes

    @field_validator("aliases")
    @classmethod
    def _one_class_per_alias(
        cls, aliases: dict[str, tuple[str, ...]]
    ) -> dict[str, tuple[str, ...]]:
        uses = Counter(alias for own in aliases.values() for alias in {a.casefold() for a in own})
        if repeated := [alias for alias, count in uses.items() if count > 1]:
            raise ValueError(f"'{repeated[0]}' is listed under two classes")
        return aliases

    @field_validator("cases")
    @classmethod
    def _list_or_patterns(cls, cases: Path | None, info: ValidationInfo) -> Path | None:
        if cases and (info.data.get("images") or info.data.get("labels")):
            raise ValueError("give either this list, or data.images and data.labels")
        return cases

    @field_validator("ignore_label")
    @classmethod
    def _no_class_is_ignored(cls, ignored: int | None, info: ValidationInfo) -> int | None:
        classes = info.data.get("classes") or {}
        if owners := [name for name, values in classes.items() if ignored in values]:
            raise ValueError(f"it is a value of the class {owners[0]}")
        if ignored == 0 and classes and "background" not in map(str.lower, classes):
            raise ValueError("0 is the background, unless data.classes has one of that name")
        return ignored


class Elastic(Section):
    cells: Annotated[int, Field(ge=1, le=100)] = 4
    sigma_voxels: v.Positive = 15
    probability: v.Fraction = 0.5


class BiasField(Section):
    coefficients: v.Range = (-0.5, 0.5)
    order: Annotated[int, Field(ge=0, le=10)] = 3


class Augmentation(Section):
    strength: v.Fraction | None = None
    rotation: v.AnglesPerAxis | None = None
    scaling: v.FactorsPerAxis | None = None
    scale_axes_together: bool | None = None
    probability: v.Fraction | None = None
    flip: v.Axes | None = None
    elastic: Elastic | None = None
    bias_field: BiasField | None = None
    intensity_scale: v.Factors | None = None
    intensity_shift: v.Range | None = None


class Network(Section):
    name: v.NetworkName = "auto"
    args: v.Arguments = Field(default_factory=dict)
    folder: v.Location | None = None


class Optimizer(Section):
    name: OptimizerName | None = None
    learning_rate: v.Positive | None = None

    @model_validator(mode="after")
    def _rate_needs_a_name(self) -> Self:
        if self.learning_rate and not self.name:
            raise ValueError("a learning_rate needs a name, since a rate suits only one optimizer")
        return self


class Regularisation(Section):
    l1: Annotated[float, Field(ge=0)] = 0
    l2: Annotated[float, Field(ge=0)] = 0


class Training(Section):
    time: v.Duration | None = None
    steps: v.Count | None = None
    window_voxels: v.Sides | None = None
    batch_size: v.Count | None = None
    sampling: Sampling = "foreground"
    optimizer: Optimizer = Optimizer()
    schedule: Schedule = "trapezoid"
    averaging: v.Fraction | None = None
    loss: v.LossName = "dice_ce"
    targets: Literal["classes", "regions"] = "classes"
    softmax: bool = True
    mixed_precision: bool = True
    regularisation: Regularisation = Regularisation()
    validate_every: v.Whole | None = None
    validation_batches: v.Count = 8
    init_from: v.Location | None = None
    freeze: v.Names = ()
    from_checkpoint: v.Count | None = None
    save_every: v.Interval | None = None
    keep_checkpoints: Annotated[int, Field(ge=2)] = 3
    tensorboard: bool = False

    @property
    def most_checkpoints(self) -> int:
        """A run of few steps never fills a large keep_checkpoints."""
        if self.steps and isinstance(self.save_every, int):
            return min(
                self.keep_checkpoints, 1 + (self.save_every and self.steps // self.save_every)
            )
        return self.keep_checkpoints

    def budget_seconds(self, default: float) -> float | None:
        """None if only steps count. The `default` holds where no budget is given."""
        if self.time:
            return self.time.total_seconds()
        return None if self.steps else default

    @field_validator("freeze")
    @classmethod
    def _trained_layers(cls, names: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        if names and not info.data.get("init_from", True):
            raise ValueError("it needs training.init_from, or the layers would stay random")
        return names


class Inference(Section):
    overlap: v.Overlap = "auto"
    mirror: bool = False
    largest_component: v.SomeClasses | None = None
    fill_holes: v.SomeClasses | None = None
    window_voxels: v.Sides | None = None
    # These belong to a call, so no model keeps them.
    allow_unlike: bool = Field(default=False, exclude=True)
    probabilities: bool = Field(default=False, exclude=True)
    checkpoint: v.CheckpointName | None = Field(default=None, exclude=True)

    @property
    def changes(self) -> dict[str, object]:
        """The keys that were given, of those that a model keeps."""
        return self.model_dump(exclude_unset=True)


class Evaluation(Section):
    tolerance_mm: Annotated[float, Field(ge=0)] = 2.0
    lesions: bool = False
    promise12: bool = False
    # By column and value: what the names of such cases hold.
    columns: dict[str, dict[str, v.Expression]] = Field(default_factory=dict)


class Card(Section):
    purpose: str | None = None
    authors: v.Names = ()
    licence: str | None = None


class Search(Section):
    """How the files of one input section are found."""

    path_to_search: v.Locations = ()
    csv_file: v.Location | None = None
    filename_contains: v.Names = ()
    filename_not_contains: v.Names = ()
    filename_removefromid: v.Expression = ""


OneSection = Annotated[dict[str, Search], Field(max_length=1)]


class NiftyNet(Section):
    """What concerns only NiftyNet's files. No package but `segnet.niftynet` looks inside."""

    images: dict[str, Search] = Field(default_factory=dict)
    labels: OneSection = Field(default_factory=dict)
    weights: OneSection = Field(default_factory=dict)
    samplers: OneSection = Field(default_factory=dict)
    inferred: OneSection = Field(default_factory=dict)
    label_normalisation: bool = False
    histogram_ref_file: str = "histogram_ref_file.txt"
    dataset_split_file: str = "dataset_split.csv"
    inference_share: Annotated[float, Field(ge=0, lt=1)] = 0
    cuda_devices: str = ""
    num_gpus: v.Count = 1
    trains: bool = True
    must_resume: bool = False
    dataset_to_infer: Literal["training", "validation", "inference", "all"] | None = None
    save_seg_dir: str = "output"
    output_postfix: Annotated[str, Field(pattern=r"^[^/\\]*$")] = "_niftynet_out"
    evaluations: v.Names = ("average_distance", "dice", "jaccard")
    scores_background: bool = False
    save_csv_dir: str = "evaluation"


class Settings(Section):
    """All keys. A call with --model, or on any tool's masks, needs no model_dir."""

    model_dir: v.Location | None = None
    cache_dir: v.Location | None = None
    cache_limit_gb: Annotated[float, Field(ge=0)] = 20
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    device: v.DeviceName = "auto"
    threads: v.Count | None = None
    data: Data = Data()
    augmentation: Augmentation = Augmentation()
    network: Network = Network()
    training: Training = Training()
    inference: Inference = Inference()
    evaluation: Evaluation = Evaluation()
    card: Card = Card()
    niftynet: NiftyNet | None = None


class Config(Settings):
    model_dir: v.Location
