"""Label files whose structures have names: 3D Slicer's .seg.nrrd, DICOM SEG and RTSTRUCT."""

import colorsys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from segnet.errors import UserError
from segnet.stored.style import ClassStyle, Code

TISSUE = Code(scheme="SCT", value="85756007", meaning="Tissue")  # Where nobody has said more.


@dataclass(frozen=True)
class Segment:
    name: str
    layer: int  # Segments that overlap lie in different layers.
    value: int | None  # None where each segment has a layer to itself, as before Slicer 4.11.
    style: ClassStyle = field(default_factory=ClassStyle)


def as_values(names: Iterable[str]) -> dict[str, int] | None:
    """Classes that were given no names are called after their values. None for other names."""
    names = list(names)
    if not all(name.removeprefix("-").isdecimal() for name in names):
        return None
    return {name: int(name) for name in names}


def check_names(names: Iterable[str], suffix: str, most_bytes: int | None = None) -> None:
    for name in names:
        if most_bytes and len(name.encode()) > most_bytes:
            rule = f"at most {most_bytes} bytes"
        elif "\\" in name or not name.isprintable():
            rule = "no backslash and no control character"
        else:
            continue
        raise UserError(
            f"a {suffix} file cannot hold the class's name {name!r}: it takes {rule}",
            remedy="choose another --format, such as nii.gz.",
        )


def needs_scan(path: Path) -> UserError:
    return UserError(
        f"{path} is an RTSTRUCT, whose contours give voxels only with their scan",
        remedy="give its series too: in data.images, or with --images.",
    )


def colour_of(segment: Segment, number: int) -> tuple[int, ...]:
    """Red, green and blue, to 255. With none set, the golden ratio keeps the hues far apart."""
    usual = as_hex(colorsys.hsv_to_rgb((0.618034 * (number - 1)) % 1, 0.7, 0.9))
    return tuple(bytes.fromhex((segment.style.colour or usual)[1:]))


def as_hex(parts: Iterable[float]) -> str:
    """From red, green and blue between 0 and 1."""
    return "#" + bytes(round(255 * min(max(float(part), 0), 1)) for part in parts).hex()
