"""Post-processing a mask of class indices, in place. One class's box is worked on at a time."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from segnet.data.class_stats import connected_components
from segnet.labels.scheme import LabelScheme
from segnet.stored.plan import InferencePlan, ModelPlan

Indices = NDArray[np.integer[Any]]
# For each key of `inference`, the classes that it applies to.
Postprocessing = Mapping[str, tuple[str, ...]]


def _postprocessing_of(scheme: LabelScheme, options: InferencePlan) -> Postprocessing:
    return {key: scheme.chosen(getattr(options, key), f"inference.{key}") for key in _STEPS}


def check_postprocessing(scheme: LabelScheme, changes: Mapping[str, object]) -> None:
    """Refuse a class that the `inference` keys name and the scheme lacks."""
    _postprocessing_of(scheme, InferencePlan().updated(changes))


def agreed_postprocessing(plans: Sequence[ModelPlan]) -> Postprocessing:
    """A class is post-processed only in the ways that every model allows."""
    first, *others = (_postprocessing_of(LabelScheme(p.classes), p.inference) for p in plans)
    return {
        key: tuple(name for name in names if all(name in other[key] for other in others))
        for key, names in first.items()
    }


def postprocess(indices: Indices, scheme: LabelScheme, steps: Postprocessing) -> None:
    for key, apply in _STEPS.items():
        if names := steps[key]:
            apply(indices, [list(scheme.values).index(name) for name in names])


def keep_largest_components(indices: Indices, chosen: Collection[int]) -> None:
    for index, box in _boxes(indices, chosen):
        pieces, count = connected_components(box == index)
        if count > 1:
            sizes = np.zeros(count + 1, np.int64)
            for plane in pieces:  # All at once, NumPy would first widen them to 8 bytes a voxel.
                sizes += np.bincount(plane[plane > 0], minlength=count + 1)
            largest = sizes.argmax()
            for plane, labels in zip(pieces, box, strict=True):
                labels[(plane > 0) & (plane != largest)] = 0


def fill_holes(indices: Indices, chosen: Collection[int]) -> None:
    """Give a class the background that it alone encloses. In a single slice, holes lie in it."""
    rim = [(int(side > 1),) * 2 for side in indices.shape]
    for index, box in _boxes(indices, chosen):
        gaps, count = ndimage.label(np.pad(box != index, rim, constant_values=True))
        if count > 1:
            is_hole = np.ones(count + 1, bool)
            is_hole[[0, gaps.flat[0], gaps.flat[-1]]] = False
            gaps = gaps[*(slice(n, n + side) for (n, _), side in zip(rim, box.shape, strict=True))]
            for plane, labels in zip(gaps, box, strict=True):
                is_hole[plane[labels > 0]] = False
            for plane, labels in zip(gaps, box, strict=True):
                labels[is_hole[plane]] = index


def _boxes(indices: Indices, chosen: Collection[int]) -> Iterator[tuple[int, Indices]]:
    for index, box in enumerate(ndimage.find_objects(indices), start=1):
        if box is not None and index in chosen:
            yield index, indices[box]


_STEPS = {"largest_component": keep_largest_components, "fill_holes": fill_holes}
