"""Whether left and right matter to the classes."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from segnet.data.class_stats import ClassStats
from segnet.volumes.geometry import Floats, Geometry

Drawn = Sequence[tuple[Mapping[str, ClassStats], Geometry]]  # The structures of each case.

_USUALLY = 0.8
_OVERLAP = 0.2  # Of its width: how far a structure may reach over to the other side.
_SIDE_WORD = re.compile(r"left|right|(?<![a-z])[lr](?![a-z])", re.IGNORECASE)


def one_sided(names: Sequence[str], cases: Drawn) -> bool:
    """Some class keeps to the left or the right of the scans."""
    sides = (
        [_order(_span(own[name], grid), np.zeros(2)) for own, grid in cases if name in own]
        for name in names
    )
    return any(own and abs(np.mean(own)) >= _USUALLY for own in sides)


def mirrored_pairs(names: Sequence[str], cases: Drawn) -> Iterator[tuple[str, str]]:
    """Classes that a left-right flip would turn into each other, by their names or places."""
    for a, b in itertools.combinations(names, 2):
        orders = [_beside(own[a], own[b], grid) for own, grid in cases if a in own and b in own]
        named = _SIDE_WORD.sub("|", a) == _SIDE_WORD.sub("|", b)
        if named or (orders and abs(np.mean(orders)) >= _USUALLY):
            yield a, b


def _beside(a: ClassStats, b: ClassStats, grid: Geometry) -> int:
    """-1 or 1 if they are of like size and lie side by side, else 0."""
    apart = np.abs(grid.affine[:3, :3] @ (np.add(a.first, a.last) - np.add(b.first, b.last)))
    alike = max(a.voxels, b.voxels) <= 2 * min(a.voxels, b.voxels)
    return _order(_span(a, grid), _span(b, grid)) if alike and apart.argmax() == 0 else 0


def _span(found: ClassStats, grid: Geometry) -> Floats:
    """From right to left, in millimetres from the scan's middle."""
    from_middle = np.array([found.first, found.last]) - (np.array(grid.size) - 1) / 2
    return np.sort(from_middle @ grid.affine[0, :3])


def _order(span: Floats, other: Floats) -> int:
    """-1 or 1 if it lies mostly right or left of the other, else 0."""
    margin = _OVERLAP * (span[1] - span[0])
    return int(span[0] > other[1] - margin) - int(span[1] < other[0] + margin)
