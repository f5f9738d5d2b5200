"""Preprocessed cases live in the cache and are mapped on demand, so they need not fit in memory."""

import json
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import overload

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import TypeAdapter

from segnet.data.cache import Cache
from segnet.data.case import SAMPLING, WEIGHT
from segnet.data.dataset import CheckedCase, Dataset
from segnet.data.load import read_case, read_finer_labels, read_maps
from segnet.errors import UserError
from segnet.runtime.parallel import for_each
from segnet.stored.plan import HistogramPlan, PatchPlan, Preprocessing, channel_names
from segnet.text import format_shape
from segnet.transforms.normalise import scaled_landmarks, with_reference
from segnet.transforms.padding import padded_labels
from segnet.transforms.preprocess import (
    PreprocessedCase,
    class_points,
    on_grid,
    preprocess,
    preprocess_weights,
    working_grid,
)
from segnet.transforms.sampling import sampled_centres
from segnet.volumes.geometry import Floats, Geometry
from segnet.volumes.notices import collect_notices
from segnet.volumes.volume import Image, LabelMap, content_checksum, drawn_part

_GRIDS = TypeAdapter(tuple[Geometry, Geometry])
_MOST_VOXELS = 2**31  # Eight gigabytes for each channel.
_MOST_MAPPED = 64  # A process may hold only so many maps, and Windows charges each to its memory.


@dataclass(frozen=True)
class CachedCases(Sequence[PreprocessedCase]):
    """Each is mapped when it is asked for, and preprocessed again if its entry was deleted."""

    names: Sequence[str]
    load: Callable[[str], PreprocessedCase]

    def __len__(self) -> int:
        return len(self.names)

    @overload
    def __getitem__(self, index: int) -> PreprocessedCase: ...
    @overload
    def __getitem__(self, index: slice) -> "CachedCases": ...
    def __getitem__(self, index: int | slice) -> "PreprocessedCase | CachedCases":
        if isinstance(index, slice):
            return CachedCases(self.names[index], self.load)
        return self.load(self.names[index])

    def named(self, names: Iterable[str]) -> "CachedCases":
        wanted = set(names)
        return CachedCases([name for name in self.names if name in wanted], self.load)


def preprocess_cases(
    dataset: Dataset,
    training: Sequence[str],
    how: Preprocessing,
    patches: PatchPlan,
    cache: Cache,
    threads: int,
) -> tuple[CachedCases, Preprocessing]:
    """The preprocessing comes back with what it learnt from the training scans."""
    if histogram := how.normalisation.histogram:
        fitted = _with_landmarks(histogram, dataset, training, how, cache, threads)
        normalisation = how.normalisation.model_copy(update={"histogram": fitted})
        how = how.model_copy(update={"normalisation": normalisation})
    recipe = [how.model_dump_json(), list(dataset.scheme.values.values()), dataset.scheme.ignored]
    recipe += [repr(dataset.scheme.encoding)] if dataset.scheme.layers else []
    cases = {case.name: case for case in dataset.pool}

    @lru_cache(_MOST_MAPPED)
    def load(name: str) -> PreprocessedCase:
        case = cases[name]
        maps = [kind if kind == WEIGHT else patches for kind in case.case.maps]
        found = cache.get(
            ".safetensors",
            [case.checksum, case.stats.finer_checksum, case.stats.geometry, recipe, *maps],
            lambda: _entry(case, dataset, how, patches),
            lambda path: _mapped(path, case, dataset.scheme.ignored_target),
        )
        grid = working_grid(case.stats.geometry, how)
        spacings = (mm for mm, side in zip(grid.spacing_mm, grid.size, strict=True) if side > 1)
        not_drawn = dataset.scheme.indices_of(case.not_drawn)
        return replace(
            found, voxel_mm=min(spacings, default=1.0), not_drawn=not_drawn, sparse=case.is_sparse
        )

    return CachedCases(for_each(dataset.pool, lambda c: load(c.name).name, threads), load), how


def _read(case: CheckedCase, dataset: Dataset) -> tuple[Image, LabelMap | None]:
    with collect_notices():  # The dataset's check has said it all.
        scan, labels, _ = read_case(case.case, dataset.reading)
    stats = case.stats
    seen = stats.geometry, stats.scan_checksum, stats.label_checksum
    if (scan.geometry, content_checksum(scan), content_checksum(labels) if labels else "") != seen:
        raise _changed(case)
    if stats.finer_grid:
        labels = read_finer_labels(case.case, stats.finer_grid, dataset.reading)
        if content_checksum(labels) != stats.finer_checksum:
            raise _changed(case)
    return scan, labels


