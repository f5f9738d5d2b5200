"""What the planner wants to know of each class in a case."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict
from scipy import ndimage

from segnet.data.modality import PERCENTILES, sampled_values
from segnet.labels.scheme import Counts, LabelScheme, count_values
from segnet.volumes.geometry import Triple, apply_map, as_triple
from segnet.volumes.overlaps import box_round, boxes_by_code
from segnet.volumes.volume import Box, Image, LabelMap, drawn_part

_SAMPLED = 2000
_NESTED, _WALL = 0.8, 0.2  # The least shares: of the inner class, and of the outer.
_TOP_SHARE = 1 - PERCENTILES[1] / 100


class ClassStats(BaseModel):
    """One class in one case."""

    model_config = ConfigDict(frozen=True)

    value: int  # The first of the class's values.
    voxels: int
    largest_piece: int  # In voxels.
    first: Triple  # The corners of its box, as indices of the scan.
    last: Triple
    runs: Triple  # Unbroken rows of its voxels along each axis. Many short ones mean a thin shape.
    short_runs: Triple  # A tenth of those rows have no more voxels than this.
    hollow: int = 0  # Its voxels that the rows leave out, since a class inside it has them.
    encloses: bool  # It has a cavity.
    intensities: tuple[tuple[float, float], ...]  # The `PERCENTILES` of each channel inside it.
    medians: tuple[float, ...]  # Of each channel inside it.
    # For each channel: a tenth of it lies above the scan's high percentile, or half of what does.
    bright: tuple[bool, ...]


def class_stats(scan: Image, labels: LabelMap, classes: LabelScheme) -> Iterator[ClassStats]:
    part = drawn_part(labels) if 0 in next(iter(classes.values.values())) else labels
    corner = np.rint(labels.geometry.to_indices @ part.geometry.affine)[:3, 3]
    to_scan = scan.geometry.to_indices @ labels.geometry.affine
    indices = classes.to_indices(part)
    boxes = boxes_by_code(indices)
    sizes = count_values(indices) if indices.overlaps else {}
    sizes.pop(len(classes), None)  # What is ignored is no class.
    cuts = np.percentile(sampled_values(scan), PERCENTILES[1], axis=1)
    top_voxels = _TOP_SHARE * scan.array[0].size / abs(np.linalg.det(to_scan))
    for index, values in list(enumerate(classes.values.values()))[1:]:
        if box := box_round(map(boxes.get, indices.codes_of([index]))):
            inside, first = (
                indices.inside([index], box),
                corner + [axis.start for axis in box[::-1]],
            )
            pieces = np.bincount(connected_components(inside)[0].ravel())[1:]
            places = apply_map(to_scan, first + _some_voxels(inside))
            x, y, z = np.rint(places).clip(0, np.array(scan.geometry.size) - 1).astype(int).T
            seen = scan.array[:, z, y, x].astype(float)
            above = (seen > cuts[:, None]).mean(axis=1)
            wall = _wall(inside, index, indices, box, sizes)
            runs = [_run_lengths(wall, axis) for axis in (2, 1, 0)]
            yield ClassStats(
                value=values[0],
                voxels=pieces.sum(),
                largest_piece=pieces.max(),
                first=as_triple(first),
                last=as_triple(corner + [axis.stop - 1 for axis in box[::-1]]),
                runs=as_triple([len(own) for own in runs]),
                short_runs=as_triple([np.percentile(own, 10, method="lower") for own in runs]),
                hollow=pieces.sum() - runs[0].sum(),
                encloses=_encloses(inside, labels.geometry.shape),
                intensities=np.percentile(seen, PERCENTILES, axis=1).T.tolist(),
                medians=np.median(seen, axis=1).tolist(),
                bright=((above > 0.1) | (above * pieces.sum() > top_voxels / 2)).tolist(),
            )


def connected_components(inside: NDArray[np.bool_]) -> tuple[NDArray[np.int32], int]:
    """Numbered, and their count. Corners join too: thin shapes often touch no more than that."""
    pieces, count = ndimage.label(inside, np.ones((3, 3, 3)))
    return pieces, count


def _wall(
    inside: NDArray[np.bool_], index: int, indices: LabelMap, box: Box, sizes: Counts
) -> NDArray[np.bool_]:
    """A class without those that lie inside it: a network must tell outlines so close apart.

    If they all but fill it, what is left is only where the outlines were drawn unlike.
    """
    others = {other for own in indices.overlaps.values() if index in own for other in own}
    wall = inside
    for other in (own for own in others if 0 < sizes.get(own, 0) < sizes[index]):
        shared = inside & indices.inside([other], box)
        if np.count_nonzero(shared) >= _NESTED * sizes[other]:
            wall = wall & ~shared
    return wall if wall is inside or np.count_nonzero(wall) >= _WALL * sizes[index] else inside


def _some_voxels(inside: NDArray[np.bool_]) -> NDArray[np.int_]:
    voxels = np.flatnonzero(inside)
    chosen = voxels[:: len(voxels) // _SAMPLED + 1]
    return np.stack(np.unravel_index(chosen, inside.shape)[::-1], axis=1)


def _run_lengths(inside: NDArray[np.bool_], axis: int) -> NDArray[np.intp]:
    ends = np.flatnonzero(np.diff(np.moveaxis(inside, axis, -1), prepend=False, append=False))
    return ends[1::2] - ends[::2]


def _encloses(inside: NDArray[np.bool_], scan_shape: Triple) -> bool:
    rim = [(int(side > 1),) * 2 for side in scan_shape]  # A single slice's cavities lie in it.
    return bool(ndimage.label(np.pad(~inside, rim, constant_values=True))[1] > 1)
