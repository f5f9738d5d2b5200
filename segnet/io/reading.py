"""Reading scans and label maps from files, and from folders of DICOM files."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from segnet.errors import UserError
from segnet.io.codec import Codec, Filled, Source
from segnet.io.exif import UPRIGHT
from segnet.io.formats import format_of, no_format
from segnet.io.raw import COPY_AGAIN, RawVolume, ScanTags, check_geometry, contradicts_itself
from segnet.io.segments import Segment, needs_scan
from segnet.io.values import as_image, as_label_map
from segnet.stored.style import ClassStyle
from segnet.volumes.geometry import Geometry
from segnet.volumes.volume import Image, LabelMap


def read_image(path: Path, series: str | None = None) -> Image:
    return as_image(read_raw(path, series), path)


def read_label_map(path: Path, trust_header: bool = True) -> LabelMap:
    return as_label_map(read_raw(path, as_labels=True, trust_header=trust_header), path)


def read_raw(
    path: Path, series: str | None = None, as_labels: bool = False, trust_header: bool = True
) -> RawVolume:
    """A caller that will not use the geometry need not `trust_header`, nor mind its faults."""
    with _reading(source := Source(path, series, as_labels)) as codec:
        if codec is None:
            raise no_format(path)
        stored = codec.read(source)
    check_geometry(path, stored.geometry)
    if stored.contradiction and trust_header:
        raise contradicts_itself(path, stored.contradiction, as_labels)
    return stored


def read_segment_names(path: Path) -> list[str] | None:
    """From the header alone. None unless it is a segmentation, with named segments."""
    with _reading(Source(path, as_labels=True)) as codec:
        return codec.read_names(path) if codec and codec.read_names else None


def read_segmentation(path: Path, scan: Geometry | None = None) -> tuple[RawVolume, list[Segment]]:
    """Layers and their segments. They may span only what is drawn, and are not put on `scan`."""
    with _reading(Source(path, as_labels=True)) as codec:
        if codec and codec.fill:
            raise needs_scan(path)
        if codec is None or codec.read_segments is None:
            raise UserError(f"{path} holds no named segments", remedy=COPY_AGAIN)
        stored, segments = codec.read_segments(path, scan)
    check_geometry(path, stored.geometry)
    return stored, segments


def read_segment_styles(path: Path) -> list[tuple[str, ClassStyle]]:
    """From the header alone: each segment's name, with its colour and codes."""
    with _reading(Source(path, as_labels=True)) as codec:
        return codec.read_styles(path) if codec and codec.read_styles else []


def holds_contours(path: Path) -> bool:
    """Such segments have no grid of their own, and are read with `fill_contours`."""
    with _reading(Source(path, as_labels=True)) as codec:
        return bool(codec and codec.fill)


def fill_contours(
    path: Path,
    scan: Geometry,
    scan_tags: ScanTags | None = None,
    wanted: Callable[[str], bool] = lambda name: True,
) -> Filled:
    """One structure at a time, on the scan's grid."""
    with _reading(Source(path, as_labels=True)) as codec:
        if codec is None or codec.fill is None:
            raise UserError(f"{path} holds no contours", remedy=COPY_AGAIN)
        yield from codec.fill(path, scan, scan_tags or ScanTags(), wanted)


def read_tags(path: Path, series: str | None = None, as_labels: bool = False) -> ScanTags:
    """From headers alone. Of a folder with a series and its SEG, `as_labels` asks for the SEG's."""
    with _reading(source := Source(path, series, as_labels)) as codec:
        return codec.read_tags(source) if codec and codec.read_tags else ScanTags()


def palette_key(path: Path) -> bytes | None:
    """Equal for pictures with one palette. It is empty for colour with none, and else None."""
    with _reading(Source(path, as_labels=True)) as codec:
        return codec.palette_key(path) if codec and codec.palette_key else None


def read_turn(path: Path) -> int:
    """The EXIF orientation by which a picture is turned as it is read."""
    with _reading(Source(path)) as codec:
        return codec.read_turn(path) if codec and codec.read_turn else UPRIGHT


def read_irregular_grid(path: Path, series: str | None = None) -> Geometry | None:
    """From headers alone. None unless the scan's slices are tilted or uneven."""
    with _reading(source := Source(path, series)) as codec:
        grid = codec.read_grid(source) if codec and codec.read_grid else None
    return grid if grid and grid.slices_mm else None


def files_of_scan(path: Path) -> list[Path]:
    """All the files that reading it would open."""
    with _reading(Source(path)) as codec:
        return list(dict.fromkeys(codec.files_read(path))) if codec else [path]


def check_name(path: Path) -> None:
    """A name that is not valid UTF-8 would abort the process inside ITK."""
    try:
        str(path).encode("utf-8")
    except UnicodeEncodeError as error:
        raise UserError(
            f"the name {str(path)!r} is not valid UTF-8", remedy="rename it."
        ) from error


@contextmanager
def _reading(source: Source) -> Iterator[Codec | None]:
    check_name(path := source.path)
    try:
        if path.is_symlink() and not path.exists():
            raise UserError(f"{path} is a link to a missing file", remedy="fetch or restore it.")
        if not path.exists():
            raise UserError(f"{path} does not exist", remedy="check the path.")
        row = format_of(source)
        yield row.codec if row else None
    except PermissionError as error:
        raise UserError(
            f"{error.filename} may not be read", remedy="correct its permissions."
        ) from error
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error}", remedy=COPY_AGAIN) from error
