"""One case in three planes, as radiologists view them: the patient's right is on the left."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from segnet.data.labels import ReadOptions
from segnet.errors import UserError
from segnet.evaluation.findings import ranked_cases
from segnet.evaluation.pairs import EvalCase, read_pair
from segnet.evaluation.scoring import Results, Row
from segnet.evaluation.surfaces import Mask
from segnet.io.reading import read_image
from segnet.labels.scheme import LabelScheme
from segnet.report.slices import Slice, grey_levels, outlined
from segnet.volumes.alignment import aligned_channel, aligned_labels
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
    levels: NDArray[np.uint8]  # Of the slice that is shown first, as are the masks.
    masks: list[tuple[str, int, Mask]]  # Each with its kind and its class's number.


@dataclass(frozen=True)
class ShownCase:
    rank: str  # Worst, Median or Best.
    name: str
    dice: dict[str, float | None]  # The mean over the classes, for each set of masks.
    planes: list[Plane]
    spacing_known: bool = True
    learnt_by: Sequence[str] = ()  # The sets of masks whose models learnt from it.


@dataclass(frozen=True)
class _Layer:
    """The reference or a prediction, in the box that is shown."""

    kind: str
    array: NDArray[Any]
    codes: dict[int, list[int]]  # By a class's index: the array's numbers where the class is.
    ignored: int | None

    def masks_in(self, part: NDArray[Any]) -> Iterator[tuple[str, int, Mask]]:
        present = set(np.unique(part).tolist())
        for number, codes in self.codes.items():
            if not present.isdisjoint(codes):
                yield self.kind, number, np.isin(part, codes)
        if self.ignored is not None and self.ignored in present:
            yield "ignored", self.ignored, part == self.ignored


def kinds_of(count: int) -> list[str]:
    """Of the outlines of so many sets of masks. The reference's are `drawn`."""
    return ["predicted", *(f"compared{number}" for number in range(1, count))]


def shown_cases(
    by_masks: Mapping[str, Sequence[EvalCase]], results: Results, reading: ReadOptions
) -> list[ShownCase]:
    """They are ranked by the first set of masks."""
    ranked = ranked_cases(results)
    places = {(len(ranked) - 1) // 2: "Median", len(ranked) - 1: "Best", 0: "Worst"}
    reading, shown = reading.with_classes(results.scheme.values), []
    for place, rank in sorted(places.items()) if ranked else ():
        name = ranked[place][0]
        cases = {masks: next(c for c in own if c.name == name) for masks, own in by_masks.items()}
        first, *others = cases.values()
        with collect_notices():  # Scoring has said it all.
            mask, labels = read_pair(first, first.prediction, reading)
            masks = [mask, *(_mask_on(other, labels.geometry, reading) for other in others)]
            scan = _scan_on(first, labels.geometry, reading)
        dice = {own: _dice(rows, name, results.scheme) for own, rows in results.by_masks.items()}
        planes = planes_of(scan, masks, labels, results.scheme)
        learnt = [own for own, case in cases.items() if case.subset == "training"]
        shown.append(ShownCase(rank, name, dice, planes, labels.geometry.spacing_known, learnt))
    return shown


def _dice(rows: Sequence[Row], case: str, scheme: LabelScheme) -> float | None:
    own = [r.scores.values for r in rows if r.case == case and r.name not in scheme.regions]
    return fmean(values["dice"] for values in own if values) if any(own) else None


def _mask_on(case: EvalCase, grid: Geometry, reading: ReadOptions) -> LabelMap:
    """Compared masks may have been scored on the scan's grid, and the first on the labels'."""
    mask = read_pair(case, case.prediction, reading)[0]
    if mask.geometry.size == grid.size and (grid.planar or not reading.trust_headers):
        return replace(mask, geometry=grid)
    return aligned_labels(mask, grid, case.prediction, boxed=True)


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
    scan: Image | None, masks: Sequence[LabelMap], labels: LabelMap, scheme: LabelScheme
) -> list[Plane]:
    """All are on one grid. Without a scan, the reference and the first mask are filled in grey."""
    flat = labels.geometry.size[2] == 1 and np.allclose(np.abs(labels.geometry.axes[2, 2]), 1)
    code = "file" if labels.geometry.planar else "LPS"
    grid = oriented(labels, code).geometry
    layers = []
    for kind, own in zip(["drawn", *kinds_of(len(masks))], [labels, *masks], strict=True):
        indices = oriented(scheme.to_indices(own), code)
        codes = {number: indices.codes_of([number]) for number in range(1, len(scheme))}
        layers.append(_Layer(kind, indices.array, codes, scheme.ignored_index))
    drawn, predicted, *others = ((own.array > 0) & (own.array != len(scheme)) for own in layers)
    spacing = np.array(grid.spacing_mm[::-1])
    inner = box_of(np.any([drawn, predicted, *others], axis=0))
    box = _with_context(inner or tuple(slice(0, side) for side in grid.shape), spacing, grid.shape)
    if scan is None:
        levels = (45 * drawn[box] + 45 * predicted[box]).astype(np.uint8)[..., None]
    else:
        colour = len(scan.array) == 3 and scan.geometry.planar
        levels = grey_levels(oriented(scan, code).array[:, *box], colour)
    focus = (drawn if drawn.any() else predicted)[box]
    cut = [replace(layer, array=layer.array[box]) for layer in layers]
    planes = [
        _plane(name, levels, cut, focus, box, grid.shape, spacing)
        for name, (axis, _) in _PLANES.items()
        if min(np.delete(grid.shape, axis)) > 1 and (axis == 0 or not flat)
    ]
    if scan is None:  # A figure's panel of the reference must not show the prediction.
        planes = [replace(plane, levels=np.zeros_like(plane.levels)) for plane in planes]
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
    layers: Sequence[_Layer],
    focus: NDArray[np.bool_],
    box: tuple[slice, ...],
    shape: tuple[int, ...],
    spacing: Any,
) -> Plane:
    axis, sides = _PLANES[name]
    others = tuple(other for other in range(3) if other != axis)

    def taken(array: NDArray[Any], place: int) -> NDArray[Any]:
        return np.asarray(array.take(place, axis))[:: -1 if axis else 1]  # The head is up.

    def masks(place: int) -> list[tuple[str, int, Mask]]:
        return [mask for layer in layers for mask in layer.masks_in(taken(layer.array, place))]

    def made(place: int) -> Slice:
        caption = f"slice {box[axis].start + place + 1} of {shape[axis]}"
        return outlined(caption, taken(levels, place), masks(place))

    widest = int(focus.sum(axis=others).argmax())
    held = np.flatnonzero(np.any([layer.array.any(axis=others) for layer in layers], axis=0))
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
    first_shown = [*slices].index(widest), taken(levels, widest), masks(widest)
    return Plane(name, sides, (columns, rows), size_mm, [*slices.values()], *first_shown)
