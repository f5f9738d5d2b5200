"""Spacing, patch size and U-Net levels. Arrays are x, y, z."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from segnet.model.networks import (
    fitted_patch,
    is_only_2d,
    output_margin,
    side_multiple,
    stride_product,
)
from segnet.planning.fingerprint import Fingerprint
from segnet.stored.plan import Level
from segnet.volumes.geometry import Floats, Triple, as_triple

Flags = NDArray[np.bool_]

THICK = 1.5  # An axis this much coarser than the finest is neither convolved nor halved.
VERY_THICK = 3  # Nor is anything interpolated along such an axis.
_CONTEXT = 0.85  # Of the structures' typical side.
_NEAR = 12  # Thicknesses of the thickest class.
_VOXELS_ACROSS = 5  # What the mean path through the thinnest class keeps.
_FINEST_ACROSS = 2  # What the finest parts of any class keep.
_WORTH = 1.2  # Less coarsening is not worth the blur of resampling.
_BLIND_COARSENING = 2  # The most, where strokes do not tell how thick a class is.
_SMALLEST_SIDE = 4  # Of the deepest feature map.
_FEWEST_SLICES = 4  # Across which a network can learn anything.
_APART, _FEW_SLICES = 4, 12  # Pixels from slice to slice, and slices that the structures span.
_HANDFUL = 5  # Cases. Their span may be twice the usual one, and a 3D network learns them by heart.
_BATCH, _FLAT_BATCH = 2, 8
_ANY_UNET = 32  # The largest product of planned strides.


@dataclass(frozen=True)
class Capacity:
    window_voxels: int
    widths: tuple[int, ...]
    blocks: tuple[int, ...] = ()  # Residual ones, for each level.

    def voxels_in_patch(self, flat: bool) -> int:
        return self.window_voxels * _BATCH // (_FLAT_BATCH if flat else _BATCH)


def flat_axes(data: Fingerprint) -> Flags:
    """Those along which a patch is one voxel: single slices, or a few very thick ones."""
    own = np.array(data.spacing_mm)
    slices = np.rint(data.extent_mm / own)
    flat: Flags = (slices <= 1) | ((slices < _FEWEST_SLICES) & (own > VERY_THICK * own.min()))
    return flat


def thick_axes(data: Fingerprint, spacing: Floats) -> Flags:
    """The axis, if any, whose slices are so far apart that one tells little of the next."""
    finest, middle, _ = np.sort(spacing)
    slices = np.divide(data.usual_foreground_mm or data.foreground_mm, spacing)
    has_plane = middle <= THICK * finest
    # A bulky organ goes on from slice to slice, and gains by 3D even then.
    is_doubtful = (data.cases <= _HANDFUL) & (2 * spacing > min(data.thinnest_mm))
    too_few = slices <= np.where(is_doubtful, 2 * _FEW_SLICES, _FEW_SLICES)
    thick: Flags = has_plane & (spacing > _APART * middle) & too_few
    return thick


def fine_axes(spacing: Floats, flat: Flags) -> Flags:
    fine: Flags = ~flat & (spacing <= THICK * min(spacing[~flat], default=0))
    return fine


def wanted_field_mm(data: Fingerprint, flat: Flags) -> Floats:
    """The structures, and equal room round them along the fine axes.

    Across thick slices it is only their own length: context pays less there. What is thin and
    spreads far, as vessels or scattered lesions do, is told by its near surroundings.
    """
    # Most slices cut the structures where they are smaller than their box.
    usual = data.usual_foreground_mm if flat.any() else ()
    own, drawn = np.array(data.spacing_mm), np.array(usual or data.foreground_mm)
    fine = fine_axes(own, flat)
    typical = drawn[fine].prod() ** (1 / max(fine.sum(), 1))
    roomy = np.minimum(drawn + fine * _CONTEXT * typical, _NEAR * data.thickest_mm)
    field: Floats = np.where(flat, own, np.minimum(roomy, data.extent_mm))
    return field


def spacing_for(data: Fingerprint, window_voxels: int, flat: Flags) -> Floats:
    """The scans' own spacing, with its finest axes coarsened until the field fits a patch."""
    own, field = np.array(data.spacing_mm), wanted_field_mm(data, flat)
    bulk = np.divide(data.thinnest_mm, _VOXELS_ACROSS)
    coarsest = np.maximum(own, np.minimum(bulk, data.finest_mm / _FINEST_ACROSS))
    if not data.thickness_known:
        coarsest = np.minimum(coarsest, _BLIND_COARSENING * own)
    finest = own[~flat].min(initial=own.max())
    while finest < coarsest[~flat & (own <= finest)].min(initial=math.inf) < math.inf:
        if np.prod(np.maximum(field / np.maximum(own, finest), 1)) <= window_voxels:
            break
        finest *= 1.02
    spacing: Floats = np.where(flat | (finest < _WORTH * own), own, float(f"{finest:.2g}"))
    return spacing


