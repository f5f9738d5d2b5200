"""A teacher's labels for one preprocessed scan, cleaned by what people's labels have shown."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage

from segnet.inference.limits import USUAL_LIMITS
from segnet.inference.pieces import Flags, Indices, Pieces
from segnet.inference.search import focused
from segnet.inference.slabs import contested_parts
from segnet.inference.sliding_window import Member, probability_slabs
from segnet.inference.tiling import Tiling
from segnet.inference.windows import Windows, search_voxels
from segnet.labels.encoding import decode
from segnet.model.wrapper import NetworkWrapper
from segnet.stored.plan import ModelPlan
from segnet.transforms.preprocess import PreprocessedCase, class_points
from segnet.volumes.geometry import Floats, Geometry, Triple
from segnet.volumes.resampling import cut, sample
from segnet.volumes.volume import Image, LabelMap, cropped, drawn_part, label_type

_OVERLAP = 0.25
_RIVAL = 0.5  # A piece with this share of the largest one's voxels may as well be the true one.


def foreground_place(cases: Sequence[PreprocessedCase]) -> Floats:
    """Where the classes usually lie, in shares of a scan's x, y and z."""
    places = [
        (points.mean(axis=0) + 0.5) / case.image.geometry.size
        for case in cases
        for points in case.points[1:]
        if len(points)
    ]
    place: Floats = np.mean(places, axis=0) if places else np.full(3, 0.5)
    return place


def region_of(
    case: PreprocessedCase, usual: Floats, voxels: int, patch: Triple
) -> PreprocessedCase:
    """The scan, or a box of that many voxels round its strokes or else the `usual` place."""
    size, spacing = np.array(case.image.geometry.size), case.image.geometry.spacing_mm
    if size.prod() <= voxels:
        return case
    field_mm = np.multiply(patch, spacing)
    shape = np.where(np.equal(patch, 1), field_mm.max(), field_mm) / spacing
    boxes = np.clip(np.rint(np.geomspace(1e-3, size.max(), 1000)[:, None] * shape), patch, size)
    box = boxes[max(np.count_nonzero(boxes.prod(axis=1) <= voxels) - 1, 0)]
    middle = (foreground_place([case]) if case.sparse else usual) * size
    start = np.clip(np.rint(middle - box / 2), 0, size - box)
    return replace(case, image=cropped(case.image, start, start + box))


def pseudo_labelled(
    case: PreprocessedCase,
    teacher: NetworkWrapper,
    plan: ModelPlan,
    spacing_mm: tuple[float, ...] | None,
) -> PreprocessedCase:
    """A case like any other, with labels of that spacing. What a person drew in it stays."""
    own, scheme = case.image.geometry, teacher.scheme
    grid = own.at_spacing(spacing_mm) if spacing_mm else own
    encoding, strokes = scheme.encoding, None
    if case.sparse and case.ignored is not None:
        strokes = sample(cut(case.labels, grid.affine, grid.size, outside=case.ignored), grid.size)
    layers = _predicted(case.image, grid, teacher, plan)
    for layer, places in zip(encoding.layers, layers, strict=True):
        if strokes is None:
            _remove_small_pieces(places, layer.places_of(scheme.indices_of(plan.single_pieces)))
        else:
            drawn = encoding.places(strokes, layer).numpy()
            _agree_with_strokes(places, drawn, layer.ignored, layer.places_of(case.not_drawn))
    labels = drawn_part(LabelMap(encoding.targets(layers), grid))
    points = class_points(labels, scheme, own)
    return replace(case, labels=labels, points=points, centres=None, not_drawn=(), sparse=False)


@torch.no_grad()
def _predicted(
    image: Image, grid: Geometry, teacher: NetworkWrapper, plan: ModelPlan
) -> list[Indices]:
    """For each layer of the label scheme."""
    shape, scheme, members = plan.window_voxels[::-1], teacher.scheme, [Member(teacher)]
    whole = Tiling.of(torch.tensor(image.array), shape, teacher.output_shape(shape), _OVERLAP)
    windows = Windows(plan.window_voxels, _OVERLAP, search_voxels(plan))
    slabs = probability_slabs(focused(whole, members, windows, USUAL_LIMITS), members)
    layers = [np.zeros(grid.shape, label_type(0, len(own))) for own in scheme.by_layer]
    for box, slab in contested_parts(slabs, image.geometry.size, grid.size, scheme):
        for own, places in zip(scheme.encoding.by_layer(slab.nan_to_num()), layers, strict=True):
            decode(own, places[box])
    return layers


def _remove_small_pieces(indices: Indices, single: Sequence[int]) -> None:
    """In classes that were one piece in every labelled case."""
    for index, box in _boxes(indices):
        if index in single:
            pieces = Pieces.of_class(indices[box], index)
            sizes = pieces.sizes()
            pieces.paint(indices[box], sizes < _RIVAL * sizes.max(), 0)


def _agree_with_strokes(
    indices: Indices, strokes: Indices, ignored: int, not_drawn: Sequence[int]
) -> None:
    """A piece that no stroke touches is false, unless the class has several that are touched.

    Then it may be one more, such as a lesion that was passed over, and is taught neither way.
    """
    for index, box in _boxes(indices):
        if index not in not_drawn:
            pieces = Pieces.of_class(indices[box], index)
            touched: Flags = np.zeros(pieces.count + 1, bool)
            touched[pieces.numbers[strokes[box] == index]] = True
            pieces.paint(indices[box], ~touched, ignored if touched[1:].sum() > 1 else 0)
    # A class that was not drawn may lie under a stroke of the background.
    stays = (strokes == ignored) | ((strokes == 0) & np.isin(indices, not_drawn))
    np.copyto(indices, strokes, casting="unsafe", where=~stays)


def _boxes(indices: Indices) -> list[tuple[int, tuple[slice, ...]]]:
    return [(index, box) for index, box in enumerate(ndimage.find_objects(indices), 1) if box]
