"""Which grid a case is read on, so that its labels lose no detail."""

import json
import logging
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from segnet.config.schema import Data
from segnet.data.cache import Cache, file_states
from segnet.data.case import Case
from segnet.data.find import CaseSets
from segnet.data.labels import ReadOptions
from segnet.errors import UserError
from segnet.io.formats import is_picture
from segnet.io.reading import (
    holds_contours,
    read_raw,
    read_segment_names,
    read_segmentation,
    read_tags,
)
from segnet.text import join_some
from segnet.volumes.geometry import Floats, Geometry, as_triple
from segnet.volumes.notices import collect_notices

log = logging.getLogger(__name__)

_FINER = 1.05  # Less is rounding in a header.
_SAMPLED_CASES = 5
_MOST_VOXELS = 2**30


def finer_grid(case: Case, scan: Geometry, reading: ReadOptions) -> Geometry | None:
    """The scan's field of view in the voxels of its labels, if these are finer along some axis."""
    # Tilted or uneven slices are resampled once already.
    drawn = _label_grid(case) if reading.trust_headers and not scan.slices_mm else None
    if drawn is None or (factors := _fineness(drawn, scan)).max() == 1:
        return None
    size = as_triple(np.rint(factors * scan.size))
    return scan.resized(size) if math.prod(size) <= _MOST_VOXELS else drawn


def with_finest_first(sets: CaseSets, data: Data, cache: Cache) -> CaseSets:
    """The model keeps the order, so its masks lie on that channel's grid too."""
    order = channel_order(sets.pool, cache) if data.trust_headers else []
    given = max((list(case.images) for case in sets.pool), key=len)
    if not order or order == given:
        return sets
    finding = f"the labels lie on the grid of '{order[0]}', and '{given[0]}' is coarser"
    if data.normalisation and data.normalisation.fixed:
        raise UserError(
            f"{finding}, so it cannot be the first channel",
            remedy=f"put '{order[0]}' first in data.images, and number the channels in "
            "data.normalisation.fixed accordingly.",
        )
    log.info("The channels are %s, since %s", join_some(order), finding)
    return sets.with_channel_order(order)


def channel_order(cases: Sequence[Case], cache: Cache | None = None) -> list[str]:
    """All is read on the first channel's grid, so one that holds the labels whole comes first."""
    usable = [case for case in cases if case.label_files and not case.problem]
    names = list(usable[0].images) if usable else []
    if len(names) < 2:
        return names
    losses = []
    for case in usable[:: math.ceil(len(usable) / _SAMPLED_CASES)]:
        try:
            losses.append(_cached_losses(case, cache) if cache else _losses(case))
        except UserError:  # The check of all cases lists it.
            continue
    if not losses:
        return names
    usual = np.median(losses, axis=0)
    best = int(usual.argmin()) if usual[0] > _FINER * usual.min() else 0
    return [names.pop(best), *names]


def _cached_losses(case: Case, cache: Cache) -> list[float]:
    return cache.get(
        ".json",
        ["losses", [file_states(path) for path in case.files], list(case.images), case.series],
        lambda: json.dumps(_losses(case)).encode(),
        lambda path: list(json.loads(path.read_bytes())),
    )


def _losses(case: Case) -> list[float]:
    """For each channel, how many voxels of the labels fall into one of its own."""
    if (drawn := _label_grid(case)) is None:
        return [1.0] * len(case.images)
    with collect_notices():
        grids = [read_raw(path, case.series.get(n)).geometry for n, path in case.images.items()]
    return [float(_fineness(drawn, grid).prod()) for grid in grids]


def _label_grid(case: Case) -> Geometry | None:
    """None where labels pair voxel by voxel, or are all empty."""
    file = case.label_files[0]
    if any(map(is_picture, [file, *case.images.values()])):
        return None
    if holds_contours(file):
        return _drawn_on(case, file)
    with collect_notices():
        if read_segment_names(file) is None:
            grid = read_raw(file, as_labels=True).geometry
        else:
            grid = read_segmentation(file)[0].geometry
    return None if grid.size == (1, 1, 1) else grid


def _drawn_on(case: Case, contours: Path) -> Geometry | None:
    """Contours have no grid, but one of several channels may be the series that they refer to."""
    referred = set(read_tags(contours, as_labels=True).series_uids)
    for name, path in case.images.items() if len(case.images) > 1 else ():
        if not referred.isdisjoint(read_tags(path, case.series.get(name)).series_uids):
            with collect_notices():
                return read_raw(path, case.series.get(name)).geometry
    return None


def _fineness(drawn: Geometry, scan: Geometry) -> Floats:
    """Along each axis of the scan, the voxels of the labels in one of its own; at least 1."""
    along = np.abs(scan.axes.T @ drawn.axes).argmax(axis=1)
    factors = np.divide(scan.spacing_mm, np.take(drawn.spacing_mm, along))
    # The thickness of a single slice says nothing.
    counts = (factors > _FINER) & (np.array(scan.size) > 1) & (np.take(drawn.size, along) > 1)
    return np.where(counts, factors, 1.0)
