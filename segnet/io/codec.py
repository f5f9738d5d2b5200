"""What the module of a file format provides. `formats.py` is the table of these modules."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from segnet.io.raw import RawVolume, ScanTags
from segnet.io.segments import Segment
from segnet.stored.style import ClassStyle
from segnet.volumes.geometry import Geometry
from segnet.volumes.overlaps import looked_up
from segnet.volumes.volume import LabelMap

OTHER_FORMAT = "choose another with --format, such as nii.gz."
Filled = Iterator[tuple[str, NDArray[np.bool_]]]  # Each structure's name and voxels.


@dataclass(frozen=True)
class Source:
    """What is to be read."""

    path: Path
    series: str | None = None  # Picks one, where the path holds several scans.
    as_labels: bool = False


@dataclass(frozen=True)
class Mask:
    """What is to be written."""

    labels: LabelMap  # It has overlaps only for a format with named segments.
    segments: Sequence[Segment] = ()  # For a format with named segments.
    scan: Source | None = None  # The scan whose grid it has.
    colours: Mapping[int, str] = field(default_factory=dict)  # By label value, where one is set.
    model: str = ""  # That drew it.

    def layer(self, segments: Sequence[Segment], number: int) -> NDArray[np.integer[Any]]:
        """The values of those `segments` that lie in this layer, and 0 elsewhere."""
        values = [own.value or 0 for own in segments if own.layer == number]
        if not self.labels.overlaps and len(values) == len(segments):
            return self.labels.array
        table = dict.fromkeys([0, *self.labels.overlaps, *(own.value or 0 for own in segments)], 0)
        table |= {code: value for value in values for code in self.labels.codes_of([value])}
        return looked_up(self.labels.array, table)


def _itself(path: Path) -> list[Path]:
    return [path]


@dataclass(frozen=True)
class Codec:
    """Only `read` is needed. Checks that hold for every format are made round these functions."""

    read: Callable[[Source], RawVolume]
    write: Callable[[Mask, Path], None] | None = None
    files_read: Callable[[Path], list[Path]] = _itself  # With those that a header points to.
    files_written: Callable[[Path], list[Path]] = _itself
    read_tags: Callable[[Source], ScanTags] | None = None
    # From headers alone, for a format whose slices may be tilted or uneven.
    read_grid: Callable[[Source], Geometry] | None = None
    palette_key: Callable[[Path], bytes | None] | None = None
    read_turn: Callable[[Path], int] | None = None  # The EXIF orientation that `read` applies.
    # Whether a path is of this format, for one that no extension tells.
    claims: Callable[[Source], bool] | None = None
    # Refuses, before any work is done, the classes' names or the scan that `write` would.
    check_mask: Callable[[Sequence[str], Source | None], None] | None = None
    # Named segments. The names come from the header alone, and are None for a plain label map.
    read_names: Callable[[Path], list[str] | None] | None = None
    read_segments: Callable[[Path, Geometry | None], tuple[RawVolume, list[Segment]]] | None = None
    read_styles: Callable[[Path], list[tuple[str, ClassStyle]]] | None = None
    # For contours, in place of `read_segments`. It gets the scan's grid and tags, and says of each
    # name whether it is wanted.
    fill: Callable[[Path, Geometry, ScanTags, Callable[[str], bool]], Filled] | None = None
    keeps_values: bool = True  # False if segments must be numbered from 1.
