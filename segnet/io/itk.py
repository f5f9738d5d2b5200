"""Reading with SimpleITK, and conversion between its images and segnet's."""

import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from segnet.errors import UserError
from segnet.io.raw import ASSUMED_SPACING, COPY_AGAIN, RawVolume, channels_first, check_size
from segnet.io.values import as_image
from segnet.volumes.geometry import Geometry, as_floats, as_triple
from segnet.volumes.volume import Image, LabelMap


def read(path: Path, image_io: str, copy: Path | None = None) -> RawVolume:
    """A mended `copy` is read in the file's place."""
    reader = sitk.ImageFileReader()
    reader.SetImageIO(image_io)
    reader.SetFileName(str(copy or path))
    try:
        reader.ReadImageInformation()
        check_size(path, reader.GetSize(), reader.GetNumberOfComponents())
        image = reader.Execute()
    except RuntimeError as error:
        # The cause comes last, after the addresses and functions that it has passed through.
        cause = " ".join(re.split(r"ERROR: |\(0x\w+\): |\[nrrd\] \w+: ", str(error))[-1].split())
        raise UserError(f"{path} cannot be read: {cause}", remedy=COPY_AGAIN) from error
    return _stored(image)


def to_image(source: sitk.Image, name: object) -> Image:
    return as_image(_stored(source), name)


def from_label_map(labels: LabelMap) -> sitk.Image:
    """A new image, so that no tag of the scan, such as a patient's name, comes along."""
    if labels.overlaps:
        raise ValueError("one value for each voxel cannot hold overlaps")
    return _placed(labels.array, labels.geometry)


def from_layers(layers: Iterable[NDArray[Any]], count: int, geometry: Geometry) -> sitk.Image:
    """With a component for each, if there are several. They may come one at a time."""
    first = next(each := iter(layers))
    if count == 1:
        return _placed(first, geometry)
    array = np.empty((*geometry.shape, count), first.dtype)
    for number, layer in enumerate(chain([first], each)):
        array = array.astype(np.promote_types(array.dtype, layer.dtype), copy=False)
        array[..., number] = layer
    return _placed(array, geometry)


def _placed(array: NDArray[Any], geometry: Geometry) -> sitk.Image:
    kept = 2 if geometry.planar else 3
    image = sitk.GetImageFromArray(array[0] if geometry.planar else array, array.ndim == 4)
    image.SetSpacing(geometry.spacing_mm[:kept])
    image.SetOrigin(geometry.origin_mm[:kept])
    image.SetDirection(as_floats(geometry.axes[:kept, :kept]))
    if not geometry.spacing_known:
        image.SetMetaData(ASSUMED_SPACING, "1")
    return image


def _stored(source: sitk.Image) -> RawVolume:
    geometry, components = _geometry_of(source), source.GetNumberOfComponentsPerPixel()
    return RawVolume(channels_first(sitk.GetArrayFromImage(source), geometry, components), geometry)


def _geometry_of(source: sitk.Image) -> Geometry:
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
        spacing_known=not source.HasMetaDataKey(ASSUMED_SPACING),
    )
