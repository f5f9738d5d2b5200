"""Writing a model's mask in any format, with its classes' names in those that can hold them."""

from pathlib import Path

import numpy as np

from segnet.errors import UserError, need_extra
from segnet.io import nrrd
from segnet.io.formats import DICOM_SEG, SLICER, mask_extension
from segnet.io.reading import check_name, read_segmentation
from segnet.io.segments import Segment
from segnet.io.values import as_label_map
from segnet.io.writing import write_label_map
from segnet.labels.scheme import LabelScheme
from segnet.runtime.files import atomic_write
from segnet.volumes.alignment import pasted
from segnet.volumes.notices import collect_notices
from segnet.volumes.volume import LabelMap, label_type

_LONGEST_LABEL = 64  # Bytes, in DICOM.


def check_mask_format(suffix: str, classes: LabelScheme, scan: Path | None = None) -> None:
    """Refuse, before any work is done, what `write_mask` would refuse of this extension.

    With no `scan`, only what concerns all scans is checked: the extra, and the classes' names.
    """
    if suffix not in (DICOM_SEG, SLICER):
        return
    for name in classes.foreground_names:
        too_long = suffix == DICOM_SEG and len(name.encode()) > _LONGEST_LABEL
        if too_long or "\\" in name or not name.isprintable():
            raise UserError(
                f"a {suffix} file cannot hold the class's name {name!r}: it takes no backslash, "
                f"no control character, and in DICOM at most {_LONGEST_LABEL} bytes",
                remedy="choose another --format, such as nii.gz.",
            )
    if suffix == DICOM_SEG:
        need_extra("dicom", "writing DICOM SEG", "highdicom")
        if scan and not scan.is_dir():
            raise UserError(
                f"{scan} is no folder of DICOM files, and a DICOM SEG must refer to a series",
                remedy="give the series' folder, or choose another --format, such as seg.nrrd.",
            )


def write_mask(
    labels: LabelMap, path: Path, classes: LabelScheme, scan: Path, series: str | None = None
) -> None:
    """Write aside, read back, and rename. The path's extension picks the format.

    `labels` holds the values of `classes`, on the grid of `scan`. For DICOM
    SEG, `scan` is the series' folder, and `series` picks from it as data.series does.
    """
    suffix = mask_extension(path)
    if suffix not in (DICOM_SEG, SLICER):
        write_label_map(labels, path, scan)
        return
    check_name(path)
    check_mask_format(suffix, classes, scan)
    stored, names = classes.to_indices(labels), classes.foreground_names
    values = [own[0] for own in classes.values.values()]
    # Segments count from 1, and 0 is outside them all. Slicer's keep their values if these fit.
    if suffix == DICOM_SEG or values[0] != 0 or not 0 <= min(values) <= max(values) < 2**15:
        values = list(range(len(classes)))
    else:
        table = np.array(values, label_type(0, max(values)))
        stored = LabelMap(table[stored.array], stored.geometry)
    segments = [Segment(name, 0, value) for name, value in zip(names, values[1:], strict=True)]
    with atomic_write(path) as staged:
        if suffix == SLICER:
            nrrd.write_segmentation(stored, segments, staged)
        else:
            from segnet.io import dicom_seg_writing

            dicom_seg_writing.write(stored, names, staged, scan, series)
        _check_written(stored, staged, path)


def _check_written(labels: LabelMap, staged: Path, path: Path) -> None:
    try:
        with collect_notices():  # The scan's oddities were said already.
            written = as_label_map(read_segmentation(staged, labels.geometry)[0], path)
    except UserError as error:
        raise OSError(f"{path} was not written whole; is the disk full?") from error
    if not np.array_equal(pasted(written, labels.geometry).array, labels.array):
        raise OSError(f"{path} did not read back as it was written")
