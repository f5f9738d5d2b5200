"""A case with its model and its mask's place, and what came of a call's cases."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from segnet.data.case import Case
from segnet.errors import UserError, is_out_of_memory
from segnet.inference.identity import identity_of
from segnet.inference.predictor import Ensemble, Prediction
from segnet.io.class_files import CLASS, is_per_class
from segnet.io.formats import default_mask_extension, extension_for, mask_format
from segnet.io.reading import read_tags
from segnet.labels.scheme import count_values
from segnet.runtime.parallel import ErrorCollector
from segnet.stored.masks import Failure, MaskRecord

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CaseJob:
    case: Case
    ensemble: Ensemble
    folder: Path
    stem: str
    asked: str | None  # The kind of mask. None for the scan's own format.

    @property
    def name(self) -> str:
        return self.case.name

    @property
    def channel(self) -> str:
        """The mask gets the grid of the model's first. With one image, its name cannot matter."""
        first = next(iter(self.ensemble.plan.channels))
        return first if first in self.case.images else next(iter(self.case.images), first)

    @property
    def scan(self) -> Path:
        return self.case.images.get(self.channel, Path())

    @property
    def series(self) -> str | None:
        return self.case.series.get(self.channel)

    @property
    def kind(self) -> str:
        return self.asked or default_mask_extension(self.scan)

    @property
    def mask(self) -> Path:
        """Classes that overlap get a file each, unless the format has named segments."""
        suffix = extension_for(self.kind)
        stem = self.stem[: -len(suffix)] if self.stem.lower().endswith(suffix) else self.stem
        if self.ensemble.scheme.layers and not mask_format(self.kind).segments:
            return self.folder / stem / (CLASS + suffix)
        return self.folder / (stem + suffix)

    def failure(self, errors: Sequence[UserError]) -> Failure:
        """It names no folder, since masks are handed on and a path can name a patient."""
        exists = all(path.exists() for path in self.case.images.values())
        scan = identity_of(self.case, self.folder) if exists else None
        why = "; ".join(error.what for error in errors)
        folders = {self.folder, *(path.parent for path in self.case.files)}
        spellings = {
            str(own) for folder in folders for own in (folder.absolute(), folder.resolve())
        }
        for folder in sorted(spellings, key=len, reverse=True):
            why = why.replace(folder + os.sep, "")
        return Failure(case=self.name, scan=scan, why=why)


@dataclass
class Outcome:
    """Records and errors are by case name."""

    jobs: Sequence[CaseJob]
    records: dict[str, MaskRecord] = field(default_factory=dict)
    errors: dict[str, list[UserError]] = field(default_factory=dict)
    kept: int = 0  # Of the records, those of masks that were done before.

    @property
    def done(self) -> list[tuple[CaseJob, MaskRecord]]:
        return [(job, self.records[job.name]) for job in self.jobs if job.name in self.records]

    @property
    def masks(self) -> dict[str, Path]:
        """A mask of a file for each class is given as its folder."""
        masks = {job.name: job.mask for job, _ in self.done}
        return {name: own.parent if is_per_class(own) else own for name, own in masks.items()}

    @property
    def weights(self) -> set[str]:
        ensembles = {job.ensemble for job in self.jobs}
        return {own for ensemble in ensembles for own in ensemble.weights_checksums}

    @contextmanager
    def recording_failure(self, job: CaseJob) -> Iterator[None]:
        """A fault of the scan ends only the work on it."""
        problems = ErrorCollector(1)
        with problems.catching(job.name):
            try:
                yield
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                raise UserError(
                    "there is not enough memory for it",
                    remedy="crop it, or use a smaller inference.window_voxels, fewer models, "
                    "or a device with more memory.",
                ) from error
        for _, problem in problems.found:
            log.info("  %s has no new mask: %s", job.name, problem.what)
            self.errors.setdefault(job.name, []).append(problem)

    def failures(self) -> dict[Path, Failure]:
        failed = (job for job in self.jobs if job.name in self.errors)
        return {job.mask: job.failure(self.errors[job.name]) for job in failed}

    def refuse(self) -> None:
        """Raise one error that lists the scans that failed, if any did."""
        problems = ErrorCollector(len(self.jobs))
        problems.found += [(name, error) for name, own in self.errors.items() for error in own]
        problems.refuse()


def modalities_of(
    images: Mapping[str, object], series: Mapping[str, str], ensemble: Ensemble
) -> list[str | None]:
    """What DICOM files say of each channel, in the model's order."""
    names = list(images) if len(images) == 1 else list(ensemble.plan.channels)
    return [
        read_tags(path, series.get(name)).modality
        if isinstance(path := images[name], Path)
        else None
        for name in names
    ]


def completed(record: MaskRecord, prediction: Prediction) -> MaskRecord:
    """With what only the mask tells. A 2D scan has no thickness, and so no millilitres."""
    grid = prediction.mask.geometry
    is_known = grid.spacing_known and not grid.planar
    changes = {
        "voxels": voxels_by_class(prediction),
        "confidence": dict(prediction.confidence),
        "voxel_ml": abs(float(np.linalg.det(grid.affine))) / 1000 if is_known else None,
        "warnings": [*record.warnings, *prediction.warnings],
        "postprocessed": list(prediction.postprocessed),
    }
    return record.model_copy(update=changes)


def voxels_by_class(prediction: Prediction) -> dict[str, int]:
    scheme, counts = prediction.scheme, count_values(prediction.mask)
    return {name: counts.get(scheme.values[name][0], 0) for name in scheme.foreground_names}
