"""Prepared cases live in the cache and are mapped into memory, so they need not fit in it."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import TypeAdapter

from segnet.cases.cache import Cache
from segnet.cases.case import SAMPLING, WEIGHT
from segnet.cases.facts import read_case
from segnet.cases.maps import read_maps
from segnet.cases.problems import for_each
from segnet.cases.survey import Survey, SurveyedCase
from segnet.config.plan import Preparation, WindowPlan
from segnet.config.schema import Histogram
from segnet.errors import UserError
from segnet.transforms.centres import sampled_centres
from segnet.transforms.intensity import scaled_landmarks, with_reference
from segnet.transforms.padding import padded_labels
from segnet.transforms.preparation import (
    PreparedCase,
    class_points,
    on_grid,
    prepare,
    prepare_weights,
    working_grid,
)
from segnet.volumes.geometry import Floats, Geometry
from segnet.volumes.remarks import collecting
from segnet.volumes.volume import Image, LabelMap, content_checksum, drawn_part

_GRIDS = TypeAdapter(tuple[Geometry, Geometry])


def prepare_cases(
    survey: Survey,
    training: Sequence[str],
    how: Preparation,
    windows: WindowPlan,
    cache: Cache,
    threads: int,
) -> tuple[list[PreparedCase], Preparation]:
    """The preparation comes back with what it learnt from the training scans."""
    if histogram := how.normalisation.histogram:
        fitted = _with_landmarks(histogram, survey, training, how, cache, threads)
        normalisation = how.normalisation.model_copy(update={"histogram": fitted})
        how = how.model_copy(update={"normalisation": normalisation})
    recipe = [how.model_dump_json(), list(survey.classes.values.values()), survey.classes.ignored]

    def prepared(case: SurveyedCase) -> PreparedCase:
        maps = [kind if kind == WEIGHT else windows for kind in case.case.maps]
        found = cache.get(
            ".safetensors",
            [case.checksum, case.facts.geometry, recipe, *maps],
            lambda: _entry(case, survey, how, windows),
            lambda path: _mapped(path, case, survey.classes.ignored_index),
        )
        grid = working_grid(case.facts.geometry, how)
        spacings = (mm for mm, side in zip(grid.spacing_mm, grid.size, strict=True) if side > 1)
        return replace(found, voxel_mm=min(spacings, default=1.0))

    return for_each(survey.cases, prepared, threads), how


def _read(case: SurveyedCase, survey: Survey) -> tuple[Image, LabelMap]:
    with collecting():  # The survey has said it all.
        scan, labels, _ = read_case(case.case, survey.data)
    facts = case.facts
    seen = facts.geometry, facts.scan_checksum, facts.label_checksum
    if not labels or (scan.geometry, content_checksum(scan), content_checksum(labels)) != seen:
        raise _changed()
    return scan, labels


def _changed() -> UserError:
    return UserError("has changed since it was checked", remedy="run the command again.")


def _entry(case: SurveyedCase, survey: Survey, how: Preparation, windows: WindowPlan) -> bytes:
    scan, labels = _read(case, survey)
    indices, grid = survey.classes.to_indices(labels), working_grid(scan.geometry, how)
    image, indices = prepare(scan, how), drawn_part(padded_labels(indices, grid, how.padding))
    points = class_points(indices, survey.classes, image.geometry)
    arrays = {
        "image": np.ascontiguousarray(image.array),
        "labels": np.ascontiguousarray(indices.array),
        "points": np.concatenate(points),
        "ends": np.cumsum([len(own) for own in points]),
    }
    with collecting():
        maps = read_maps(case.case, scan.geometry, survey.data)
    if tuple(map(content_checksum, maps.values())) != case.facts.map_checksums:
        raise _changed()
    if WEIGHT in maps:
        arrays["weights"] = np.ascontiguousarray(prepare_weights(maps[WEIGHT], how).array)
    if SAMPLING in maps:
        arrays["centres"] = np.ascontiguousarray(sampled_centres(maps[SAMPLING], how, windows))
    grids = _GRIDS.dump_json((image.geometry, indices.geometry)).decode()
    return safetensors.numpy.save(arrays, {"grids": grids})


def _mapped(path: Path, case: SurveyedCase, ignored: int | None) -> PreparedCase:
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
    return PreparedCase(
        case.name,
        Image(image, grids[0]),
        LabelMap(labels, grids[1]),
        np.split(points, ends[:-1]),
        case.facts.scan_checksum,
        ignored,
        None if weights is None else Image(weights, grids[0]),
        centres,
    )


def _with_landmarks(
    histogram: Histogram,
    survey: Survey,
    training: Sequence[str],
    how: Preparation,
    cache: Cache,
    threads: int,
) -> Histogram:
    def measure(case: SurveyedCase) -> bytes:
        image = on_grid(_read(case, survey)[0], how)
        found = scaled_landmarks(image, histogram, how.normalisation.foreground)
        return json.dumps(found.tolist()).encode()

    def landmarks(case: SurveyedCase) -> Floats:
        key = [case.facts.scan_checksum, case.facts.geometry, how]
        return cache.get(
            ".json",
            key,
            lambda: measure(case),
            lambda path: np.array(json.loads(path.read_bytes())),
        )

    names = [
        name if count == 1 else f"{name}.{number}"
        for name, count in survey.channels.items()
        for number in range(count)
    ]
    unmeasured = survey.named(training if set(names) - set(histogram.reference) else ())
    return with_reference(histogram, names, for_each(unmeasured, landmarks, threads))