def _changed(case: CheckedCase) -> UserError:
    return UserError(
        f"the files of {case.name} have changed since they were checked",
        remedy="run the command again.",
    )


def _check_size(case: CheckedCase, how: Preprocessing) -> None:
    own, grid = case.stats.geometry, working_grid(case.stats.geometry, how)
    if math.prod(grid.size) > max(_MOST_VOXELS, math.prod(own.size)):
        raise UserError(
            f"its voxels of {format_shape(own.spacing_mm)} mm would become "
            f"{format_shape(grid.size)} voxels of {format_shape(grid.spacing_mm)} mm",
            remedy="correct the spacing in its header, set a coarser data.spacing_mm, or list it "
            "in data.exclude.",
        )


def _entry(case: CheckedCase, dataset: Dataset, how: Preprocessing, patches: PatchPlan) -> bytes:
    _check_size(case, how)
    scan, labels = _read(case, dataset)
    image, grid = preprocess(scan, how), working_grid(scan.geometry, how)
    if labels:
        indices = padded_labels(dataset.scheme.to_targets(labels), grid, how.padding)
        indices = indices if case.is_sparse else drawn_part(indices)
        points = class_points(indices, dataset.scheme, image.geometry, case.is_sparse)
    else:
        indices = drawn_part(LabelMap(np.zeros(grid.shape, np.uint8), grid))
        points = [np.empty((0, 3))] * len(dataset.scheme)
    arrays = {
        "image": np.ascontiguousarray(image.array),
        "labels": np.ascontiguousarray(indices.array),
        "points": np.concatenate(points),
        "ends": np.cumsum([len(own) for own in points]),
    }
    with collect_notices():
        maps = read_maps(case.case, scan.geometry, dataset.reading)
    if tuple(map(content_checksum, maps.values())) != case.stats.map_checksums:
        raise _changed(case)
    if WEIGHT in maps:
        arrays["weights"] = np.ascontiguousarray(preprocess_weights(maps[WEIGHT], how).array)
    if SAMPLING in maps:
        arrays["centres"] = np.ascontiguousarray(sampled_centres(maps[SAMPLING], how, patches))
    grids = _GRIDS.dump_json((image.geometry, indices.geometry)).decode()
    return safetensors.numpy.save(arrays, {"grids": grids})


def _mapped(path: Path, case: CheckedCase, ignored: int | None) -> PreprocessedCase:
    try:
        # As torch's tensors, since these are views of the file, and hold no file open.
        with safetensors.safe_open(path, "pt") as file:
            grids = _GRIDS.validate_json(file.metadata()["grids"])
            image, labels, points, ends = (
                file.get_tensor(name).numpy() for name in ("image", "labels", "points", "ends")
            )
            weights, centres = (
                file.get_tensor(name).numpy() if kind in case.case.maps else None
                for kind, name in ((WEIGHT, "weights"), (SAMPLING, "centres"))
            )
    except (safetensors.SafetensorError, KeyError) as error:
        raise ValueError(f"{path} is damaged") from error
    return PreprocessedCase(
        case.name,
        Image(image, grids[0]),
        LabelMap(labels, grids[1]),
        np.split(points, ends[:-1]),
        ignored,
        None if weights is None else Image(weights, grids[0]),
        centres,
    )


def _with_landmarks(
    histogram: HistogramPlan,
    dataset: Dataset,
    training: Sequence[str],
    how: Preprocessing,
    cache: Cache,
    threads: int,
) -> HistogramPlan:
    def measure(case: CheckedCase) -> bytes:
        image = on_grid(_read(case, dataset)[0], how)
        found = scaled_landmarks(image, histogram, how.normalisation.foreground)
        return json.dumps(found.tolist()).encode()

    def landmarks(case: CheckedCase) -> Floats:
        key = [case.stats.scan_checksum, case.stats.geometry, how]
        return cache.get(
            ".json",
            key,
            lambda: measure(case),
            lambda path: np.array(json.loads(path.read_bytes())),
        )

    names = channel_names(dataset.channels)
    unmeasured = dataset.named(training if set(names) - set(histogram.reference) else ())
    return with_reference(histogram, names, for_each(unmeasured, landmarks, threads))
