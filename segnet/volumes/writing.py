"""Writing masks."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from segnet.errors import UserError
from segnet.files import written_aside
from segnet.volumes import itk
from segnet.volumes.formats import extension
from segnet.volumes.reading import read_label_map
from segnet.volumes.volume import LabelMap

_DETACHED = (".mhd", ".nhdr")


def files_of_mask(path: Path) -> list[Path]:
    """The files that `write_label_map` makes."""
    return [path, path.with_suffix(".raw")] if extension(path) in _DETACHED else [path]


def write_label_map(labels: LabelMap, path: Path) -> None:
    with written_aside(path) as staged:
        sitk.WriteImage(itk.from_label_map(labels), staged, extension(path) not in _DETACHED)
        # ITK reports neither a NIfTI file cut by a full disk nor a grid that it had to change.
        try:
            written = read_label_map(staged)
        except UserError as error:
            raise OSError(f"{path} was not written whole; is the disk full?") from error
        if not np.array_equal(written.array, labels.array):
            raise OSError(f"{path} did not read back as it was written")
        if not written.geometry.matches(labels.geometry):
            raise UserError(
                f"{path}: this format cannot hold the scan's grid",
                details=[f"scan: {labels.geometry}", f"file: {written.geometry}"],
                remedy="choose another with --format, such as mha.",
            )
