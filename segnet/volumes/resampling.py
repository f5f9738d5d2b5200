"""All resampling. Labels are only ever looked up, so no arithmetic touches their values."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from segnet.runtime.devices import Device
from segnet.volumes.geometry import Floats, Triple, affine_map, apply_map, box_corners
from segnet.volumes.volume import Image, LabelMap, cropped

_SLAB_VALUES = 2**21  # Such a slab stays in the processor's cache.
_NO_TILT = 1e-6  # Voxels across a patch. The rounding of an oblique grid's map stays below it.
_BAND, _ALL = 128, slice(None)
_HOST = Device(torch.device("cpu"), threads=1)


@dataclass(frozen=True)
class Cut:
    """The part of a volume that a patch needs, and the map from the patch's indices into it."""

    voxels: Tensor  # Floats from an image, integers from a label map.
    index_map: Tensor  # 3 x 4, in x, y, z.
    shift_map: Tensor | None = None  # 3 x 3, from a warp's millimetres.
    level: bool = False  # The patch's slices are parallel to the volume's, one right above another.


def cut(
    volume: Image | LabelMap,
    patch_affine: Floats,
    patch: Triple,
    device: Device = _HOST,
    warp_mm: float = 0,
    outside: int = 0,
) -> Cut:
    """`patch_affine` maps the patch's x, y, z indices to millimetres in the patient.

    `warp_mm` leaves room for shifts of up to that length. Beyond a label map, all is `outside`.
    """
    to_volume = volume.geometry.to_indices @ patch_affine
    reach = apply_map(to_volume, box_corners(patch))
    room = warp_mm / np.array(volume.geometry.spacing_mm)
    start, stop = np.floor(reach.min(axis=0) - room), np.ceil(reach.max(axis=0) + room) + 1
    if isinstance(volume, LabelMap):
        labels = cropped(volume, start, stop)
        # A rim, which every place outside is clamped to.
        voxels, grid = (
            device.send(np.pad(labels.array, 1, constant_values=outside)),
            labels.geometry,
        )
        last_step = affine_map(np.eye(3), 1)
    else:
        image = cropped(volume, start, stop)
        voxels, grid = device.send(image.array), image.geometry
        # grid_sample counts from -1 to 1, edge to edge.
        size = np.array(grid.size)
        last_step = affine_map(np.diag(2 / size), 1 / size - 1)
    from_mm = (last_step @ np.linalg.inv(grid.affine))[:3]
    shift_map = device.send(from_mm[:, :3].astype(np.float32)) if warp_mm else None
    across = np.abs(to_volume[:3, :3]) * np.subtract(patch, 1)
    level = bool(max(*across[2, :2], *across[:2, 2]) < _NO_TILT)
    return Cut(voxels, device.send((from_mm @ patch_affine).astype(np.float32)), shift_map, level)


def sample(part: Cut, patch: Triple, shifts_mm: Tensor | None = None) -> Tensor:
    """Resample on the cut's device, to (channels, z, y, x) or, for labels, (z, y, x).

    A warp's `shifts_mm` are shaped (3, z, y, x).
    """
    columns = part.index_map.T.reshape(4, 3, 1, 1, 1)
    x, y, z = (torch.arange(size, device=columns.device) for size in patch)
    in_plane = columns[0] * x + (columns[1] * y[:, None] + columns[3])
    if part.level and shifts_mm is None:
        heights = columns[2, 2, 0, 0] * z + columns[3, 2, 0, 0]
        return _by_slices(part.voxels, in_plane[:2, 0], heights)
    places = in_plane + columns[2] * z[:, None, None]
    if shifts_mm is not None and part.shift_map is not None:
        places += torch.tensordot(part.shift_map, shifts_mm, 1)
    if part.voxels.is_floating_point():
        grid = places.permute(1, 2, 3, 0)[None]
        return functional.grid_sample(part.voxels[None], grid, align_corners=False)[0]
    depth, height, width = part.voxels.shape
    i, j, k = map(_nearest, places.unbind(), (width, height, depth))
    return part.voxels.flatten()[k.mul_(height).add_(j).mul_(width).add_(i)]


def _by_slices(voxels: Tensor, places: Tensor, heights: Tensor) -> Tensor:
    """As in 3D, but several times faster, since all slices share their `places`, (2, y, x)."""
    depth, height, width = voxels.shape[-3:]
    if not voxels.is_floating_point():
        i, j = map(_nearest, places.unbind(), (width, height))
        slices = voxels.flatten(1).index_select(0, _nearest(heights, depth))
        within = j.mul_(width).add_(i).flatten().expand(len(slices), -1)
        return slices.gather(1, within).view(-1, *places.shape[1:])
    grid = places.permute(1, 2, 0).contiguous()[None]
    slices = functional.grid_sample(voxels.flatten(0, 1)[None], grid, align_corners=False)
    apart = ((heights[:, None] + 1) * depth - 1) / 2 - torch.arange(depth, device=voxels.device)
    blended = (1 - apart.abs()).clamp(min=0) @ slices.view(len(voxels), depth, -1)
    return blended.view(len(voxels), -1, *places.shape[1:])


def _nearest(places: Tensor, size: int) -> Tensor:
    return places.round_().clamp_(0, size - 1).long()


