"""Between the pixels of one plane and polygons, whose points are x, y in pixels."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from segnet.volumes.geometry import Floats

Plane = NDArray[np.bool_]
Whole = NDArray[np.intp]

_ON_CENTRE = 0.05  # Of a pixel: what rounding in a file leaves of a point on a pixel's centre.
_NESTED = 0.9  # Of its pixels. Smoothing can push a hole a little over its outline.
# From a pixel's centre to its outline. Just under a half, so that readers which round each point
# to a pixel get the same mask as those which test the pixels' centres.
_REACH = 0.48
_CHANNEL = 0.25  # From the pixels' centres to a keyhole's channel.
_ALONG = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])  # The top, right, bottom and left side.
_TOP = 0


def fill(plane: Plane, polygons: Sequence[Floats], xor: bool = False) -> None:
    """Set, in an empty plane, the pixels whose centres lie inside the polygons.

    One inside another is a hole. Those that only overlap are joined, unless `xor` is asked for.
    A polygon that goes from centre to centre was traced along a mask's outermost pixels, which
    count too. Of other centres that happen to lie on a path, half count, which keeps the area true.
    """
    if len(polygons) > 1 and not xor:
        by_size = {(round(area(own), 3), *own.min(axis=0).round(3)): own for own in polygons}
        polygons = [by_size[key] for key in sorted(by_size, reverse=True)]  # A copy counts once.
    traced = []
    for number, points in enumerate(polygons):
        if np.abs(points - np.rint(points)).max() < _ON_CENTRE:
            traced.append(points := np.rint(points))
        first = np.maximum(np.ceil(points.min(axis=0)), 0)
        last = np.minimum(np.floor(points.max(axis=0)), np.subtract(plane.shape[::-1], 1))
        if (last < first).any():
            continue
        box = plane[int(first[1]) : int(last[1]) + 1, int(first[0]) : int(last[0]) + 1]
        inside = _inside(points - first, *box.shape)
        if xor:
            box ^= inside
        elif number and np.count_nonzero(box & inside) >= _NESTED * np.count_nonzero(inside):
            box &= ~inside
        else:
            box |= inside
    for points in traced:
        path = _path(points.astype(np.intp))
        x, y = path[((path >= 0) & (path < plane.shape[::-1])).all(axis=1)].T
        plane[y, x] = True


def area(polygon: Floats) -> float:
    x, y = (polygon - polygon[0]).T
    return abs(float(x[:-1] @ y[1:] - y[:-1] @ x[1:])) / 2


def _inside(points: Floats, height: int, width: int) -> Plane:
    """By the even-odd rule."""
    x, y = points.T
    next_x, next_y = np.concatenate([points[1:], points[:1]]).T
    top, bottom = np.ceil([np.minimum(y, next_y), np.maximum(y, next_y)]).clip(0, height)
    edges, rows = _ranges(top.astype(np.intp), bottom.astype(np.intp))
    slopes = (next_x - x)[edges] / (next_y - y)[edges]
    crossings = x[edges] + (rows - y[edges]) * slopes
    # Each row is crossed an even number of times, so all rows can be laid end to end.
    turns = np.sort(rows * width + np.ceil(crossings).clip(0, width).astype(np.intp))
    runs = np.diff(turns, prepend=0, append=height * width)
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)


def _path(corners: Whole) -> Whole:
    """The pixels whose centres lie on the edges."""
    edges = np.roll(corners, -1, axis=0) - corners
    counts = np.maximum(np.gcd(*edges.T), 1)
    owners, steps = _ranges(np.zeros_like(counts), counts)
    return np.asarray(corners[owners] + edges[owners] // counts[owners, None] * steps[:, None])


def _ranges(starts: Whole, stops: Whole) -> tuple[Whole, Whole]:
    """For each whole number of each range: which range it is of, and the number."""
    counts = stops - starts
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + (stops - np.cumsum(counts))[owners]


def outlines(plane: Plane) -> list[Floats]:
    """One polygon for each piece, along its pixels' edges.

    A hole is joined to it by a keyhole, which is the one form that all readers take for a hole.
    """
    rows, columns = np.flatnonzero(plane.any(axis=1)), np.flatnonzero(plane.any(axis=0))
    if not len(rows):
        return []
    padded = np.pad(plane[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1], 1)
    sides, following, corners = _sides(padded)
    keyholes: dict[tuple[int, ...], list[list[float]]] = {}  # By the side where they start.
    pieces = []
    # From the bottom up, so that each hole is done before the ring above it that it hangs on.
    for ring in reversed(_rings(following)):
        points: list[list[float]] = []
        for number in ring:
            points += keyholes.pop(sides[number], [])
            if corner := corners[number]:
                points.append(corner)
        y, x, side = sides[ring[0]]
        if side == _TOP:
            pieces.append(np.add(points, (columns[0] - 1, rows[0] - 1)))
        else:
            top = int(np.flatnonzero(~padded[:y, x])[-1]) + 1
            upper, lower = [x + _CHANNEL, top - _REACH], [x + _CHANNEL, y + _REACH]
            keyholes[top, x, _TOP] = [upper, lower, *points, lower, upper]
    return pieces[::-1]


def _sides(padded: Plane) -> tuple[list[tuple[int, ...]], list[int], list[list[float] | None]]:
    """The pixels' sides that face outwards, as y, x and side, in that order.

    For each also the number of the next along the outline, and the corner between the two, if any.
    """
    outward = np.roll(_ALONG, 1, axis=0)
    bare = np.stack([padded & ~np.roll(padded, (-y, -x), (0, 1)) for x, y in outward], axis=-1)
    y, x, side = np.nonzero(bare)
    here, along, out = np.stack([x, y], axis=1), _ALONG[side], outward[side]
    ahead, diagonal = here + along, here + along + out
    convex = ~padded[ahead[:, 1], ahead[:, 0]]
    concave = ~convex & padded[diagonal[:, 1], diagonal[:, 0]]
    then = np.select([convex[:, None], concave[:, None]], [here, diagonal], ahead)
    wanted = np.ravel_multi_index(
        (then[:, 1], then[:, 0], (side + convex - concave) % 4), bare.shape
    )
    following = np.searchsorted(np.flatnonzero(bare), wanted)
    points = here + _REACH * out + np.where(convex, _REACH, 1 - _REACH)[:, None] * along
    turning = zip(points.tolist(), (convex | concave).tolist(), strict=True)
    sides = list(zip(y.tolist(), x.tolist(), side.tolist(), strict=True))
    return list(sides), following.tolist(), [point if turns else None for point, turns in turning]


def _rings(following: Sequence[int]) -> list[list[int]]:
    """Each starts at its lowest number."""
    seen, rings = [False] * len(following), []
    for start in range(len(following)):
        ring, number = [], start
        while not seen[number]:
            seen[number] = True
            ring.append(number)
            number = following[number]
        if ring:
            rings.append(ring)
    return rings
