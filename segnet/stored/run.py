"""What a run stores beside its plan: in split.json, in checkpoints, and in model.json."""

from typing import Literal

from pydantic import BaseModel, JsonValue

from segnet.stored.card import About, Parent
from segnet.stored.format import FORMAT, Stored
from segnet.stored.plan import ModelPlan, Plan

Precision = Literal["float32", "bfloat16", "float16"]


class Split(Stored):
    training: tuple[str, ...]
    validation: tuple[str, ...]
    unlabelled: tuple[str, ...] = ()  # Learnt from without labels.
    # Held-out cases whose patients trained the model that the run started from.
    taught_before: tuple[str, ...] = ()
    seed: int | None = None  # These two say how it was drawn, if it was.
    fraction: float | None = None

    @property
    def learnt_from(self) -> tuple[str, ...]:
        return (*self.training, *self.unlabelled)


class RunSpec(Stored):
    """What was frozen when the run started."""

    plan: Plan
    split: Split
    settings: dict[str, JsonValue]  # By dotted key, as given or as planned.
    checksums: dict[str, str]  # Of each case's scan and label map.
    inherited: tuple[str, ...] = ()  # Of the scans that trained the model which it started from.
    inherited_unlabelled: tuple[str, ...] = ()  # Those of them that had no labels.
    training_patients: int | None = None
    parent: Parent | None = None

    @property
    def training_checksums(self) -> tuple[str, ...]:
        return tuple(sorted(self._of_scans(self.split.learnt_from).union(self.inherited)))

    @property
    def unlabelled_checksums(self) -> tuple[str, ...]:
        inherited = set(self.inherited).difference(self.inherited_unlabelled)
        labelled = self._of_scans(self.split.training) | inherited
        return tuple(own for own in self.training_checksums if own not in labelled)

    def _of_scans(self, names: tuple[str, ...]) -> set[str]:
        return {self.checksums[name].split()[0] for name in names}


class Counters(BaseModel):
    step: int = 0  # Steps done.
    skipped: int = 0  # Those of them that changed nothing, since they were not finite.
    skipped_in_a_row: int = 0
    statistics_fixed_at: int | None = None  # The step since which batch norm's have stood.
    rounds: int = 0  # Of self-training, that have begun.
    round_step: int = 0  # At which the latest began.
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
    unlabelled_checksums: tuple[str, ...] = ()  # Those of them whose labels it was never taught.
    training_scans: int | None = None  # Its own, with labels. Format 1 does not always tell.
    training_patients: int | None = None  # Of those scans.
    about: About = About()
    parent: Parent | None = None
    precision: Precision | None = None  # That it trained in, if known.
    steps: int
    world_size: int = 1
    weights_checksum: str = ""
    record: dict[str, JsonValue]  # Only ever shown.

    @property
    def labelled_checksums(self) -> frozenset[str]:
        return frozenset(self.training_checksums).difference(self.unlabelled_checksums)
