"""Conversion between SimpleITK's images and segnet's."""

import logging
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from segnet.errors import UserError, counted
from segnet.volumes.geometry import Geometry, as_floats, as_triple
from segnet.volumes.volume import Image, LabelMap, label_type

log = logging.getLogger(__name__)


def geometry_of(source: sitk.Image | sitk.ImageFileReader) -> Geometry:
    """The grid of the first three axes. A 2D picture gets one slice."""
    dimensions = source.GetDimension()
    kept = min(dimensions, 3)
    direction = np.eye(3)
    direction[:kept, :kept] = np.reshape(source.GetDirection(), (dimensions, -1))[:kept, :kept]
    return Geometry(
        size=as_triple((*source.GetSize(), 1)[:3]),
        spacing_mm=(*source.GetSpacing(), 1.0)[:3],
        origin_mm=(*source.GetOrigin(), 0.0)[:3],
        direction=as_floats(direction),
        planar=dimensions == 2,
    )


def to_image(source: sitk.Image, name: object) -> Image:
    array = np.array(_voxels(source), dtype=np.float32, order="C")
    finite = np.isfinite(array)
    if not finite.all():
        if not finite.any():
            raise UserError(f"{name} holds no finite voxel", remedy="export the scan again.")
        unusable = counted(int(finite.size - finite.sum()), "voxel")
        log.warning("%s: %s with no finite value taken as background.", name, unusable)
        array[~finite] = array[finite].min()
    return Image(array, geometry_of(source))


def to_label_map(source: sitk.Image, name: object) -> LabelMap:
    channels = _voxels(source)
    if len(channels) != 1:
        raise UserError(
            f"{name} has {len(channels)} channels, and a label map must have one",
            remedy="export it with one whole number per voxel.",
        )
    array = channels[0]
    if array.dtype.kind == "f":
        rounded = np.rint(array)
        # Some writers store 1 as 0.9999999998. NaN fails the comparison too.
        if (broken := ~(np.abs(array - rounded) < 1e-3)).any():
            raise UserError(
                f"{name} has values that are no whole numbers, such as {array[broken][0]:.4g}, "
                f"in {counted(int(broken.sum()), 'voxel')}: it is an image, or was interpolated",
                remedy="give the label map as it was drawn, or resample it by nearest neighbour.",
            )
        array = rounded
    return LabelMap(array.astype(label_type(array.min(), array.max())), geometry_of(source))


def from_label_map(labels: LabelMap) -> sitk.Image:
    """A new image, so that no tag of the scan, such as a patient's name, comes along."""
    geometry = labels.geometry
    kept = 2 if geometry.planar else 3
    image = sitk.GetImageFromArray(labels.array[0] if geometry.planar else labels.array)
    image.SetSpacing(geometry.spacing_mm[:kept])
    image.SetOrigin(geometry.origin_mm[:kept])
    image.SetDirection(as_floats(geometry.axes[:kept, :kept]))
    return image


def _voxels(source: sitk.Image) -> NDArray[Any]:
    """A view shaped (channels, z, y, x). Components and a fourth axis both count as channels."""
    shape = geometry_of(source).shape
    view: NDArray[Any] = sitk.GetArrayViewFromImage(source)
    stacked = view.reshape(-1, *shape, source.GetNumberOfComponentsPerPixel())
    return np.moveaxis(stacked, -1, 1).reshape(-1, *shape)
