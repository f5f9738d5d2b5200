"""The sizes and shapes of the classes, as far as their labels tell. Triples are x, y, z.

Dense labels tell all, and are asked first. Whole slices tell the thickness in their plane.
Strokes tell only about where a structure reaches.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from segnet.data.class_stats import ClassStats
from segnet.data.dataset import CheckedCase
from segnet.labels.scheme import LabelScheme
from segnet.labels.sparsity import Sparsity
from segnet.volumes.geometry import Floats, Geometry, as_floats

_WHOLE = 0.98  # The share of a class in its largest piece, above which the rest is crumbs.
_BEYOND_STROKES = 1.15  # A box round whole structures, over that round their strokes; on the heart.


@dataclass(frozen=True)
class _Drawn:
    """One class in one case."""

    stats: ClassStats
    grid: Geometry
    sparsity: Sparsity


class Shapes:
    def __init__(self, cases: Sequence[CheckedCase], scheme: LabelScheme) -> None:
        self._cases = [(case, case.structures(scheme)) for case in cases]
        self._by_name = {
            name: [
                _Drawn(own[name], case.stats.geometry, case.stats.sparsity)
                for case, own in self._cases
                if name in own
            ]
            for name in scheme.foreground_names
        }
        self._groups = [_most_telling(group) for group in self._by_name.values() if group]

    def foreground_mm(self, percentile: float) -> tuple[float, ...]:
        cases = [(case, own) for case, own in self._cases if own]
        usual, boxes = self._usual_box_mm(), []
        for case, own in [one for one in cases if not one[0].is_sparse] or cases:
            box = _box_mm(own.values(), case.stats.geometry)
            lacks_some = case.not_drawn or (not case.is_sparse and self._has_sparse_class)
            box = np.maximum(box, usual) if lacks_some else box
            boxes.append(_whole_box_mm(box, case) if case.is_sparse else box)
        return as_floats(np.percentile(boxes, percentile, axis=0))

    @property
    def thinnest_mm(self) -> tuple[float, ...]:
        """Infinite if there are only strokes."""
        return as_floats(np.min([*self._paths_mm(_mean_run), np.full(3, np.inf)], axis=0))

    @property
    def finest_mm(self) -> float:
        """Every outline has short rows along some axis. Only fine parts have them along all."""
        is_flat = np.equal(self._cases[0][0].stats.geometry.size, 1)
        paths = self._paths_mm(lambda one: np.array(one.short_runs))
        return min((float(path[~is_flat].max(initial=0)) for path in paths), default=np.inf)

    @property
    def thickest_mm(self) -> float:
        return float(np.max(self._paths_mm(_mean_run))) if self.thickness_known else np.inf

    @property
    def thickness_known(self) -> bool:
        return all(group[0].sparsity.kind != "scribbles" for group in self._groups)

    @property
    def volumes_mm3(self) -> dict[str, float]:
        """What is drawn of each class, in a case where that is little."""
        return {
            name: float(
                np.percentile([o.stats.voxels * np.prod(o.grid.spacing_mm) for o in own], 25)
            )
            for name, own in self._by_name.items()
            if own
        }

    @property
    def size_spread(self) -> float:
        return float(np.median([np.std(list(map(_log_length, g))) for g in self._groups]))

    @property
    def single_pieces(self) -> tuple[str, ...]:
        return self._always(lambda one: one.largest_piece >= _WHOLE * one.voxels)

    @property
    def solid(self) -> tuple[str, ...]:
        return self._always(lambda one: not one.encloses)

    @property
    def _has_sparse_class(self) -> bool:
        return any(group[0].sparsity.is_sparse for group in self._groups)

    def _paths_mm(self, voxels: Callable[[ClassStats], Floats]) -> list[Floats]:
        """For each class of which there is more than strokes, in its median case."""
        told = (group for group in self._groups if group[0].sparsity.kind != "scribbles")
        return [np.median([_in_mm(voxels(o.stats), o) for o in group], axis=0) for group in told]

    def _always(self, holds: Callable[[ClassStats], bool]) -> tuple[str, ...]:
        return tuple(
            name
            for name, group in self._by_name.items()
            if all(not one.sparsity.is_sparse and holds(one.stats) for one in _most_telling(group))
        )

    def _usual_box_mm(self) -> Floats:
        """Round all classes, each at its median place. So no case needs to have them all drawn."""

        def from_middle(one: _Drawn) -> Floats:
            edges = np.array([one.stats.first, np.add(one.stats.last, 1)])
            return np.asarray((edges - np.divide(one.grid.size, 2)) * one.grid.spacing_mm)

        corners = [np.median(list(map(from_middle, group)), axis=0) for group in self._groups]
        box: Floats = np.ptp(np.concatenate(corners), axis=0)
        return box


def _most_telling(group: Sequence[_Drawn]) -> Sequence[_Drawn]:
    for kind in ("dense", "slices"):
        if own := [one for one in group if one.sparsity.kind == kind]:
            return own
    return group


def _box_mm(structures: Collection[ClassStats], grid: Geometry) -> Floats:
    corners = [corner for found in structures for corner in (found.first, found.last)]
    box: Floats = (np.ptp(corners, axis=0) + 1) * grid.spacing_mm
    return box


def _whole_box_mm(drawn_mm: Floats, case: CheckedCase) -> Floats:
    """Where only a few slices are drawn on, a structure is taken to be as deep as it is wide."""
    grid = case.stats.geometry
    box = drawn_mm * (_BEYOND_STROKES if case.stats.sparsity.kind == "scribbles" else 1)
    if min(grid.size) > 1:
        box = np.maximum(box, np.median(box))
    whole: Floats = np.minimum(box, grid.extent_mm)
    return whole


def _log_length(one: _Drawn) -> float:
    """Of the side of a cube, or in a single slice of a square, that is as large."""
    if one.sparsity.is_sparse:  # Its longest side depends least on how much was drawn.
        return float(np.log(_box_mm([one.stats], one.grid).max()))
    steps = [mm for mm, side in zip(one.grid.spacing_mm, one.grid.size, strict=True) if side > 1]
    return float(np.log(one.stats.voxels * np.prod(steps))) / max(len(steps), 1)


def _mean_run(one: ClassStats) -> Floats:
    run: Floats = (one.voxels - one.hollow) / np.array(one.runs)
    return run


def _in_mm(run: Floats, one: _Drawn) -> Floats:
    path: Floats = run * one.grid.spacing_mm
    if (across := one.sparsity.axis) is not None:
        path[across] = np.delete(path, across).min()
    return path
