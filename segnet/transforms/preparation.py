"""What is done to a scan once: the same for training and for inference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from segnet.cases.case import for_each
from segnet.cases.classes import Classes
from segnet.cases.scans import read_scan
from segnet.cases.survey import Survey, SurveyedCase
from segnet.config.plan import Preparation
from segnet.transforms.intensity import normalised, scaled_landmarks, with_reference
from segnet.transforms.resampling import resized
from segnet.volumes.geometry import Floats, Geometry, apply_map
from segnet.volumes.orientation import oriented
from segnet.volumes.volume import Image, LabelMap, content_checksum

_POINTS_PER_CLASS = 2000


@dataclass(frozen=True, eq=False)
class PreparedCase:
    name: str
    image: Image
    labels: LabelMap  # Class indices, on the scan's own, finer grid; background outside it.
    points: Sequence[Floats]  # For each class, some of its voxels as x, y, z indices of `image`.
    checksum: str = ""  # Of the scan.
    ignored: int | None = None  # The index that marks ignored voxels; one for all cases of a run.


@dataclass(frozen=True, eq=False)
class _ReadCase:
    name: str
    image: Image
    labels: LabelMap
    checksum: str


def prepare(scan: Image, how: Preparation) -> Image:
    return _finished(_on_grid(oriented(scan, how.orientation), how), how)


def prepare_cases(
    survey: Survey, training: Sequence[str], how: Preparation, threads: int
) -> tuple[list[PreparedCase], Preparation]:
    """Read each scan once. The preparation comes back with what it learnt from the scans."""

    def read(case: SurveyedCase) -> _ReadCase:
        scan = oriented(read_scan(case.case, survey.channels), how.orientation)
        return _ReadCase(case.name, _on_grid(scan, how), case.labels, content_checksum(scan))

    cases = for_each(survey.cases, read, threads)
    fitted = _fitted(how, survey.channels, [c for c in cases if c.name in training], threads)

    def finish(case: _ReadCase) -> PreparedCase:
        image, labels = _finished(case.image, fitted), survey.classes.to_indices(case.labels)
        points = class_points(labels, survey.classes, image.geometry)
        return PreparedCase(case.name, image, labels, points, case.checksum)

    return for_each(cases, finish, threads), fitted


def class_points(labels: LabelMap, classes: Classes, grid: Geometry) -> list[Floats]:
    random = np.random.default_rng(0)
    to_grid = np.linalg.inv(grid.affine) @ labels.geometry.affine
    # The label map may cover only part of the grid, so background is sought all over the grid.
    anywhere = random.integers(grid.size, size=(_POINTS_PER_CLASS, 3)).astype(np.float64)
    x, y, z = np.clip(
        np.rint(apply_map(np.linalg.inv(to_grid), anywhere)) + 1,
        0,
        np.array(labels.geometry.size) + 1,
    ).T.astype(int)
    points = [anywhere[np.pad(labels.array, 1)[z, y, x] == 0]]
    for index in range(1, len(classes)):
        voxels = np.flatnonzero(labels.array == index)
        chosen = random.choice(voxels, min(len(voxels), _POINTS_PER_CLASS), replace=False)
        indices = np.stack(np.unravel_index(chosen, labels.array.shape)[::-1], axis=1)
        points.append(apply_map(to_grid, indices))
    return points


def _on_grid(scan: Image, how: Preparation) -> Image:
    return resized(scan, scan.geometry.at_spacing(how.spacing_mm).size) if how.spacing_mm else scan


def _finished(image: Image, how: Preparation) -> Image:
    image = normalised(image, how.normalisation)
    return resized(image, how.size_voxels) if how.size_voxels else image


def _fitted(
    how: Preparation, channels: Mapping[str, int], cases: Sequence[_ReadCase], threads: int
) -> Preparation:
    histogram, foreground = how.normalisation.histogram, how.normalisation.foreground
    if histogram is None:
        return how
    names = [
        name if count == 1 else f"{name}.{number}"
        for name, count in channels.items()
        for number in range(count)
    ]
    unmeasured = cases if set(names) - set(histogram.reference) else []
    landmarks = for_each(
        unmeasured, lambda case: scaled_landmarks(case.image, histogram, foreground), threads
    )
    update = {"histogram": with_reference(histogram, names, landmarks)}
    return how.model_copy(update={"normalisation": how.normalisation.model_copy(update=update)})
