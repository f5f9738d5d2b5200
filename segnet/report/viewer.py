"""One case in three planes, as radiologists view them: the patient's right is on the left."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from segnet.data.labels import ReadOptions
from segnet.errors import UserError
from segnet.evaluation.findings import ranked_cases
from segnet.evaluation.pairs import EvalCase, read_pair
from segnet.evaluation.scoring import Results
from segnet.io.reading import read_image
from segnet.labels.scheme import LabelScheme
from segnet.report.slices import Slice, grey_levels, slice_of
from segnet.volumes.alignment import aligned_channel
from segnet.volumes.geometry import Geometry
from segnet.volumes.notices import collect_notices
from segnet.volumes.orientation import oriented
from segnet.volumes.volume import Image, LabelMap, box_of

log = logging.getLogger(__name__)

_MOST_SLICES = 40
_MOST_BYTES = 600_000  # Of a plane; a page has nine.
_CONTEXT, _LEAST_CONTEXT = 0.4, 12  # Round the masks: as a share of their size, and in voxels.
# The array's axis across the plane, and the letters at the left, right, top and bottom.
_PLANES = {"Axial": (0, "RLAP"), "Coronal": (1, "RLSI"), "Sagittal": (2, "APSI")}


@dataclass(frozen=True)
class Plane:
    name: str
    sides: str
    pixels: tuple[int, int]  # Columns and rows.
    size_mm: tuple[float, float]
    slices: list[Slice]
    first_shown: int


@dataclass(frozen=True)
class ShownCase:
    rank: str  # Worst, Median or Best.
    name: str
    dice: float
    planes: list[Plane]


def shown_cases(
    cases: Sequence[EvalCase], results: Results, reading: ReadOptions
) -> list[ShownCase]:
    ranked, by_name = ranked_cases(results), {case.name: case for case in cases}
    places = {(len(ranked) - 1) // 2: "Median", len(ranked) - 1: "Best", 0: "Worst"}
    reading, shown = reading.with_classes(results.scheme.values), []
    for place, rank in sorted(places.items()) if ranked else ():
        name, dice = ranked[place]
        with collect_notices():  # Scoring has said it all.
            mask, labels = read_pair(by_name[name], by_name[name].prediction, reading)
            scan = _scan_on(by_name[name], labels.geometry, reading)
        shown.append(ShownCase(rank, name, dice, planes_of(scan, mask, labels, results.scheme)))
    return shown


def _scan_on(case: EvalCase, grid: Geometry, reading: ReadOptions) -> Image | None:
    for channel, path in case.source.images.items():  # Only the first is shown.
        try:
            scan = read_image(path, case.source.series.get(channel))
            if not reading.trust_headers and scan.geometry.size == grid.size:
                return Image(scan.array, grid)
            return aligned_channel(scan, grid, path)
        except UserError as error:
            log.warning("the report shows %s without its scan: %s", case.name, error.what)
            return None
    return None


def planes_of(
    scan: Image | None, mask: LabelMap, labels: LabelMap, scheme: LabelScheme
) -> list[Plane]:
    """All three are on one grid. Without a scan, the masks are filled in grey."""
    flat = labels.geometry.size[2] == 1 and np.allclose(np.abs(labels.geometry.axes[2, 2]), 1)
    code = "file" if labels.geometry.planar else "LPS"
    maps = {"drawn": labels, "predicted": mask}
    arrays = {kind: oriented(scheme.to_targets(own), code).array for kind, own in maps.items()}
    grid = oriented(labels, code).geometry
    drawn, predicted = ((own > 0) & (own < len(scheme)) for own in arrays.values())
    spacing = np.array(grid.spacing_mm[::-1])
    inner = box_of(drawn | predicted) or tuple(slice(0, side) for side in grid.shape)
    box = _with_context(inner, spacing, grid.shape)
    if scan is None:
        levels = (45 * drawn[box] + 45 * predicted[box]).astype(np.uint8)[..., None]
    else:
        colour = len(scan.array) == 3 and scan.geometry.planar
        levels = grey_levels(oriented(scan, code).array[:, *box], colour)
    focus = (drawn if drawn.any() else predicted)[box]
    cut = {kind: array[box] for kind, array in arrays.items()}
    planes = [
        _plane(name, levels, cut, focus, box, grid.shape, spacing, scheme.ignored_index)
        for name, (axis, _) in _PLANES.items()
        if min(np.delete(grid.shape, axis)) > 1 and (axis == 0 or not flat)
    ]
    return (
        [replace(plane, name="Picture", sides="") for plane in planes] if code == "file" else planes
    )


def _with_context(
    box: tuple[slice, ...], spacing: Any, shape: tuple[int, ...]
) -> tuple[slice, ...]:
    """A cube, as far as the scan reaches, so that the three planes have one scale."""
    sizes = np.array([span.stop - span.start for span in box])
    side_mm = max((sizes * spacing).max() * (1 + 2 * _CONTEXT), 3 * _LEAST_CONTEXT * spacing.min())
    wanted = np.minimum(np.ceil(side_mm / spacing), shape).astype(int)
    starts = np.clip([span.start for span in box] - (wanted - sizes) // 2, 0, shape - wanted)
    return tuple(slice(start, start + side) for start, side in zip(starts, wanted, strict=True))


def _plane(
    name: str,
    levels: NDArray[np.uint8],
    maps: dict[str, NDArray[Any]],
    focus: NDArray[np.bool_],
    box: tuple[slice, ...],
    shape: tuple[int, ...],
    spacing: Any,
    ignored: int | None,
) -> Plane:
    axis, sides = _PLANES[name]
    others = tuple(other for other in range(3) if other != axis)

    def taken(array: NDArray[Any], place: int) -> NDArray[Any]:
        return np.asarray(array.take(place, axis))[:: -1 if axis else 1]  # The head is up.

    def made(place: int) -> Slice:
        caption = f"slice {box[axis].start + place + 1} of {shape[axis]}"
        own = {kind: taken(array, place) for kind, array in maps.items()}
        return slice_of(caption, taken(levels, place), own, ignored)

    widest = int(focus.sum(axis=others).argmax())
    held = np.flatnonzero(np.any([array.any(axis=others) for array in maps.values()], axis=0))
    first, last = (held[0], held[-1]) if held.size else (0, focus.shape[axis])
    places = np.arange(max(first - 2, 0), min(last + 3, focus.shape[axis]))
    most = np.clip(_MOST_BYTES // made(widest).size_bytes, 1, _MOST_SLICES)
    places = places[(places - widest) % -(-len(places) // most) == 0]
    slices = {place: made(place) for place in places.tolist()}
    while sum(one.size_bytes for one in slices.values()) > _MOST_BYTES and len(slices) > 1:
        kept = list(slices)[list(slices).index(widest) % 2 :: 2]
        slices = {place: slices[place] for place in kept}
    if slices[widest].size_bytes > _MOST_BYTES:  # Noise, whose outlines nobody could read.
        slices = {widest: replace(slices[widest], caption="too many outlines to draw", outlines=[])}
    rows, columns = (focus.shape[other] for other in others)
    size_mm = float(columns * spacing[others[1]]), float(rows * spacing[others[0]])
    return Plane(name, sides, (columns, rows), size_mm, [*slices.values()], [*slices].index(widest))
