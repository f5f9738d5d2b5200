"""Label files whose structures have names: 3D Slicer's .seg.nrrd, and DICOM SEG."""

import colorsys
from collections.abc import Iterable
from dataclasses import dataclass, field

from segnet.errors import UserError
from segnet.stored.style import ClassStyle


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


def colour(number: int) -> tuple[float, float, float]:
    """Red, green and blue, from 0 to 1. The golden ratio keeps any number of hues far apart."""
    return colorsys.hsv_to_rgb((0.618034 * (number - 1)) % 1, 0.7, 0.9)
