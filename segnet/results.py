"""What the public functions return, beyond plain values. docs/python.md describes each."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from segnet.errors import UserError

if TYPE_CHECKING:
    import SimpleITK as sitk


class Masks(dict[str, Path]):
    """The paths of the masks that `infer` made or kept, by case."""

    def __init__(
        self,
        paths: Mapping[str, Path] = {},
        failed: Mapping[str, UserError] = {},
        confidence: Mapping[str, Mapping[str, float]] = {},
    ) -> None:
        super().__init__(paths)
        self.failed = dict(failed)  # By case.
        self.confidence = dict(confidence)  # By case and class.


@dataclass(frozen=True)
class Segmentation:
    """Of one scan. The images lie on its own grid."""

    mask: "sitk.Image"
    confidence: dict[str, float]  # The model's estimate of each class's Dice.
    notes: tuple[str, ...]  # What is doubtful.
    probabilities: "dict[str, sitk.Image] | None"  # By class, before post-processing.
