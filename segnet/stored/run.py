"""What a run stores beside its plan: in split.json, in checkpoints, and in model.json."""

from typing import Literal

from pydantic import BaseModel, JsonValue

from segnet.stored.format import FORMAT, Stored
from segnet.stored.plan import ModelPlan, Plan

Precision = Literal["float32", "bfloat16", "float16"]


class Split(Stored):
    training: tuple[str, ...]
    validation: tuple[str, ...]
    seed: int | None = None  # These two say how it was drawn, if it was.
    fraction: float | None = None


class RunSpec(Stored):
    """What was frozen when the run started."""

    plan: Plan
    split: Split
    settings: dict[str, JsonValue]  # By dotted key, as given or as planned.
    checksums: dict[str, str]  # Of each case's scan and label map.
    inherited: tuple[str, ...] = ()  # Of the scans that trained the model which it started from.

    @property
    def training_checksums(self) -> tuple[str, ...]:
        own = (self.checksums[name].split()[0] for name in self.split.training)
        return tuple(sorted({*own, *self.inherited}))


class Counters(BaseModel):
    step: int = 0  # Steps done.
    skipped: int = 0  # Those of them that changed nothing, since they were not finite.
    skipped_in_a_row: int = 0
    seconds: float = 0.0  # Of all commands of this run, preprocessing included.
    training_seconds: float = 0.0
    recent_losses: list[float] = []  # For the mean that is shown.
    ranks: int = 1  # That took the latest step.
    finished_budget: tuple[int | None, float | None] | None = None  # Steps and seconds.


class ModelCard(Stored):
    """It holds no case name and no path, so that a model can be handed on."""

    format: int = FORMAT
    model: ModelPlan
    training_checksums: tuple[str, ...]  # With those of the model that it started from.
    training_scans: int | None = None  # Its own. Format 1 does not always tell.
    precision: Precision | None = None  # That it trained in, if known.
    steps: int
    world_size: int = 1
    weights_checksum: str = ""
    record: dict[str, JsonValue]  # Only ever shown.
