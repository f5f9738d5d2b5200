"""What a report tells of a run, beside the scores. It is kept, for the reports of `evaluate`."""

import logging
import math
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from segnet.data.dataset import Dataset
from segnet.data.overview import overview
from segnet.planning.describe import plan_as_yaml
from segnet.report.slices import Slice, grey_levels, slice_of
from segnet.runtime.files import write_text
from segnet.stored.plan import Plan
from segnet.stored.run import Counters, Split
from segnet.text import format_duration, plural
from segnet.training.logs import read_curve
from segnet.transforms.loader import PatchLoader
from segnet.version import __version__

log = logging.getLogger(__name__)

_SAMPLES = 8
_PACKAGES = ("torch", "numpy", "SimpleITK", "monai")


class Sample(BaseModel):
    pixels: tuple[int, int]
    size_mm: tuple[float, float]
    slice: Slice


class RunSummary(BaseModel):
    title: str = ""
    facts: dict[str, str] = {}
    attention: list[str] = []
    data: str
    plan: str
    versions: dict[str, str]
    samples: list[Sample]
    losses: list[tuple[float, float]] = []  # By step.
    dice: list[tuple[float, float]] = []

    def save(self, path: Path) -> None:
        write_text(path, self.model_dump_json())

    @classmethod
    def load(cls, path: Path) -> "RunSummary | None":
        try:
            return cls.model_validate_json(path.read_bytes()) if path.exists() else None
        except ValueError:
            log.warning("%s is damaged, so the report says nothing of the training.", path)
            return None


def versions() -> dict[str, str]:
    return {"segnet": __version__} | {name: version(name) for name in _PACKAGES}


def summary_before_training(
    dataset: Dataset, split: Split, plan: Plan, loader: PatchLoader
) -> RunSummary:
    seen = overview(dataset)
    return RunSummary(
        facts={
            "Training cases": f"{len(split.training):,}",
            "Validation cases": f"{len(split.validation):,}",
        },
        attention=[f"in the data, an unusual {finding}" for finding in seen.outliers],
        data=f"Classes: {dataset.scheme}\n{seen}",
        plan=plan_as_yaml(plan),
        versions=versions(),
        samples=patch_samples(loader, len(dataset.scheme)),
    )


def with_training(
    before: RunSummary, metrics_file: Path, counters: Counters, device: str
) -> RunSummary:
    losses, dice = (read_curve(metrics_file, name) for name in ("loss", "validation_dice"))
    facts = {"Validation Dice, on patches": f"{dice[-1][1]:.3f}"} if dice else {}
    facts |= {"Steps": f"{counters.step:,}", "Time": format_duration(counters.seconds)}
    attention = list(_attention(counters, dice)) + before.attention
    changes = {"facts": facts | before.facts | {"Device": device}, "attention": attention}
    return before.model_copy(update=changes | {"losses": losses, "dice": dice})


def _attention(counters: Counters, dice: Sequence[tuple[float, float]]) -> Iterator[str]:
    if counters.skipped:
        yield f"{plural(counters.skipped, 'step')} skipped, as loss or gradients were not finite"
    if dice and dice[-1][1] < (best := max(value for _, value in dice)) - 0.1:
        yield f"the validation Dice ended at {dice[-1][1]:.2f}, and had reached {best:.2f}"
    elif dice and not dice[-1][1]:
        yield "the network finds nothing in the validation patches"


def patch_samples(loader: PatchLoader, ignored: int) -> list[Sample]:
    """Of the first steps' patches, the slice across the shortest side that has most drawn in it."""
    samples: list[Sample] = []
    for step in range(math.ceil(_SAMPLES / loader.plan.batch_size)):
        batch = loader.draw(step)
        images, targets = batch.image.float().cpu().numpy(), batch.target.cpu().numpy().copy()
        drawn = targets > 0
        if batch.weight is not None:
            targets[(batch.weight == 0).cpu().numpy()] = ignored
        cases = loader.cases_of(step)
        for case, image, target, own in zip(cases, images, targets, drawn, strict=True):
            spacing: Sequence[float] = case.image.geometry.spacing_mm[::-1]
            axis = (
                0
                if 2 * min(target.shape) > target.shape[0]
                else int(min(range(3), key=target.shape.__getitem__))
            )
            rows, columns = (other for other in range(3) if other != axis)
            place = (
                int(own.sum(axis=(rows, columns)).argmax())
                if own.any()
                else target.shape[axis] // 2
            )
            colour = len(image) == 3 and case.image.geometry.planar
            levels = np.asarray(grey_levels(image, colour).take(place, axis))
            samples.append(
                Sample(
                    pixels=(target.shape[columns], target.shape[rows]),
                    size_mm=(
                        target.shape[columns] * spacing[columns],
                        target.shape[rows] * spacing[rows],
                    ),
                    slice=slice_of(case.name, levels, {"drawn": target.take(place, axis)}, ignored),
                )
            )
    return samples[:_SAMPLES]
