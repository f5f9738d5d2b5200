"""The metrics of one class in one case. docs/evaluation.md defines them."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Literal

import numpy as np
from scipy import ndimage

from segnet.config.schema import Evaluation
from segnet.evaluation.surfaces import Mask, diagonal_mm, distances, measuring_grid, surface
from segnet.labels.scheme import LabelScheme
from segnet.labels.sparsity import Sparsity
from segnet.volumes.geometry import Geometry
from segnet.volumes.overlaps import box_round, boxes_by_code, overlapping_pairs
from segnet.volumes.volume import LabelMap, box_of, in_box

Status = Literal["ok", "missed", "false_alarm", "both_empty", "not_drawn"]
OVERLAPS = ("dice", "jaccard", "sensitivity", "precision")
DISTANCES = ("hd_mm", "hd95_mm", "assd_mm")
VOLUMES = ("label_ml", "predicted_ml", "volume_difference_percent", "abs_volume_difference_percent")
METRICS = (*OVERLAPS, *DISTANCES, "surface_dice", *VOLUMES)
# Where a size was only assumed, these stand in for the metrics in millimetres and millilitres.
IN_VOXELS = {
    "hd_mm": "hd_voxels",
    "hd95_mm": "hd95_voxels",
    "assd_mm": "assd_voxels",
    "label_ml": "label_voxels",
    "predicted_ml": "predicted_voxels",
}
LESIONS = ("lesions_found", "lesions_missed", "lesions_false")
Dice = dict[str, float]  # By class name.


@dataclass(frozen=True)
class Scores:
    status: Status
    values: dict[str, float] = field(default_factory=dict)  # Empty, if there is nothing to score.
    sparse: bool = False  # They rest on sparse labels.


@dataclass(frozen=True, eq=False)
class Masks:
    """One class, in a box of the grid that holds it in both maps. Ignored voxels are in neither."""

    predicted: Mask
    reference: Mask
    ignored: Mask | None
    grid: Geometry

    def __bool__(self) -> bool:
        return bool(self.predicted.any() or self.reference.any())

    @property
    def counts(self) -> list[int]:
        """Of the voxels in the prediction, in the reference, and in both."""
        both = self.predicted & self.reference
        return [int(np.count_nonzero(mask)) for mask in (self.predicted, self.reference, both)]

    @property
    def dice(self) -> float:
        predicted, reference, shared = self.counts
        return 2 * shared / (predicted + reference)


def masks_by_class(
    mask: LabelMap, labels: LabelMap, scheme: LabelScheme
) -> Iterator[tuple[str, Masks]]:
    """Both maps are on one grid. Regions count as classes."""
    box = tuple(slice(0, side) for side in labels.geometry.shape)
    if 0 in next(iter(scheme.values.values())):  # Most of a scan is then of no interest.
        box = _union([box_of(mask.array), box_of(labels.array)])
    maps = [scheme.to_indices(in_box(own, box)) for own in (mask, labels)]
    boxes, pairs = list(map(boxes_by_code, maps)), overlapping_pairs(*maps)
    for name, members in scheme.scored.items():
        own = _union(
            [b.get(c) for b, m in zip(boxes, maps, strict=True) for c in m.codes_of(members)]
        )
        one, other = (indices.inside(members, own) for indices in maps)
        if scheme.ignored_index is None:
            yield name, Masks(one, other, None, labels.geometry)
        else:
            ignored = maps[1].where(_hiding(members, maps[1], scheme.ignored_index, pairs), own)
            yield name, Masks(one & ~ignored, other, ignored, labels.geometry)


def _hiding(
    members: Collection[int], reference: LabelMap, ignored: int, pairs: Collection[tuple[int, int]]
) -> list[int]:
    """The codes under which it is not known whether these classes are there.

    An ignored voxel that has a class tells that no other is, unless the two are seen to overlap.
    """

    def hides(own: Collection[int]) -> bool:
        held = set(own) - {ignored}
        could_be = (all((min(m, n), max(m, n)) in pairs for n in held) for m in members)
        return ignored in own and held.isdisjoint(members) and any(could_be)

    return [ignored, *(code for code, own in reference.overlaps.items() if hides(own))]


def scores_of(masks: Masks, options: Evaluation, sparsity: Sparsity) -> Scores:
    """Sparse labels show no volume or lesion whole, and scribbles no outline."""
    if not masks:
        return Scores("both_empty")
    predicted, reference, shared = masks.counts
    overlaps = (
        masks.dice,
        shared / (predicted + reference - shared),
        shared / (reference or 1),
        shared / (predicted or 1),
    )
    values = dict(zip(OVERLAPS, overlaps, strict=True))
    if not sparsity.is_sparse:
        values |= _by_volume(predicted, reference, masks.grid)
        values |= _by_lesion(masks) if options.lesions else {}
    if sparsity.kind != "scribbles":
        lengths = _by_surface(replace(masks, grid=measuring_grid(masks.grid)), options.tolerance_mm)
        if masks.grid.spacing_known:
            values |= lengths
        else:  # Surface Dice has a tolerance in millimetres, and so is left out.
            values |= {IN_VOXELS[name]: lengths[name] for name in DISTANCES if name in lengths}
    status: Status = "missed" if not predicted else "false_alarm" if not reference else "ok"
    return Scores(status, values, sparsity.is_sparse)


def _by_volume(predicted: int, reference: int, grid: Geometry) -> dict[str, float]:
    difference = 100 * (predicted - reference) / (reference or predicted)
    values: dict[str, float] = {"label_voxels": reference, "predicted_voxels": predicted}
    values["volume_difference_percent"] = difference
    values["abs_volume_difference_percent"] = abs(difference)
    if grid.spacing_known and not grid.planar:  # A 2D scan has no thickness.
        millilitres = grid.voxel_mm3 / 1000
        values |= {"label_ml": reference * millilitres, "predicted_ml": predicted * millilitres}
    return values


def _by_surface(masks: Masks, tolerance_mm: float) -> dict[str, float]:
    one, other = (surface(m, masks.grid, masks.ignored) for m in (masks.predicted, masks.reference))
    if masks.predicted.any() and masks.reference.any() and not (one.any() and other.any()):
        return {}  # Ignored voxels hide a whole surface.
    if not one.any() or not other.any():
        return dict.fromkeys(DISTANCES, diagonal_mm(masks.grid)) | {"surface_dice": 0.0}
    apart = distances(one, other, masks.grid)
    pooled = apart.pooled
    return {
        "hd_mm": float(pooled.max()),
        "hd95_mm": apart.hd95,
        "assd_mm": float(pooled.mean()),
        # A header's rounding noise must not decide about a distance of exactly the tolerance.
        "surface_dice": float((pooled <= tolerance_mm + 1e-4).mean()),
    }


def _by_lesion(masks: Masks) -> dict[str, float]:
    (reference, true), (predicted, claimed) = (
        ndimage.label(mask, np.ones((3, 3, 3))) for mask in (masks.reference, masks.predicted)
    )
    shared = masks.reference & masks.predicted
    found, confirmed = (len(np.unique(pieces[shared])) for pieces in (reference, predicted))
    return dict(zip(LESIONS, (found, true - found, claimed - confirmed), strict=True))


def _union(boxes: list[tuple[slice, ...] | None]) -> tuple[slice, ...]:
    """With a voxel to spare, so that a surface voxel's neighbours are in it."""
    found = box_round(boxes) or (slice(0, 1),) * 3
    return tuple(slice(max(span.start - 1, 0), span.stop + 1) for span in found)


def dice_by_class(
    mask: LabelMap, labels: LabelMap, scheme: LabelScheme, not_drawn: Collection[str] = ()
) -> Dice:
    """Both are on one grid. A class or region that neither holds has no score."""
    found, unscored = masks_by_class(mask, labels, scheme), scheme.scored_with(not_drawn)
    return {name: masks.dice for name, masks in found if masks and name not in unscored}


def mean_by_class(cases: Mapping[str, Dice]) -> Dice:
    names = dict.fromkeys(name for scores in cases.values() for name in scores)
    return {name: fmean(s[name] for s in cases.values() if name in s) for name in names}
