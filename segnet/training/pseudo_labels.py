"""A teacher's labels for one preprocessed scan, cleaned by what people's labels have shown."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from segnet.inference.limits import USUAL_LIMITS
from segnet.inference.pieces import Confidence, Flags, Indices, Pieces, class_boxes, confidence_of
from segnet.inference.search import focused
from segnet.inference.slabs import contested_parts
from segnet.inference.sliding_window import Member, probability_slabs
from segnet.inference.tiling import Tiling
from segnet.inference.windows import Windows, search_voxels
from segnet.labels.encoding import decode
from segnet.model.wrapper import NetworkWrapper
from segnet.stored.plan import ModelPlan, SelfTrainingPlan
from segnet.training.strokes import follow_strokes
from segnet.transforms.preprocess import PreprocessedCase, class_points
from segnet.volumes.geometry import Floats, Geometry, Triple, apply_map, as_triple
from segnet.volumes.resampling import cut, sample
from segnet.volumes.volume import Image, LabelMap, drawn_part, label_type

_OVERLAP = 0.25
# A piece may as well be the true one with these shares of the best logit and of the most voxels.
_RIVAL_LOGIT, _RIVAL_SIZE = 0.7, 0.5
_MOST_MISTAKES = 500


# Of a class's index and some points in millimetres: at which of them the class may lie.
PlaceCheck = Callable[[int, Floats], Flags]


def pseudo_labelled(
    case: PreprocessedCase,
    teacher: NetworkWrapper,
    plan: ModelPlan,
    how: SelfTrainingPlan,
    odds: Sequence[float],
    is_usual_place: PlaceCheck,
) -> PreprocessedCase:
    """A case like any other. What a person drew in it stays.

    The background's probability is multiplied by each layer's `odds`.
    """
    own, scheme = case.image.geometry, teacher.scheme
    grid = own.at_spacing(how.label_spacing_mm) if how.label_spacing_mm else own
    encoding, strokes = scheme.encoding, None
    if case.sparse and case.ignored is not None:
        strokes = sample(cut(case.labels, grid.affine, grid.size, outside=case.ignored), grid.size)
    layers, confidences = _predicted(case.image, grid, teacher, plan, odds)
    guessed = encoding.targets(layers) != 0
    for layer, places, confidence in zip(encoding.layers, layers, confidences, strict=True):
        if strokes is None:
            single = layer.places_of(scheme.indices_of(plan.single_pieces))
            checks = {place: partial(is_usual_place, layer.indices[place]) for place in single}
            _remove_lesser_pieces(places, confidence, grid, checks)
        else:
            drawn, not_drawn = encoding.places(strokes, layer), layer.places_of(case.not_drawn)
            follow_strokes(places, drawn.numpy(), layer.ignored, not_drawn, grid, how.margin_mm)
    targets = encoding.targets(layers)
    labels = drawn_part(LabelMap(targets, grid))
    return replace(
        case,
        labels=labels,
        points=class_points(labels, scheme, own),
        mistakes=_points_of(guessed & (targets == 0), grid, own),
        centres=None,
        not_drawn=(),
        sparse=False,
    )


def _points_of(voxels: Flags, grid: Geometry, image: Geometry) -> Floats | None:
    """Some of them, evenly spread, as x, y, z indices of the image."""
    found = np.flatnonzero(voxels)
    indices = np.unravel_index(found[:: len(found) // _MOST_MISTAKES + 1], voxels.shape)
    points = apply_map(image.to_indices @ grid.affine, np.stack(indices[::-1], axis=1))
    return points if len(points) else None


@torch.no_grad()
def _predicted(
    image: Image, grid: Geometry, teacher: NetworkWrapper, plan: ModelPlan, odds: Sequence[float]
) -> tuple[list[Indices], list[Confidence]]:
    """For each layer of the label scheme."""
    window, scheme = _window(image.geometry.size, plan), teacher.scheme
    shape, members = window[::-1], [Member(teacher)]
    whole = Tiling.of(torch.tensor(image.array), shape, teacher.output_shape(shape), _OVERLAP)
    windows = Windows(
        window, _OVERLAP, search_voxels(plan) if window == plan.window_voxels else None
    )
    slabs = probability_slabs(focused(whole, members, windows, USUAL_LIMITS), members)
    layers = [np.zeros(grid.shape, label_type(0, len(own))) for own in scheme.by_layer]
    confidences = [np.zeros(grid.shape, np.uint8) for _ in layers]
    for box, slab in contested_parts(slabs, image.geometry.size, grid.size, scheme):
        parts = scheme.encoding.by_layer(slab.nan_to_num())
        for own, factor, places, confidence in zip(parts, odds, layers, confidences, strict=True):
            confidence[box] = confidence_of(own)
            decode(torch.cat([factor * own[:1], own[1:]]), places[box])
    return layers, confidences


def _window(size: Triple, plan: ModelPlan) -> Triple:
    """All of a small scan, which takes a third of the time of patches and is about as good."""
    patch = np.array(plan.window_voxels)
    whole = np.where(patch == 1, 1, np.maximum(size, patch))
    return as_triple(whole if whole.prod() <= (search_voxels(plan) or 0) else patch)


def _remove_lesser_pieces(
    indices: Indices,
    confidence: Confidence,
    grid: Geometry,
    checks: Mapping[int, Callable[[Floats], Flags]],
) -> None:
    """In classes that were one piece in every labelled case, which have `checks` of their place."""
    for index, box in class_boxes(indices):
        if index in checks:
            pieces = Pieces.of_class(indices[box], index)
            middles = pieces.boxes().mean(axis=1) - 0.5 + [side.start for side in box]
            near = checks[index](apply_map(grid.affine, middles[:, ::-1]))
            peaks = pieces.peak_logits(confidence[box]) * (near if near[1:].any() else 1)
            sizes = pieces.sizes() * (peaks >= _RIVAL_LOGIT * peaks.max())
            pieces.paint(indices[box], sizes < _RIVAL_SIZE * sizes.max(), 0)
