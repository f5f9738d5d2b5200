"""Writing masks, in any format of the table: aside, read back, and only then renamed."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from segnet.errors import UserError
from segnet.io.codec import OTHER_FORMAT, Mask, Source
from segnet.io.formats import Format, mask_extension, mask_format
from segnet.io.reading import check_name, fill_contours, read_label_map, read_segmentation
from segnet.io.segments import Segment
from segnet.io.values import as_label_map
from segnet.runtime.files import atomic_write
from segnet.stored.style import ClassStyle
from segnet.volumes.alignment import pasted
from segnet.volumes.notices import collect_notices
from segnet.volumes.volume import LabelMap, label_type

Classes = Mapping[str, tuple[int, ...]]  # Label values by name; the background comes first.


@dataclass(frozen=True)
class Legend:
    """What a mask's file says beside its voxels, as far as its format can."""

    styles: Mapping[str, ClassStyle] = field(default_factory=dict)  # By class.
    model: str = ""  # That drew it.


def files_of_mask(path: Path) -> list[Path]:
    """The files that writing it makes."""
    return mask_format(mask_extension(path)).codec.files_written(path)


def check_mask_format(
    kind: str, classes: Classes, scan: Path | None = None, series: str | None = None
) -> None:
    """Refuse, before any work is done, what `write_mask` would refuse of this kind of mask.

    With no `scan`, only what concerns all scans is checked, such as the classes' names.
    """
    row = mask_format(kind)
    if row.codec.write is None:
        raise UserError(f"segnet reads {row.name}, but cannot write it", remedy=OTHER_FORMAT)
    if row.codec.check_mask:
        row.codec.check_mask(list(classes)[1:], Source(scan, series) if scan else None)


def write_mask(
    labels: LabelMap,
    path: Path,
    classes: Mapping[str, tuple[int, ...]] = {},
    scan: Path | None = None,
    series: str | None = None,
    legend: Legend | None = None,
    kind: str | None = None,
) -> None:
    """The path's extension picks the format, unless `kind` does. Named segments need `classes`.

    `labels` lies on the grid of `scan`, and `series` picks from that as data.series does.
    """
    check_name(path)
    check_mask_format(kind := kind or mask_extension(path), classes, scan, series)
    row, segments = mask_format(kind), list[Segment]()
    legend = legend or Legend()
    colours = {classes[name][0]: own.colour for name, own in legend.styles.items() if own.colour}
    if row.segments:
        labels, segments = _as_segments(labels, classes, row.codec.keeps_values)
        segments = [replace(own, style=legend.styles.get(own.name, own.style)) for own in segments]
    mask = Mask(labels, segments, Source(scan, series) if scan else None, colours, legend.model)
    with atomic_write(path) as staged:
        if write := row.codec.write:
            write(mask, staged)
        _check_written(mask, row, staged, path)


def _as_segments(
    labels: LabelMap, classes: Classes, keeps_values: bool
) -> tuple[LabelMap, list[Segment]]:
    """0 is outside all segments. They keep their classes' values if these fit, or count from 1."""
    numbers = [own[0] for own in classes.values()]
    if not keeps_values or numbers[0] != 0 or not 0 <= min(numbers) <= max(numbers) < 2**15:
        numbers = list(range(len(classes)))
    number_of = {v: n for n, own in zip(numbers, classes.values(), strict=True) for v in own}
    values = np.array(sorted(number_of))
    table = np.array([number_of[value] for value in values], label_type(0, max(numbers)))
    array = np.stack([table[np.searchsorted(values, plane)] for plane in labels.array])
    segments = [Segment(name, 0, number) for name, number in zip(classes, numbers, strict=True)]
    return LabelMap(array, labels.geometry), segments[1:]


def _check_written(mask: Mask, row: Format, staged: Path, path: Path) -> None:
    labels, grid = mask.labels, mask.labels.geometry
    try:
        with collect_notices():  # The scan's oddities were said already.
            if row.codec.fill:
                written = LabelMap(np.zeros_like(labels.array), grid)
                for own, (_, inside) in zip(
                    mask.segments, fill_contours(staged, grid), strict=True
                ):
                    written.array[inside] = own.value or 0
            elif row.segments:  # They may span only what is drawn.
                written = pasted(as_label_map(read_segmentation(staged, grid)[0], path), grid)
            else:
                written = read_label_map(staged)
    except UserError as error:
        raise OSError(f"{path} was not written whole; is the disk full?") from error
    if not np.array_equal(written.array, labels.array):
        raise OSError(f"{path} did not read back as it was written")
    if (row.placed or grid.spacing_known) and not written.geometry.matches(grid):
        raise UserError(
            f"{path}: this format cannot hold the scan's grid",
            details=[f"scan: {grid}", f"file: {written.geometry}"],
            remedy=OTHER_FORMAT,
        )
