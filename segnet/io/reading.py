"""Reading scans and label maps from files, and from folders of DICOM files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from segnet.errors import UserError
from segnet.io import metaimage, nrrd
from segnet.io.dicom_files import (
    is_dicom,
    is_segmentation,
    no_scan,
    refuse_contours,
    segmentations,
    slice_files,
)
from segnet.io.formats import format_of, is_scan
from segnet.io.raw import COPY_AGAIN, RawVolume, ScanTags, check_geometry
from segnet.io.segments import Segment
from segnet.io.values import as_image, as_label_map
from segnet.volumes.geometry import Geometry
from segnet.volumes.volume import Image, LabelMap


def read_image(path: Path, series: str | None = None) -> Image:
    return as_image(read_raw(path, series), path)


def read_label_map(path: Path) -> LabelMap:
    return as_label_map(read_raw(path, as_labels=True), path)


def read_raw(path: Path, series: str | None = None, as_labels: bool = False) -> RawVolume:
    with _reading(path):
        stored = _read(path, series, as_labels)
    check_geometry(path, stored.geometry)
    return stored


def read_segment_names(path: Path) -> list[str] | None:
    """From the header alone. None unless it is a segmentation: 3D Slicer's, or a DICOM SEG."""
    if is_scan(path) and format_of(path) != "NRRD":
        return None
    with _reading(path):
        if is_scan(path):
            segments = nrrd.read_segments(path)
            return None if segments is None else [segment.name for segment in segments]
        if file := _dicom_seg_at(path):
            from segnet.io import dicom_seg

            return dicom_seg.read_names(file)
    return None


def read_segmentation(path: Path, scan: Geometry | None = None) -> tuple[RawVolume, list[Segment]]:
    """Layers and their segments. They may span only what is drawn, and are not put on `scan`."""
    with _reading(path):
        if file := _dicom_seg_at(path):
            from segnet.io import dicom_seg

            stored, segments = dicom_seg.read(file, scan)
        else:
            stored, segments = nrrd.read(path), nrrd.read_segments(path) or []
    check_geometry(path, stored.geometry)
    return stored, segments


def read_tags(path: Path, series: str | None = None, as_labels: bool = False) -> ScanTags:
    """From headers alone. Of a folder with a series and its SEG, `as_labels` asks for the SEG's."""
    with _reading(path):
        if not path.is_dir() and not is_dicom(path):
            return ScanTags()
        from segnet.io import dicom

        return dicom.read_tags((as_labels and _dicom_seg_at(path)) or path, series)


def files_of_scan(path: Path) -> list[Path]:
    """All the files that reading it would open."""
    with _reading(path):
        if path.is_dir():
            return slice_files(path)
        if not is_scan(path) or format_of(path) not in ("MetaImage", "NRRD"):
            return [path]
        module = nrrd if format_of(path) == "NRRD" else metaimage
        return list(dict.fromkeys([path, *module.data_files(path)]))


def check_name(path: Path) -> None:
    """A name that is not valid UTF-8 would abort the process inside ITK."""
    try:
        str(path).encode("utf-8")
    except UnicodeEncodeError as error:
        raise UserError(
            f"the name {str(path)!r} is not valid UTF-8", remedy="rename it."
        ) from error


def _dicom_seg_at(path: Path) -> Path | None:
    """Archives export each object into a folder of its own, which can stand for it."""
    if len(found := segmentations(path)) > 1:
        raise UserError(
            f"{path} holds {len(found)} DICOM SEG objects",
            details=[str(file) for file in found[:8]],
            remedy="name the file that is meant; or, if each is one structure, write {class} for "
            "the part of their paths that differs.",
        )
    return found[0] if found else None


def _read(path: Path, series: str | None, as_labels: bool) -> RawVolume:
    # The libraries of a format are imported only when it is met, to keep the start short.
    if path.is_dir() or is_dicom(path):
        if as_labels and _dicom_seg_at(path):
            return read_segmentation(path)[0]
        if is_segmentation(path):
            raise no_scan(path)
        if as_labels or path.is_file():
            refuse_contours(path)
        if path.is_file():
            raise UserError(
                f"{path} is one DICOM file, and may be one slice of many",
                remedy="give the folder that holds its series.",
            )
        from segnet.io import dicom

        return dicom.read(path, series)
    match format_of(path):
        case "MetaImage":
            return metaimage.read(path)
        case "NRRD":
            return nrrd.read(path)
        case "NIfTI":
            from segnet.io import nifti

            return nifti.read(path)
        case _:
            from segnet.io import pictures

            return pictures.read(path, as_labels)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    check_name(path)
    try:
        if path.is_symlink() and not path.exists():
            raise UserError(f"{path} is a link to a missing file", remedy="fetch or restore it.")
        if not path.exists():
            raise UserError(f"{path} does not exist", remedy="check the path.")
        yield
    except PermissionError as error:
        raise UserError(
            f"{error.filename} may not be read", remedy="correct its permissions."
        ) from error
    except (OSError, SyntaxError) as error:  # Pillow raises the second for a bad checksum.
        raise UserError(f"{path} cannot be read: {error}", remedy=COPY_AGAIN) from error
