"""What a folder of masks remembers: from what segnet made each, and which scans failed.

Unknown keys are passed over, so that a folder stays usable whichever version wrote to it last.
Scans are known by checksums alone, since masks are handed on and a path can name a patient.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from segnet.runtime.files import digest

JOURNAL_FILE = ".segnet-masks.jsonl"
MANIFEST_FILE = ".segnet-masks.json"  # Of segnet 0.1. It is read, and never written.
EMPTY_MASK = "has an empty mask: the model found nothing."


def holds_masks(folder: Path) -> bool:
    return (folder / JOURNAL_FILE).exists() or (folder / MANIFEST_FILE).exists()


class ScanIdentity(BaseModel):
    place: str  # Its paths, with the series that was asked of a DICOM folder.
    content: str  # Its files' bytes, with that series.
    files: str = ""  # Their bytes alone.
    voxels: str = ""  # Once it has been read.
    aliases: list[str] = []  # Other places and contents that mean the same scan.

    def is_version_of(self, earlier: "ScanIdentity") -> bool:
        """A scan may be changed, or moved. If it is both, it is another scan."""
        known = {earlier.place, earlier.content, earlier.voxels, *earlier.aliases} - {""}
        return not known.isdisjoint([self.place, self.content, self.voxels, *self.aliases])


class MaskRecord(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    case: str
    scan: ScanIdentity = Field(validation_alias="source", serialization_alias="source")
    # A checksum of the models and their settings.
    settings: str = Field(validation_alias="recipe", serialization_alias="recipe")
    weights: list[str] = []  # The checksum of each model's. segnet 0.1 left it out.
    inference: dict[str, Any] | None = None  # The `InferencePlan` that it was made with.
    trained_on: bool  # Whether the scan's voxels were in training, with labels.
    seen_unlabelled: bool = False  # Whether they were, without.
    # What is doubtful. Each goes on from the scan's name, and is said again when the mask is kept.
    warnings: list[str] = Field(validation_alias="doubts", serialization_alias="doubts")
    postprocessed: list[str] = []
    voxel_ml: float | None = None  # None where a voxel's size was only assumed.
    voxels: dict[str, int] = {}  # By class.
    confidence: dict[str, float] = {}  # The model's estimate of each class's Dice.
    files: dict[str, str] = {}  # The checksums of all that was written with it, by name.

    @property
    def mean_confidence(self) -> float | None:
        """For the whole mask. As in a mean Dice, a class that is rightly absent does not count."""
        found = [own for name, own in self.confidence.items() if self.voxels.get(name)]
        if not found:
            return min(self.confidence.values(), default=None)
        missed = sum(1 - own for name, own in self.confidence.items() if not self.voxels.get(name))
        return sum(found) / (len(found) + missed)

    @property
    def notes(self) -> list[str]:
        is_empty = bool(self.voxels) and not any(self.voxels.values())
        return [*self.warnings, EMPTY_MASK] if is_empty else self.warnings


class Failure(BaseModel):
    case: str
    scan: ScanIdentity | None  # None if its files cannot be found.
    why: str

    @property
    def note(self) -> str:
        return f"failed, and has no new mask: {self.why}"


class Manifest(BaseModel):
    masks: dict[str, MaskRecord] = {}
    table: str = ""  # The checksum of volumes.csv.


def manifest_recipes(
    cards: Sequence[Mapping[str, Any]],
    changes: Mapping[str, object],
    data: Mapping[str, object],
    label_checksums: Sequence[Sequence[str]],
) -> set[str]:
    """The `settings` that a manifest has for masks of these models, since it names no weights.

    `cards` are the models' JSON as it stands in their files. The checksum also covered the
    `changes` to the inference section, the label files, and keys of the `data` section.
    """
    keys = ("num_classes", "aliases", "priority", "regions", "ignore_label", "trust_headers")
    scoring = [label_checksums, {key: data[key] for key in keys}]
    recipes = set()
    for mirror in ({}, {"mirror": True}):  # A call often adds it.
        members = [
            [
                card["weights_checksum"],
                1 / len(cards),
                card["model"],
                {**card["model"]["inference"], **changes, **mirror},
            ]
            for card in cards
        ]
        for kind in ("labels", "NiftyNet's labels", "NiftyNet's probabilities"):
            recipes |= {digest(["0.1.0", members, kind, labels]) for labels in (scoring, [])}
    return recipes
