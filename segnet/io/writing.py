"""Writing masks, in any format of the table: aside, read back, and only then renamed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from segnet.errors import UserError
from segnet.io.class_files import file_of_class, is_per_class
from segnet.io.codec import OTHER_FORMAT, Mask, Source
from segnet.io.formats import Format, mask_extension, mask_format
from segnet.io.raw import RawVolume
from segnet.io.reading import check_name, fill_contours, read_label_map, read_segmentation
from segnet.io.segments import Segment
from segnet.io.values import as_label_map
from segnet.runtime.files import atomic_write
from segnet.stored.style import ClassStyle
from segnet.volumes.alignment import pasted
from segnet.volumes.notices import collect_notices
from segnet.volumes.overlaps import in_layers, overlapping_pairs, relabelled
from segnet.volumes.volume import LabelMap

Classes = Mapping[str, tuple[int, ...]]  # Label values by name; the background comes first.


@dataclass(frozen=True)
class Legend:
    """What a mask's file says beside its voxels, as far as its format can."""

    styles: Mapping[str, ClassStyle] = field(default_factory=dict)  # By class.
    model: str = ""  # That drew it.


def files_of_mask(path: Path, names: Iterable[str] = ()) -> list[Path]:
    """The files that writing it makes. A path with {class} needs the `names` of the classes."""
    paths = [file_of_class(path, name) for name in names] if is_per_class(path) else [path]
    codec = mask_format(mask_extension(path)).codec
    return [file for own in paths for file in codec.files_written(own)]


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

    `labels` lies on the grid of `scan`, and `series` picks from that as data.series does. A path
    with {class} gets a file of 0 and 1 for each class, so that any format can hold overlaps.
    """
    check_name(path)
    check_mask_format(kind := kind or mask_extension(path), classes, scan, series)
    row, segments = mask_format(kind), list[Segment]()
    legend = legend or Legend()
    if is_per_class(path):
        for name, values in list(classes.items())[1:]:
            alone = LabelMap(labels.inside(values).view(np.uint8), labels.geometry)
            its = replace(legend, styles={n: s for n, s in legend.styles.items() if n == name})
            binary = {next(iter(classes)): (0,), name: (1,)}
            write_mask(alone, file_of_class(path, name), binary, scan, series, its, kind)
        return
    colours = {classes[name][0]: own.colour for name, own in legend.styles.items() if own.colour}
    if row.segments:
        labels, segments = _as_segments(labels, classes, row.codec.keeps_values)
        segments = [replace(own, style=legend.styles.get(own.name, own.style)) for own in segments]
    elif labels.overlaps:
        raise UserError(
            f"{path}: the structures overlap, which one {row.name} file cannot hold",
            remedy="write a file for each, with {class} in its name, or a .seg.nrrd.",
        )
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
    labels = relabelled(labels, number_of)
    layers = in_layers(numbers[1:], overlapping_pairs(labels))
    layer_of = {number: place for place, layer in enumerate(layers) for number in layer}
    named = list(zip(classes, numbers, strict=True))[1:]
    return labels, [Segment(name, layer_of[number], number) for name, number in named]


def _check_written(mask: Mask, row: Format, staged: Path, path: Path) -> None:
    grid = mask.labels.geometry
    try:
        with collect_notices():  # The scan's oddities were said already.
            if row.segments:
                is_same, found = _holds_segments(mask, row, staged), grid
            else:
                written = read_label_map(staged)
                is_same, found = np.array_equal(written.array, mask.labels.array), written.geometry
    except UserError as error:
        raise OSError(f"{path} was not written whole; is the disk full?") from error
    if not is_same:
        raise OSError(f"{path} did not read back as it was written")
    if (row.placed or grid.spacing_known) and not found.matches(grid):
        raise UserError(
            f"{path}: this format cannot hold the scan's grid",
            details=[f"scan: {grid}", f"file: {found}"],
            remedy=OTHER_FORMAT,
        )


def _holds_segments(mask: Mask, row: Format, path: Path) -> bool:
    labels, grid = mask.labels, mask.labels.geometry
    if row.codec.fill:
        filled = zip(mask.segments, fill_contours(path, grid), strict=True)
        return all(np.array_equal(got, labels.inside([own.value or 0])) for own, (_, got) in filled)
    stored, segments = read_segmentation(path, grid)
    for number, layer in enumerate(stored.array):  # They may span only what is drawn.
        written = pasted(as_label_map(RawVolume(layer[None], stored.geometry), path), grid)
        if not np.array_equal(written.array, mask.layer(segments, number)):
            return False
    return [own.value for own in segments] == [own.value for own in mask.segments]
