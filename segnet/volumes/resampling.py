"""All resampling. Labels are only ever looked up, so no arithmetic touches their values."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from segnet.config.plan import Triple
from segnet.devices import Device
from segnet.volumes.geometry import Floats, affine_map, apply_map, box_corners
from segnet.volumes.volume import Image, LabelMap, cropped

_SLAB_VALUES = 2**24
_HOST = Device(torch.device("cpu"), threads=1)


@dataclass(frozen=True)
class Cut:
    """The part of a volume that a window needs, and the map from the window's indices into it."""

    voxels: Tensor  # Floats from an image, integers from a label map.
    index_map: Tensor  # 3 x 4, in x, y, z.
    shift_map: Tensor | None = None  # 3 x 3, from a warp's millimetres.


def cut(
    volume: Image | LabelMap,
    window_affine: Floats,
    window: Triple,
    device: Device = _HOST,
    warp_mm: float = 0,
) -> Cut:
    """`window_affine` maps the window's x, y, z indices to millimetres in the patient.

    `warp_mm` leaves room for shifts of up to that length.
    """
    reach = apply_map(np.linalg.inv(volume.geometry.affine) @ window_affine, box_corners(window))
    room = warp_mm / np.array(volume.geometry.spacing_mm)
    start, stop = np.floor(reach.min(axis=0) - room), np.ceil(reach.max(axis=0) + room) + 1
    if isinstance(volume, LabelMap):
        labels = cropped(volume, start, stop)
        # A rim of background, which every place outside is clamped to.
        voxels, grid = device.send(np.pad(labels.array, 1)), labels.geometry
        last_step = affine_map(np.eye(3), 1)
    else:
        image = cropped(volume, start, stop)
        voxels, grid = device.send(image.array), image.geometry
        # grid_sample counts from -1 to 1, edge to edge.
        size = np.array(grid.size)
        last_step = affine_map(np.diag(2 / size), 1 / size - 1)
    from_mm = (last_step @ np.linalg.inv(grid.affine))[:3]
    shift_map = device.send(from_mm[:, :3].astype(np.float32)) if warp_mm else None
    return Cut(voxels, device.send((from_mm @ window_affine).astype(np.float32)), shift_map)


def sample(part: Cut, window: Triple, shifts_mm: Tensor | None = None) -> Tensor:
    """Resample on the cut's device, to (channels, z, y, x) or, for labels, (z, y, x).

    A warp's `shifts_mm` are shaped (3, z, y, x).
    """
    columns = part.index_map.T.reshape(4, 3, 1, 1, 1)
    x, y, z = (torch.arange(size, device=columns.device) for size in window)
    in_plane = columns[0] * x + (columns[1] * y[:, None] + columns[3])
    places = in_plane + columns[2] * z[:, None, None]
    if shifts_mm is not None and part.shift_map is not None:
        places += torch.tensordot(part.shift_map, shifts_mm, 1)
    if part.voxels.is_floating_point():
        grid = places.permute(1, 2, 3, 0)[None]
        return functional.grid_sample(part.voxels[None], grid, align_corners=False)[0]
    depth, height, width = part.voxels.shape
    i, j, k = (
        along.round_().clamp_(0, size - 1).long()
        for along, size in zip(places.unbind(), (width, height, depth), strict=True)
    )
    return part.voxels.flatten()[k.mul_(height).add_(j).mul_(width).add_(i)]


def resized(image: Image, size: Triple) -> Image:
    """The same field of view in another number of voxels."""
    if size == image.geometry.size:
        return image
    slabs = list(resized_slabs(torch.from_numpy(image.array), size))
    return Image(torch.cat(slabs, dim=1).numpy(), image.geometry.resized(size))


def resized_slabs(values: Tensor, size: Triple) -> Iterator[Tensor]:
    """Resize (channels, z, y, x) linearly, edge to edge, and yield a few slices at a time."""
    channels, depth, height, width = values.shape
    along_x, along_y, along_z = (
        _linear_weights(old, new).to(values.device)
        for old, new in zip((width, height, depth), size, strict=True)
    )
    slices = max(1, _SLAB_VALUES // (channels * max(size[0] * size[1], width * height)))
    for rows in along_z.split(slices):
        slab = (rows @ values.flatten(2)).unflatten(2, (height, width))
        yield along_y @ slab @ along_x.T


def _linear_weights(old: int, new: int) -> Tensor:
    """(new, old). When shrinking, the tent widens, so that every voxel counts and none aliases."""
    step = old / new
    centres = (torch.arange(new, dtype=torch.float64) + 0.5) * step - 0.5
    tent = (1 - (centres[:, None] - torch.arange(old)).abs() / max(step, 1)).clamp(min=0)
    return (tent / tent.sum(dim=1, keepdim=True)).float()
