"""Joining the label files of a case into one label map on its scan's grid."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from segnet.cases.case import Case
from segnet.cases.classes import Classes, count_values
from segnet.cases.structures import Mask, painted
from segnet.config.schema import Data
from segnet.errors import UserError, listed
from segnet.volumes.alignment import aligned_labels, paired_by_voxel
from segnet.volumes.formats import is_picture
from segnet.volumes.geometry import Geometry
from segnet.volumes.reading import read_label_map, read_segment_names, read_segmentation
from segnet.volumes.remarks import notice
from segnet.volumes.segments import as_values
from segnet.volumes.stored import COPY_AGAIN, Stored
from segnet.volumes.values import as_label_map, check_drawn
from segnet.volumes.volume import LabelMap


def read_labels(case: Case, scan: Geometry | None, data: Data) -> LabelMap:
    """The user's label values. With no `scan`, a label map keeps its own grid."""
    if case.label is None:
        return painted(_masks(case, scan, data), data)
    if (names := read_segment_names(case.label)) is not None:
        if not data.classes and (values := as_values(names)):
            data = data.model_copy(update={"classes": {n: (v,) for n, v in values.items()}})
        return painted(_segments(case.label, scan, data), data)
    labels = read_label_map(case.label)
    counts = count_values(labels)
    if data.classes:
        doubtful = bool(Classes.declared(data).strays(counts))
    else:
        doubtful = len(counts) > max(2, data.num_classes or 0)
    if doubtful:
        check_drawn(labels, case.label)
    return _on_scan(labels, case.label, case, scan, data)


def named_masks(case: Case, scan: Geometry | None, data: Data) -> Iterator[Mask]:
    return _segments(case.label, scan, data) if case.label else _masks(case, scan, data)


def _on_scan(
    labels: LabelMap, path: Path, case: Case, scan: Geometry | None, data: Data
) -> LabelMap:
    if scan is None:
        return labels
    pictures = [is_picture(file) for file in (path, next(iter(case.images.values())))]
    if data.trust_headers and not any(pictures):
        return aligned_labels(labels, scan, path)
    if data.trust_headers and not all(pictures) and not scan.planar:
        notice("PNG and TIFF files have no place, so these pair voxel by voxel", path)
    return paired_by_voxel(labels, scan, path)


def _masks(case: Case, scan: Geometry | None, data: Data) -> Iterator[Mask]:
    for name, path in case.structures.items():
        if read_segment_names(path) is not None:
            yield (mask := _only_segment(name, path, scan, data))
            scan = mask.geometry
            continue
        labels = read_label_map(path)
        values = set(count_values(labels)) - {0}
        # A mask of 0 and 255 is a structure, even if 255 is the ignore value.
        ignored = data.ignore_label if len(values) > 1 else None
        if len(values - {ignored}) > 1:
            check_drawn(labels, path)
            raise UserError(
                f"{path} holds the values {listed(sorted(values))}, and is to be one structure",
                remedy="give each structure a mask with one value besides 0.",
            )
        labels = _on_scan(labels, path, case, scan, data)
        scan = labels.geometry
        yield Mask(name, path, (labels.array != 0) & (labels.array != ignored), scan)
        if ignored in values:
            yield Mask("ignore", path, labels.array == ignored, scan)


def _only_segment(name: str, path: Path, scan: Geometry | None, data: Data) -> Mask:
    """The file's name says which structure it is, whatever the segment is called."""
    masks = _segments(path, scan, data)
    nothing = next(masks)
    if len(drawn := [mask for mask in masks if mask.inside.any()]) > 1:
        raise UserError(
            f"{path} holds {listed(mask.name for mask in drawn)}, and is to be one structure",
            remedy="take {class} out of data.labels to match segments by their own names.",
        )
    return replace(drawn[0] if drawn else nothing, name=name)


def _segments(path: Path, scan: Geometry | None, data: Data) -> Iterator[Mask]:
    """An empty background comes first, so that there is a grid even with no segment."""
    stored, segments = read_segmentation(path, scan)
    grid = scan or stored.geometry
    nothing = np.zeros(grid.shape, bool)
    yield Mask("background", path, nothing, grid)
    if stored.geometry.size == (1, 1, 1):  # Slicer's way to save segments that are all empty.
        yield from (Mask(segment.name, path, nothing, grid) for segment in segments)
        return
    if any(segment.layer >= len(stored.array) for segment in segments):
        raise UserError(f"{path} has fewer layers than its segments use", remedy=COPY_AGAIN)
    for number, layer in enumerate(stored.array):
        labels = as_label_map(Stored(layer[None], stored.geometry), path)
        own = [segment for segment in segments if segment.layer == number]
        named = {0, *(segment.value for segment in own)}
        if None not in named and (nameless := sorted(set(count_values(labels)) - named)):
            raise UserError(
                f"{path}: value {listed(nameless)} belongs to no segment",
                remedy="save the segmentation again in 3D Slicer.",
            )
        if data.trust_headers:
            array = aligned_labels(labels, grid, path, boxed=True).array
        else:
            array = paired_by_voxel(labels, grid, path).array
        for segment in own:
            inside = array != 0 if segment.value is None else array == segment.value
            yield Mask(segment.name, path, inside, grid)