def patch_for(
    data: Fingerprint, spacing: Floats, capacity: Capacity, flat: Flags, multiple: int
) -> Triple:
    """The patch within the capacity that shows most of the wanted field, then of the scan."""
    voxels = capacity.voxels_in_patch(bool(flat.any()))
    scan = np.where(flat, 1, np.maximum(np.rint(data.extent_mm / spacing), 1))
    field = np.maximum(wanted_field_mm(data, flat) / spacing, 1)
    ideal = _scaled_to(field, multiple, np.maximum(scan, multiple), voxels)
    unit = np.array(stride_product(levels_for(as_triple(np.rint(ideal)), spacing, capacity)))
    unit = np.maximum(unit, multiple)
    sides = [
        {max(int(rounding(side / step)), 1) * step for rounding in (np.floor, np.ceil)}
        for side, step in zip(ideal, unit, strict=True)
    ]
    options = sorted(itertools.product(*sides), key=math.prod)
    fitting = [o for o in options if math.prod(o) <= 1.2 * voxels] or options[:1]
    return as_triple(min(fitting, key=lambda option: np.square(np.log(option / ideal)).sum()))


def batch_for(patch: Triple, capacity: Capacity) -> int:
    if 1 not in patch:
        return _BATCH
    return min(
        max(math.ceil(_BATCH * capacity.window_voxels / math.prod(patch)), _BATCH), _FLAT_BATCH
    )


def levels_for(patch: Triple, spacing: Floats, capacity: Capacity) -> tuple[Level, ...]:
    size, spacing = np.array(patch), spacing.copy()
    stride = np.ones(3, dtype=int)
    levels = []
    for width, blocks in itertools.zip_longest(capacity.widths, capacity.blocks, fillvalue=0):
        kernel = as_triple(np.where(fine_axes(spacing, size == 1) | (stride > 1), 3, 1))
        levels.append(Level(width=width, kernel=kernel, stride=as_triple(stride), blocks=blocks))
        roomy = size >= 2 * _SMALLEST_SIDE
        if not roomy.any():
            break
        stride = np.where(fine_axes(spacing, ~roomy), 2, 1)
        size, spacing = -(-size // stride), spacing * stride
    return tuple(levels)


def _scaled_to(shape: Floats, least: int, most: Floats, voxels: int) -> Floats:
    """Grow or shrink a shape to a number of voxels, with each side kept within its limits."""
    scaled = np.clip(shape * np.geomspace(1e3, 1e-3, 2000)[:, None], least, most)
    too_large = int(np.count_nonzero(scaled[:-1].prod(axis=1) > voxels))
    found: Floats = scaled[too_large]
    return found


def patch_for_network(
    data: Fingerprint,
    spacing: Floats,
    capacity: Capacity,
    flat: Flags,
    network: str,
    args: Mapping[str, Any],
) -> Triple:
    multiple = side_multiple(network, args) or 1
    patch = patch_for(data, spacing, capacity, flat, multiple)
    if not (rim := output_margin(network)):
        return patch
    sides = np.array(patch) // multiple * multiple + 2 * rim
    flat = np.rint(data.extent_mm / spacing) <= 1
    if is_only_2d(network) and not flat.any():
        flat[2 - np.argmax(spacing[::-1])] = True  # The thickest axis, or of equal ones z.
    return fitted_patch(network, args, np.where(flat, 1, sides).tolist())


def over_whole_scans(
    patch: Triple, data: Fingerprint, spacing_mm: object, network: str, args: Mapping[str, Any]
) -> Triple:
    """A side of 0 becomes that of the largest scan."""
    sizes = (
        data.largest_voxels
        if isinstance(spacing_mm, str)
        else np.divide(data.largest_mm, np.array(spacing_mm))
    )
    sides = np.maximum(np.rint(sizes), 1).astype(int)
    sides += 2 * output_margin(network) * (sides > 1)
    if side_multiple(network, args) is None:
        sides = -(-sides // _ANY_UNET) * _ANY_UNET
    return as_triple(np.where(patch, patch, fitted_patch(network, args, sides.tolist())))
