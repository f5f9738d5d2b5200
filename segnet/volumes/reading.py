"""Reading scans and label maps from files."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import SimpleITK as sitk

from segnet.errors import UserError, crossed
from segnet.volumes import itk, metaimage, nifti
from segnet.volumes.formats import ITK_READERS, extension
from segnet.volumes.geometry import Geometry
from segnet.volumes.volume import Image, LabelMap


def read_header(path: Path) -> tuple[Geometry, int]:
    """A file's grid and number of channels, without its voxels."""
    with _opened(path) as reader:
        channels = reader.GetNumberOfComponents() * math.prod(reader.GetSize()[3:])
        return itk.geometry_of(reader), channels


def read_image(path: Path) -> Image:
    return itk.to_image(_read(path), path)


def read_label_map(path: Path) -> LabelMap:
    return itk.to_label_map(_read(path), path)


def files_of_scan(path: Path) -> list[Path]:
    """The file and, if it is a header, the file of voxels that goes with it."""
    if ITK_READERS[extension(path)] == "MetaImageIO":
        return [path, metaimage.data_file(path) or path]
    if extension(path) == ".nhdr":
        names = re.findall(rb"^data ?file: *(.+?)\s*$", path.read_bytes(), re.MULTILINE)
        return [path, *(path.parent / os.fsdecode(name) for name in names)]
    return [path]


def _read(path: Path) -> sitk.Image:
    with _opened(path) as reader:
        voxels = math.prod(reader.GetSize())
        if reader.GetImageIO() == "MetaImageIO":
            sample_bytes = sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
            metaimage.check_whole(path, voxels * reader.GetNumberOfComponents() * sample_bytes)
        elif reader.GetImageIO() == "NiftiImageIO":
            start, bits = (int(float(reader.GetMetaData(key))) for key in ("vox_offset", "bitpix"))
            nifti.check_whole(path, start + voxels * bits // 8)
        return reader.Execute()


@contextmanager
def _opened(path: Path) -> Iterator[sitk.ImageFileReader]:
    if not path.is_file():
        raise UserError(f"{path} does not exist", remedy="check the path.")
    reader = sitk.ImageFileReader()
    reader.SetImageIO(ITK_READERS[extension(path)])
    try:
        # A name that is not valid UTF-8 would abort the process inside ITK.
        reader.SetFileName(str(path).encode("utf-8").decode("utf-8"))
        reader.ReadImageInformation()
        if reader.GetDimension() < 2 or 0 in reader.GetSize():
            raise UserError(f"{path} holds no picture: its size is {crossed(reader.GetSize())}")
        yield reader
    except UnicodeEncodeError as error:
        raise UserError(f"the name {path!r} is not valid UTF-8", remedy="rename it.") from error
    except (RuntimeError, OSError) as error:
        cause = str(error).strip().rpartition("ERROR: ")[2].replace("\n", " ")
        raise UserError(
            f"{path} cannot be read: {cause}", remedy="copy or export the scan again."
        ) from error
