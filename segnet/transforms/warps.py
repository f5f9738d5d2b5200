"""Which warps a patch gets: the config's, or else the plan's own."""

from collections.abc import Iterator

import numpy as np

from segnet.runtime.devices import Device
from segnet.stored.plan import AXES, AugmentationPlan, ElasticPlan
from segnet.transforms.fields import Field, draw_lens, draw_warp, shares_of_patch, shares_of_scan
from segnet.transforms.preprocess import PreprocessedCase
from segnet.transforms.sampling import class_point
from segnet.volumes.geometry import Floats, Triple, apply_map

_GENTLE = ElasticPlan(cells=3, sigma_voxels=6, probability=0.3)  # Over a patch, at full strength.
_GENTLE_SIDE = 64  # Over a smaller patch, shifts as long would tear the anatomy.
# At full distortion: the further share of patches that are warped, and the share under a lens.
_MORE_WARPED, _UNDER_LENS, _MAGNIFICATION = 0.4, 0.6, 2.0


def draw_warps(
    case: PreprocessedCase,
    how: AugmentationPlan,
    where: Floats,
    patch: Triple,
    random: np.random.Generator,
    device: Device,
) -> Iterator[Field]:
    """Their shifts add up. `where` maps the patch's indices to millimetres."""
    grid = case.image.geometry
    if how.elastic:
        if random.random() < how.elastic.probability:
            shares = shares_of_scan(grid, where, patch)
            yield draw_warp(how.elastic, grid, case.voxel_mm, shares, random, device)
        return
    if how.strength and random.random() < _GENTLE.probability + how.distortion * _MORE_WARPED:
        shortest = min((patch[AXES.index(own)] for own in how.fine_axes), default=1)
        reach = case.voxel_mm * max(how.strength, how.distortion) * min(shortest / _GENTLE_SIDE, 1)
        shares = shares_of_patch(patch)
        yield draw_warp(_GENTLE, grid, reach, shares, random, device, how.fine_axes)
    is_under_lens = how.distortion and how.fine_axes and random.random() < _UNDER_LENS
    if is_under_lens and (point := class_point(case, random)) is not None:
        centre = apply_map(np.linalg.inv(where) @ grid.affine, point)
        magnification = _MAGNIFICATION**how.distortion
        yield draw_lens(centre, magnification, where, patch, how.fine_axes, random, device)
