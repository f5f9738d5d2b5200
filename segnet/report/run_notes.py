"""What a report tells of a run, beside the scores. It is kept, for the reports of `evaluate`."""

import csv
import logging
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from segnet.files import write_text
from segnet.report.slices import Slice, grey_levels, slice_of
from segnet.transforms.windows import Windows

log = logging.getLogger(__name__)

NOTES_FILE = ".report.json"
_SAMPLES = 8


class Sample(BaseModel):
    pixels: tuple[int, int]
    size_mm: tuple[float, float]
    slice: Slice


class RunNotes(BaseModel):
    title: str = ""
    facts: dict[str, str] = {}
    attention: list[str] = []
    data: str
    plan: str
    versions: dict[str, str]
    samples: list[Sample]
    losses: list[tuple[float, float]] = []  # By step.
    dice: list[tuple[float, float]] = []

    def save(self, model_dir: Path) -> None:
        write_text(model_dir / NOTES_FILE, self.model_dump_json())

    @classmethod
    def load(cls, model_dir: Path) -> "RunNotes | None":
        path = model_dir / NOTES_FILE
        try:
            return cls.model_validate_json(path.read_bytes()) if path.exists() else None
        except ValueError:
            log.warning("%s is damaged, so the report says nothing of the training.", path)
            return None


def curve(metrics_file: Path, column: str) -> list[tuple[float, float]]:
    lines = metrics_file.read_text("utf-8").splitlines() if metrics_file.exists() else []
    points = [
        (float(row["step"]), float(row[column])) for row in csv.DictReader(lines) if row[column]
    ]
    return [point for point in points if math.isfinite(point[1])]


def window_samples(windows: Windows, ignored: int) -> list[Sample]:
    """Of the first steps' windows, the slice across the shortest side that has most drawn in it."""
    samples: list[Sample] = []
    for step in range(math.ceil(_SAMPLES / windows.plan.batch_size)):
        batch = windows.draw(step)
        images, targets = batch.image.float().cpu().numpy(), batch.target.cpu().numpy().copy()
        drawn = targets > 0
        if batch.weight is not None:
            targets[(batch.weight == 0).cpu().numpy()] = ignored
        cases = windows.cases_of(step)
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
