"""Writing masks."""

import re
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from segnet.errors import UserError
from segnet.io import itk
from segnet.io.formats import extension, format_of, is_picture, is_scan
from segnet.io.reading import check_name, read_label_map
from segnet.runtime.files import atomic_write
from segnet.volumes.notices import collect_notices
from segnet.volumes.volume import LabelMap

_DETACHED = (".mhd", ".nhdr")
_OTHER_FORMAT = "choose another with --format, such as mha."


def files_of_mask(path: Path) -> list[Path]:
    """The files that writing it makes."""
    detached = path.suffix.lower() in _DETACHED
    return [path, _plain(path).with_suffix(".raw")] if detached else [path]


def write_label_map(labels: LabelMap, path: Path, scan: Path | None = None) -> None:
    """`scan` is the file whose grid the mask has."""
    check_name(path)
    with atomic_write(path) as staged, collect_notices():  # The scan's oddities were said already.
        if format_of(path) == "NIfTI":
            from segnet.io import nifti

            alike = scan and scan.is_file() and is_scan(scan) and format_of(scan) == "NIfTI"
            nifti.write(labels, staged, scan if alike else None)
        else:
            _write_by_itk(_for_picture(labels, path) if is_picture(path) else labels, staged)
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
                remedy=_OTHER_FORMAT,
            )


def _write_by_itk(labels: LabelMap, path: Path) -> None:
    detached = extension(path) in _DETACHED
    written = _plain(path) if detached else path
    if extension(path) == ".mhd":
        # ITK would take a % in any folder's name for a pattern, so a .mha is parted in two.
        whole = written.with_suffix(".mha")
        sitk.WriteImage(itk.from_label_map(labels), whole)
        header, _, voxels = whole.read_bytes().partition(b"ElementDataFile = LOCAL\n")
        whole.unlink()
        written.with_suffix(".raw").write_bytes(voxels)
        written.write_bytes(header + f"ElementDataFile = {written.stem}.raw\n".encode())
    else:
        sitk.WriteImage(itk.from_label_map(labels), written, not detached)
    written.replace(path)


def _plain(path: Path) -> Path:
    """A name for a data file that no reader takes for a pattern or a list."""
    return path.with_name(re.sub("^(?=LIST| )", "_", path.name.replace("%", "percent")))


def _for_picture(labels: LabelMap, path: Path) -> LabelMap:
    array = labels.array
    if array.min() < 0 or array.max() >= 2**16 or (format_of(path) == "PNG" and len(array) > 1):
        raise UserError(
            f"{path}: this format cannot hold the mask's slices or values", remedy=_OTHER_FORMAT
        )
    return labels if array.dtype == np.uint8 else LabelMap(array.astype(np.uint16), labels.geometry)
