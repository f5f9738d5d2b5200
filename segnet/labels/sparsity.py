"""Whether a label map is drawn whole, on single slices, or in strokes."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from segnet.labels.scheme import LabelScheme
from segnet.volumes.volume import LabelMap

_SKIPPED_SLICES = 0.3  # Fewer are slices that were spoilt, in labels that are dense.
_MOSTLY = 0.5
_CUT_OPEN = 0.25  # Drawn slices in one block cut a structure open at only one of its ends.


@dataclass(frozen=True)
class Sparsity:
    kind: Literal["dense", "slices", "scribbles"] = "dense"
    axis: int | None = None  # Across the drawn slices: 0, 1 or 2 for x, y or z.

    @property
    def is_sparse(self) -> bool:
        return self.kind != "dense"


def sparsity_of(labels: LabelMap, scheme: LabelScheme) -> Sparsity:
    """Much must be ignored, and the structures must end in it.

    So labels stay dense if only far surroundings are ignored, or a rim round each structure.
    """
    if scheme.ignored is None:
        return Sparsity()
    ignored = labels.array == scheme.ignored
    if (share := ignored.mean()) < _SKIPPED_SLICES:
        return Sparsity()
    inside = ~ignored & ~np.isin(labels.array, scheme.values[scheme.background_name], kind="sort")
    axes = [axis for axis in range(3) if ignored.shape[axis] > 1]
    unknown = {axis: _unknown_border(inside, ignored, axis) for axis in axes}
    for axis in axes if len(axes) == 3 else ():
        others = tuple(other for other in axes if other != axis)
        skipped = ignored.all(axis=others).mean()
        if inside.any():
            whole = unknown[axis] > _CUT_OPEN and all(unknown[own] < _MOSTLY for own in others)
        else:
            whole = share - skipped < _MOSTLY * (1 - skipped)
        if whole and skipped >= _SKIPPED_SLICES:
            return Sparsity("slices", 2 - axis)
    in_strokes = share > _MOSTLY and max(unknown.values(), default=1) > _MOSTLY
    return Sparsity("scribbles" if in_strokes else "dense")


def _unknown_border(inside: NDArray[np.bool_], ignored: NDArray[np.bool_], axis: int) -> float:
    """The share of the structures' faces across this axis that lie against ignored voxels."""
    inside, ignored = np.moveaxis(inside, axis, 0), np.moveaxis(ignored, axis, 0)
    faces = inside[1:] != inside[:-1]
    if not (count := np.count_nonzero(faces)):
        return 1.0
    return float(np.count_nonzero(faces & (ignored[1:] | ignored[:-1])) / count)