def resized(image: Image, size: Triple) -> Image:
    """The same field of view in another number of voxels."""
    if size == image.geometry.size:
        return image
    values = torch.from_numpy(image.array)
    result, done = np.empty((len(values), *size[::-1]), np.float32), 0
    for slab in resized_slabs([values], image.geometry.size, size):
        result[:, done : done + slab.shape[1]] = slab.numpy()
        done += slab.shape[1]
    return Image(result, image.geometry.resized(size))


def resized_slabs(
    slabs: Iterable[Tensor], old: Triple, new: Triple, cubic: bool = False
) -> Iterator[Tensor]:
    """Resize, edge to edge, a volume that comes and goes a few slices at a time.

    Slabs are (channels, z, y, x), in the order of z. Only the slices still needed are held.
    """
    along_z = _weights(old[2], new[2], cubic)
    reached = along_z.numpy() != 0
    # A new slice that falls on an old one needs fewer than its neighbours do.
    starts = np.minimum.accumulate(reached.argmax(axis=1)[::-1])[::-1]
    stops = np.maximum.accumulate(old[2] - reached[:, ::-1].argmax(axis=1))
    area = max(old[0] * old[1], new[0] * new[1])
    held: Tensor | None = None
    first = done = 0  # The first slice that is held, and the next that is due.
    for slab in slabs:
        held = slab if held is None or not held.numel() else torch.cat([held, slab], dim=1)
        ready = int(np.searchsorted(stops, first + held.shape[1], side="right"))
        while done < ready:
            end = min(done + slices_per_slab(len(held) * area), ready)
            start, stop = int(starts[done]), int(stops[end - 1])
            part = held[:, start - first : stop - first]
            if old[2] != new[2]:
                rows = along_z[done:end, start:stop].to(part.device)
                part = (rows @ part.flatten(2)).unflatten(2, part.shape[2:])
            yield _resized_in_plane(part, (new[1], new[0]), cubic)
            done = end
        needed = int(starts[done]) if done < new[2] else old[2]
        spent = min(needed - first, held.shape[1])
        held, first = held[:, spent:], first + spent


def slices_per_slab(values_per_slice: int) -> int:
    return max(_SLAB_VALUES // values_per_slice, 1)


def resized_where(
    slab: Tensor, shape: tuple[int, int], wanted: Tensor
) -> tuple[tuple[slice, slice], Tensor]:
    """A box of the slab as the cubic spline resizes it to `shape`, and that box's y and x.

    It holds all that depends on a `wanted` voxel of the slab's (y, x), of which there must be one.
    """
    box = []
    for axis, new in enumerate(shape):
        old, (places,) = wanted.shape[axis], wanted.any(dim=1 - axis).nonzero(as_tuple=True)
        if old == new:
            box.append(slice(int(places[0]), int(places[-1]) + 1))
        else:
            box.append(_reached(int(places[0]), int(places[-1]) + 1, old, new))
    y, x = box
    return (y, x), _resized_rows(_resized_rows(slab.mT, shape[1], x).mT, shape[0], y)


def _resized_rows(values: Tensor, new: int, rows: slice) -> Tensor:
    """Band by band, since most of the weights are 0."""
    old, bands = values.shape[-2], []
    if old == new:
        return values[..., rows, :]
    for first in range(rows.start, rows.stop, _BAND):
        band = slice(first, min(first + _BAND, rows.stop))
        needed = _reached(band.start, band.stop, new, old)
        weights = _weights(old, new, True, band, needed).to(values.device)
        bands.append(weights @ values[..., needed, :])
    return torch.cat(bands, dim=-2)


def _reached(start: int, stop: int, size: int, other: int) -> slice:
    """The voxels of another size that the cubic spline ties to these, whichever is resized."""
    step = other / size
    reach = 2 * max(step, 1)
    first, last = (start + 0.5) * step - 0.5 - reach, (stop - 0.5) * step - 0.5 + reach
    return slice(max(math.ceil(first), 0), min(math.floor(last) + 1, other))


def _resized_in_plane(slab: Tensor, shape: tuple[int, int], cubic: bool) -> Tensor:
    if slab.shape[2:] == shape:
        return slab
    if shape[1] == 1:  # torch's antialiasing mixes up the rows of a single column.
        along_y = _weights(slab.shape[2], shape[0], cubic).to(slab.device)
        return along_y @ slab @ _weights(slab.shape[3], 1, cubic).T.to(slab.device)
    shrinks = shape[0] < slab.shape[2] or shape[1] < slab.shape[3]
    planes = slab.reshape(-1, 1, *slab.shape[2:])
    # Only with antialiasing is torch's cubic the one of `_weights`.
    mode = "bicubic" if cubic else "bilinear"
    planes = functional.interpolate(planes, shape, mode=mode, antialias=shrinks or cubic)
    return planes.view(*slab.shape[:2], *shape)


def _weights(old: int, new: int, cubic: bool, rows: slice = _ALL, columns: slice = _ALL) -> Tensor:
    """(new, old), of a tent or a Catmull-Rom spline. When shrinking it widens, against aliasing."""
    step = old / new
    centres = (torch.arange(new, dtype=torch.float64)[rows] + 0.5) * step - 0.5
    apart = (centres[:, None] - torch.arange(old)[columns]).abs() / max(step, 1)
    near, far = (1 - apart).clamp(min=0), (2 - apart).clamp(min=0)
    weights = far**2 * (far - 1) / 2 - near**2 * (2 * near - 1) if cubic else near
    return (weights / weights.sum(dim=1, keepdim=True)).float()
