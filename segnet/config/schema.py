"""The one schema of settings. A key that is None is left to the planner."""

from collections import Counter
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from segnet.config import values as v

Loss = Literal["dice", "dice_ce", "niftynet_dice"]
Sampling = Literal["foreground", "uniform", "balanced", "resize"]
Schedule = Literal["trapezoid", "constant"]
OptimizerName = Literal["muon", "adamw", "adam", "sgd"]
Foreground = Literal["otsu_plus", "otsu_minus", "threshold_plus", "threshold_minus", "mean_plus"]
Landmarks = Annotated[tuple[float, ...], Field(min_length=13, max_length=13)]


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
    def _outside_the_other_landmarks(cls, cutoff: tuple[float, float]) -> tuple[float, float]:
        if not (0 <= cutoff[0] < 0.1 and 0.9 < cutoff[1] <= 1):
            raise ValueError("expected one fraction under 0.1 and one over 0.9")
        return cutoff


class Normalisation(Section):
    clip_percentiles: v.Range | None = None
    histogram: Histogram | None = None
    whiten: bool = True
    foreground: Foreground | None = None
    combine_foregrounds: Literal["and", "or"] = "and"

    @field_validator("clip_percentiles")
    @classmethod
    def _percentiles(cls, span: tuple[float, float] | None) -> tuple[float, float] | None:
        if span and not 0 <= span[0] < span[1] <= 100:
            raise ValueError("expected two different percentiles from 0 to 100")
        return span


class Scans(Section):
    images: v.Channels
    labels: v.Pattern | None = None


class Data(Section):
    images: v.Channels | None = None
    labels: v.Pattern | None = None
    cases: v.Location | None = None
    series: v.Series | None = None
    patient: v.Expression | None = None
    classes: dict[str, v.LabelValues] | None = None
    num_classes: Annotated[int, Field(ge=2)] | None = None
    aliases: dict[str, v.Names] = Field(default_factory=dict)
    priority: v.Names = ()
    regions: dict[str, Annotated[v.Names, Field(min_length=1)]] = Field(default_factory=dict)
    ignore_label: int | None = None
    exclude: v.CaseNames = ()
    unlabelled: Literal["error", "skip"] = "error"
    validation: v.Validation = 0.2
    test: Scans | None = None
    trust_headers: bool = True
    orientation: v.Orientation = "LPS"
    spacing_mm: v.Spacing | None = None
    normalisation: Normalisation | None = None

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
        if classes is not None and all(0 in values for values in classes.values()):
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


class Augmentation(Section):
    rotation: v.AnglesPerAxis | None = None
    scaling: v.FactorsPerAxis | None = None
    scale_axes_together: bool = False
    probability: v.Fraction = 0.9
    flip: v.Axes | None = None
    intensity_scale: v.Factors = (0.6, 1.6)
    intensity_shift: v.Range = (-0.5, 0.5)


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


class Training(Section):
    time: v.Duration | None = None
    steps: v.Count | None = None
    window_voxels: v.Voxels | None = None
    batch_size: v.Count = 2
    sampling: Sampling = "foreground"
    optimizer: Optimizer = Optimizer()
    schedule: Schedule = "trapezoid"
    loss: Loss = "dice_ce"
    save_every: v.Interval = timedelta(minutes=1)
    keep_checkpoints: Annotated[int, Field(ge=2)] = 3
    tensorboard: bool = False


class Inference(Section):
    overlap: Annotated[float, Field(ge=0, le=0.9)] = 0.5
    mirror: bool = False
    largest_component: bool | None = None

    def updated(self, given: "Inference") -> "Inference":
        return self.model_copy(update=given.model_dump(exclude_unset=True))


class Evaluation(Section):
    tolerance_mm: Annotated[float, Field(ge=0)] = 2.0
    lesions: bool = False
    promise12: bool = False


class Search(Section):
    """One input section of an INI file."""

    path_to_search: v.Names
    filename_contains: v.Names = ()
    filename_not_contains: v.Names = ()
    filename_removefromid: str = ""


class NiftyNet(Section):
    """What concerns only NiftyNet's files. No package but `segnet.niftynet` looks inside."""

    images: Annotated[dict[str, Search], Field(min_length=1)]
    labels: Annotated[dict[str, Search], Field(max_length=1)] = Field(default_factory=dict)
    histogram_ref_file: str = "histogram_ref_file.txt"
    dataset_split_file: str = "dataset_split.csv"
    save_seg_dir: str = "output"
    output_postfix: str = "_niftynet_out"
    must_resume: bool = False
    num_gpus: v.Count = 1


class Config(Section):
    model_dir: v.Location
    cache_dir: v.Location | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    device: v.DeviceName = "auto"
    threads: v.Count | None = None
    data: Data = Data()
    augmentation: Augmentation = Augmentation()
    network: Network = Network()
    training: Training = Training()
    inference: Inference = Inference()
    evaluation: Evaluation = Evaluation()
    niftynet: NiftyNet | None = None
