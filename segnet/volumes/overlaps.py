"""Work on label maps in which a voxel may have several values. It goes plane by plane."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from itertools import combinations, count
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from segnet.volumes.volume import Box, LabelMap, label_type

Values = tuple[int, ...]  # Those of one voxel, in rising order.
_Item = TypeVar("_Item", bound=Hashable)


class Painter:
    """Builds a label map from masks, of which only one at a time need be in memory."""

    def __init__(self, start: LabelMap, values: Collection[int], taken: Collection[int] = ()):
        """`start` is changed. It may come to hold these `values`; those `taken` mean others."""
        self._array, self._geometry, self._values = start.array, start.geometry, values
        self._taken, self._overlaps = {*values, *taken}, dict(start.overlaps)
        self._codes = {own: code for code, own in self._overlaps.items()}

    def paint(self, inside: NDArray[np.bool_], change: Callable[[Values], Values]) -> None:
        for z in np.flatnonzero(inside.any(axis=(1, 2))):
            before = self._array[z][inside[z]]
            found = _distinct(before)
            after = [self._code(change(self._overlaps.get(own, (own,)))) for own in found.tolist()]
            if len(after) > 1:
                self._array[z][inside[z]] = np.take(after, np.searchsorted(found, before))
            else:
                self._array[z][inside[z]] = after[0]

    def finished(self) -> LabelMap:
        """The same masks give the same array, in whatever order they were painted."""
        if not self._overlaps:
            return LabelMap(self._array, self._geometry)
        used = {code for plane in self._array for code in _distinct(plane.ravel()).tolist()}
        overlaps = {code: own for code, own in self._overlaps.items() if code in used}
        painted = LabelMap(self._array, self._geometry, overlaps)
        return relabelled(painted, {value: value for value in self._values}, self._taken)

    def _code(self, values: Values) -> int:
        if len(values) > 1 and values not in self._codes:
            code = next(n for n in count(1) if n not in self._taken and n not in self._overlaps)
            self._codes[values], self._overlaps[code] = code, values
        code = self._codes.get(values, values[0])
        if not (kind := np.iinfo(self._array.dtype)).min <= code <= kind.max:
            self._array = self._array.astype(np.promote_types(kind.dtype, label_type(code, code)))
        return code


def relabelled(labels: LabelMap, new: Mapping[int, int], taken: Collection[int] = ()) -> LabelMap:
    """Each value becomes its `new` one. Overlaps get the lowest codes that mean nothing else."""
    renamed = {code: tuple(sorted({new[v] for v in own})) for code, own in labels.overlaps.items()}
    meant = {*new.values(), *taken}
    free = (code for code in count(1) if code not in meant)
    codes = {own: next(free) for own in sorted(set(renamed.values())) if len(own) > 1}
    table = {**new, **{code: codes.get(own, own[0]) for code, own in renamed.items()}}
    overlaps = {code: own for own, code in codes.items()}
    return LabelMap(looked_up(labels.array, table), labels.geometry, overlaps)


def looked_up(array: NDArray[Any], table: Mapping[int, int]) -> NDArray[np.integer[Any]]:
    """A value that the table lacks is a KeyError."""
    known = np.array(sorted(table))
    kind = label_type(min(table.values()), max(table.values()))
    results = np.array([table[value] for value in known.tolist()], kind)
    found = np.empty(array.shape, kind)
    for values, out in zip(array, found, strict=True):  # Places take 8 bytes each.
        places = np.searchsorted(known, values).clip(max=len(known) - 1)
        if (unknown := known[places] != values).any():
            raise KeyError(int(values[unknown][0]))
        results.take(places, out=out)
    return found


def boxes_by_code(labels: LabelMap) -> dict[int, Box]:
    """Of the positive numbers in the array, which should be small ones, such as indices."""
    return {code: box for code, box in enumerate(ndimage.find_objects(labels.array), 1) if box}


def box_round(boxes: Iterable[Box | None]) -> Box | None:
    sides = zip(*filter(None, boxes), strict=True)
    return (
        tuple(slice(min(s.start for s in own), max(s.stop for s in own)) for own in sides) or None
    )


def overlapping_pairs(*maps: LabelMap) -> set[tuple[int, int]]:
    """The lower value comes first."""
    return {pair for one in maps for own in one.overlaps.values() for pair in combinations(own, 2)}


def in_layers(items: Iterable[_Item], pairs: Collection[tuple[_Item, _Item]]) -> list[list[_Item]]:
    """Each item goes into the first layer that holds none with which it makes one of the pairs."""
    layers: list[list[_Item]] = []
    for item in items:
        for layer in layers:
            if not any((item, own) in pairs or (own, item) in pairs for own in layer):
                layer.append(item)
                break
        else:
            layers.append([item])
    return layers


def _distinct(values: NDArray[Any]) -> NDArray[Any]:
    """Values come in long runs, whose starts are far fewer to sort."""
    return np.unique(values[np.append(True, values[1:] != values[:-1])])
