"""DICOM series: a folder of slices, or of enhanced files."""

import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray

from segnet.errors import UserError
from segnet.io import itk
from segnet.io.codec import Codec, Source
from segnet.io.dicom_files import is_dicom, refuse_contours, slice_files
from segnet.io.dicom_series import Slice, any_slice, chosen, stacked
from segnet.io.dicom_tags import parsing, scan_tags
from segnet.io.raw import RawVolume, ScanTags
from segnet.io.suv import suv_factors
from segnet.volumes.notices import warn

_MEASURED = ("CT", "PT")  # Their values have a unit, however they are to be shown.


def claims(source: Source) -> bool:
    return source.path.is_dir() or is_dicom(source.path)


def read(source: Source) -> RawVolume:
    folder = source.path
    if source.as_labels or folder.is_file():
        refuse_contours(folder)
    if folder.is_file():
        raise UserError(
            f"{folder} is one DICOM file, and may be one slice of many",
            remedy="give the folder that holds its series.",
        )
    slices, geometry = stacked(folder, chosen(folder, source.series))
    if not geometry.spacing_known:
        warn("the DICOM files give no spacing or thickness, so sizes are in voxels", folder)
    if not slices[0].has_axes and not geometry.planar:
        warn("the DICOM files give no ImageOrientationPatient, so axial is assumed", folder)
    places = defaultdict(list)
    for z, one in enumerate(slices):
        places[one.file].append(z)
    array = None
    # File by file, since each may have its own slope and intercept.
    for own in places.values():
        part = _pixels(slices[own[0]])
        array = np.empty((len(part), *geometry.shape), np.float32) if array is None else array
        for z in own:
            array[:, z] = part[:, slices[z].frame]
    array = np.asarray(array)
    if slices[0].modality == "PT" and not source.as_labels:
        factors = suv_factors(folder, list(places))
        array *= np.array([factors[one.file] for one in slices], np.float32)[:, None, None]
    return RawVolume(array, geometry)


def read_tags(source: Source) -> ScanTags:
    path = source.path
    return scan_tags(any_slice(path, source.series).file if path.is_dir() else path)


def files_read(path: Path) -> list[Path]:
    return slice_files(path) if path.is_dir() else [path]


def _pixels(one: Slice) -> NDArray[Any]:
    if not (one.inverted and one.modality in _MEASURED):
        return itk.read(one.file, "GDCMImageIO").array
    # ITK would invert the stored values before it scales them, which suits X-rays alone.
    with tempfile.TemporaryDirectory() as folder:
        with parsing(one.file):
            tags = pydicom.dcmread(one.file, force=True)
            tags.PhotometricInterpretation = "MONOCHROME2"
        tags.save_as(copy := Path(folder, "copy.dcm"))
        return itk.read(one.file, "GDCMImageIO", copy).array


CODEC = Codec(read, files_read=files_read, read_tags=read_tags, claims=claims)
