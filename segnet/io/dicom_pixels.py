"""The values of DICOM slices. GDCM decodes all that does not lie plainly in its file."""

import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray

from segnet.io import itk
from segnet.io.dicom_headers import Instance, PlainPixels, Slice
from segnet.io.dicom_tags import damaged, parsing

_MEASURED = ("CT", "PT", "NM")  # Their values have a unit, however they are to be shown.
_OF_PIXELS = (
    "SamplesPerPixel", "PhotometricInterpretation", "PlanarConfiguration", "NumberOfFrames", "Rows",
    "Columns", "BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation", "PixelData",
)  # fmt: skip


def values_of(slices: Sequence[Slice]) -> NDArray[np.float32]:
    """(components, slices, y, x), each slice with its own slope and intercept."""
    by_file = defaultdict(list)
    for z, one in enumerate(slices):
        by_file[one.instance].append(z)
    array = None
    for instance, own in by_file.items():
        frames, is_scaled = _frames(instance, [slices[z].scale for z in own])
        if array is None:
            array = np.empty((len(frames), len(slices), *slices[0].size[::-1]), np.float32)
        if frames.shape != (len(array), *instance.shape):
            raise damaged(instance.file)
        for z in own:
            one = slices[z]
            (x, y), (width, height) = one.tile.corner if one.tile else (0, 0), one.size
            part = frames[:, one.frame, y : y + height, x : x + width]
            _scale_into(array[:, z], part, *((1.0, 0.0) if is_scaled else one.scale))
    return np.asarray(array)


def _scale_into(
    out: NDArray[np.float32], stored: NDArray[Any], slope: float, intercept: float
) -> None:
    if slope == 1 and intercept == 0:
        out[...] = stored
    elif slope == 1 and intercept.is_integer() and stored.itemsize <= 2:  # Exact in float32.
        np.add(stored, np.float32(intercept), out=out)
    else:
        out[...] = stored * slope + intercept


def _frames(instance: Instance, scales: Sequence[tuple[float, float]]) -> tuple[NDArray[Any], bool]:
    """(components, frames, y, x), and whether slope and intercept are applied already."""
    if instance.inverted and instance.tags.modality not in _MEASURED:
        return itk.read(instance.file, "GDCMImageIO").array, True  # It makes bone bright.
    if instance.plain:
        return _plain(instance, instance.plain), False
    if instance.inverted or (instance.frames > 1 and set(scales) != {(1, 0)}):
        return _decoded(instance.file), False
    return itk.read(instance.file, "GDCMImageIO").array, True


def _plain(instance: Instance, plain: PlainPixels) -> NDArray[Any]:
    frames, rows, columns = instance.shape
    values = np.fromfile(instance.file, plain.dtype, frames * rows * columns, offset=plain.offset)
    if values.size < frames * rows * columns:
        raise damaged(instance.file)
    if plain.spare_bits:
        values <<= plain.spare_bits
        values >>= plain.spare_bits
    return values.reshape(1, *instance.shape)


def _decoded(file: Path) -> NDArray[Any]:
    """From a copy with pixels alone, since ITK would invert them, or give all frames one scale."""
    with parsing(file):
        tags, bare = pydicom.dcmread(file, force=True), pydicom.Dataset()
        for name in (name for name in _OF_PIXELS if name in tags):
            bare.add(tags[name])
        bare.file_meta = pydicom.FileMetaDataset()
        bare.file_meta.TransferSyntaxUID = tags.file_meta.TransferSyntaxUID
        bare.SOPClassUID = pydicom.uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage
        bare.SOPInstanceUID = "1.2"
        if bare.PhotometricInterpretation == "MONOCHROME1":
            bare.PhotometricInterpretation = "MONOCHROME2"
    with tempfile.TemporaryDirectory() as folder:
        bare.save_as(copy := Path(folder, "copy.dcm"), enforce_file_format=True)
        return itk.read(file, "GDCMImageIO", copy).array
