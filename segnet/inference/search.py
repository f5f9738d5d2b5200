"""Searching a scan once in large windows, so that patches are spent only where something may be.

The search draws no outline: a network is less exact deep inside a window than in a patch like those
that it trained on. Arrays and triples are z, y, x.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from segnet.data.class_stats import connected_components
from segnet.inference.limits import MemoryLimits
from segnet.inference.pieces import Flags
from segnet.inference.sliding_window import Member, window_probabilities
from segnet.inference.tiling import Place, Tiling, longest_step, window_starts
from segnet.inference.windows import Windows
from segnet.runtime.devices import untuned
from segnet.volumes.volume import box_of

# Set by the held-out cases of PROMISE12, the neck and the heart.
_CLEAR = 0.9  # Where the background is less likely than this, a patch takes a second look.
_RIM = 8  # A patch's side over this is its rim, where no suspect may lie.
_CHEAP = 3  # Times fewer windows than the whole tiling has.
_SPLINE_REACH = 2  # Voxels. So far round an outline, probabilities go into its resampling.


def focused(
    whole: Tiling, members: Sequence[Member], windows: Windows, limits: MemoryLimits
) -> Tiling:
    """Windows on all that may not be background, or the `whole` tiling if it is about as cheap.

    The whole tiling's own windows blend most views of a voxel. Centred ones are far fewer.
    """
    if windows.search_voxels is None or any(side.scored < side.window for side in whole.sides):
        return whole
    search = _search_tiling(whole, windows.search_voxels)
    if 2 * search.work > whole.work:
        return whole
    with untuned():
        suspects = _suspects(search, members, limits)
    usual = [place for place in whole.places if suspects[_counting_part(whole, place)].any()]
    if _CHEAP * len(usual) <= len(whole.places):
        return replace(whole, chosen=usual)
    corners = _centred(suspects, windows.voxels[::-1], windows.overlap, len(whole.places))
    return whole if corners is None else whole.at(corners)


def _search_tiling(whole: Tiling, most_voxels: int) -> Tiling:
    """As few windows as the limit allows, which overlap by a patch's rim.

    They leave out any frame of one value, such as air or padding, since it shows nothing.
    """
    values, patch = whole.image.numpy(), np.array([side.window for side in whole.sides])
    shown = box_of(np.any(values != values[:, :1, :1, :1], axis=0))
    axes = zip(shown or [slice(0, 1)] * 3, values.shape[1:], patch.tolist(), strict=True)
    box = [_with_room(*axis) for axis in axes]
    size, rim = np.array([own.stop - own.start for own in box]), patch // _RIM
    counts = np.where(patch == 1, size, 1)
    while True:
        window = np.maximum(-(-(size - rim) // counts) + rim, patch)
        if window.prod() <= most_voxels or (window == patch).all():
            break
        counts[np.argmax(window / patch)] += 1
    steps = (window - rim).tolist()
    sides = (
        replace(side, window=own, scored=own, starts=_starts(along, own, step))
        for side, along, own, step in zip(whole.sides, box, window.tolist(), steps, strict=True)
    )
    return Tiling(whole.image, tuple(sides))


def _suspects(search: Tiling, members: Sequence[Member], limits: MemoryLimits) -> Flags:
    """The voxels that any window doubts. So does one that gives NaN, which is refused later."""
    suspects, places = np.zeros(search.image.shape[1:], bool), search.places
    found = window_probabilities(search, members, places, limits)
    for place, probabilities in zip(places, found, strict=True):
        suspects[search.box(place)] |= ~(probabilities[0] >= _CLEAR).numpy()
    return suspects


def _counting_part(whole: Tiling, place: Place) -> tuple[slice, ...]:
    """Outside this box, the window adds next to nothing to a voxel's blend."""
    box = []
    for along, side in zip(whole.box(place), whole.sides, strict=True):
        cut = side.window // 4 - _rim(side.window)
        start = max(along.start + cut, 0) if along.start else 0
        box.append(slice(start, along.stop - cut * (along.stop < side.covered)))
    return tuple(box)


def _centred(
    suspects: Flags, patch: Sequence[int], overlap: float, most: int
) -> list[Place] | None:
    """The corners of windows on each piece, from the largest box down. None if too many."""
    corners: set[Place] = set()
    steps = [longest_step(side, overlap) for side in patch]
    for box in sorted(_boxes(suspects), key=lambda box: (-suspects[box].size, box)):
        if not suspects[box].any():
            continue
        room = list(map(_with_room, box, suspects.shape, patch))
        suspects[*map(_inside_rim, room, suspects.shape, patch)] = False
        corners.update(itertools.product(*map(_starts, room, patch, steps)))
        if len(corners) >= most:
            return None
    return sorted(corners)


def _boxes(suspects: Flags) -> list[tuple[slice, ...]]:
    """Of the connected pieces."""
    if (outer := box_of(suspects)) is None:
        return []
    return [
        tuple(slice(o.start + s.start, o.start + s.stop) for o, s in zip(outer, box, strict=True))
        for box in ndimage.find_objects(connected_components(suspects[outer])[0])
    ]


def _with_room(piece: slice, size: int, side: int) -> slice:
    """Along one axis: with a rim round it, and at least a patch's side, inside the scan."""
    first, stop = max(piece.start - _rim(side), 0), min(piece.stop + _rim(side), size)
    length = max(stop - first, side)
    first = min(max((first + stop - length) // 2, 0), size - length)
    return slice(first, first + length)


def _inside_rim(room: slice, size: int, side: int) -> slice:
    """The scan's own edge needs none."""
    rim = _rim(side)
    return slice(room.start + rim * (room.start > 0), room.stop - rim * (room.stop < size))


def _rim(side: int) -> int:
    return max(side // _RIM, _SPLINE_REACH)


def _starts(room: slice, side: int, step: int) -> tuple[int, ...]:
    return tuple(room.start + start for start in window_starts(room.stop - room.start, side, step))
