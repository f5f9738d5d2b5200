"""What a model says of itself to whoever gets it. None of it names a case or a path."""

from pydantic import JsonValue

from segnet.stored.format import Stored


class About(Stored):
    purpose: str | None = None
    authors: tuple[str, ...] = ()
    licence: str | None = None


class Parent(Stored):
    """The model that a run started from."""

    weights_checksum: str
    steps: int
    about: About = About()


class ClassDice(Stored):
    mean: float
    sd: float | None  # None for one case.
    cases: int


class HeldOutScores(Stored):
    weights: tuple[str, ...]  # The checksums of all networks that made the masks, sorted.
    inference: dict[str, JsonValue]  # The settings that they had.
    cases: int
    patients: int
    dice: dict[str, ClassDice]  # By class or region.
    sparse: int = 0  # Cases that have scribbles or single slices.
    assisted: int = 0  # Cases whose labels began as a model's prediction.
