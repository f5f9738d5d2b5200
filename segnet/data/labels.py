"""Joining the label files of a case into one label map on its scan's grid."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from segnet.config.schema import Data
from segnet.data.case import Case
from segnet.data.palettes import Palette, read_by_colour, read_structure, resolve_palettes
from segnet.data.turns import turned_like_scan
from segnet.errors import UserError
from segnet.io.formats import is_picture
from segnet.io.raw import COPY_AGAIN, RawVolume
from segnet.io.reading import (
    fill_contours,
    holds_contours,
    read_segment_names,
    read_segmentation,
    read_tags,
)
from segnet.io.segments import as_values, needs_scan
from segnet.io.values import as_label_map, check_drawn
from segnet.labels.merge import NamedMask, merge_masks
from segnet.labels.resolve import StructureNames, with_named_classes
from segnet.labels.scheme import IGNORE, ClassValues, LabelScheme, count_values
from segnet.labels.unwanted import is_left_out, misspelt
from segnet.runtime.parallel import ErrorCollector, MultiError
from segnet.text import join_some
from segnet.volumes.alignment import aligned_labels, paired_by_voxel
from segnet.volumes.geometry import Geometry, as_triple
from segnet.volumes.notices import notice, warn
from segnet.volumes.volume import LabelMap, label_type


@dataclass(frozen=True)
class ReadOptions:
    """All that decides what the files of a case are read as."""

    scheme: LabelScheme
    trust_headers: bool = True
    orientation: str = "LPS"
    palette: Palette = field(default_factory=dict)  # That on which the label maps agree.
    cropped: bool = False  # A label map may cover any part of the grid, as segments always may.
    exif: str | None = None  # How masks were drawn on pictures that EXIF turns.
    channels: dict[str, int] = field(default_factory=dict)  # By file, where grey and colour mix.

    @classmethod
    def of(cls, data: Data) -> "ReadOptions":
        return cls(LabelScheme.declared(data), data.trust_headers, data.orientation, exif=data.exif)

    def with_classes(self, classes: ClassValues) -> "ReadOptions":
        return replace(self, scheme=self.scheme.with_classes(classes))

    def with_structures_of(self, cases: Sequence[Case]) -> "ReadOptions":
        """Unless the classes are known, these cases' structures or colours become them."""
        pictures = {
            case.name: case.label for case in cases if case.label and is_picture(case.label)
        }
        scheme, palette = resolve_palettes(self.scheme, pictures)
        if scheme.is_open:
            scheme = with_named_classes(scheme, structure_names(cases))
        return replace(self, scheme=scheme, palette=palette)


def read_labels(case: Case, scan: Geometry | None, reading: ReadOptions) -> LabelMap:
    """The user's label values. With no `scan`, a label map keeps its own grid."""
    scheme = reading.scheme
    names = read_segment_names(case.label) if case.label else list(case.structures)
    if scheme.is_open and (values := _as_values(names or ())):
        scheme = scheme.with_classes({name: (value,) for name, value in values.items()})
    if case.label is None:
        return merge_masks(_masks(case, scan, reading), scheme)
    if names is not None:
        return merge_masks(_wanted(case, case.label, names, scan, reading, scheme), scheme)
    labels = read_by_colour(case.label, scheme, reading.palette, reading.trust_headers)
    counts = count_values(labels)
    if scheme.spells_the_only_class(counts):
        labels, doubtful = _as_the_only_class(labels, case.label, scheme), False
    elif scheme.is_open:
        doubtful = len(counts) > max(2, scheme.expected_count or 0)
    else:
        doubtful = bool(scheme.unknown_values(counts))
    if doubtful:
        check_drawn(labels, case.label)
    return _on_scan(labels, case.label, case, scan, reading)


def structure_names(cases: Sequence[Case]) -> StructureNames:
    """From the headers alone. Unreadable files are left for the dataset's check to tell."""

    def names(case: Case) -> tuple[str, list[str] | None]:
        own = read_segment_names(case.label) if case.label else [*case.structures]
        return case.name, None if case.label and own and _as_values(own) else own

    return dict(
        ErrorCollector(len(cases)).attempt([c for c in cases if c.label_files], names, threads=1)
    )


def _as_values(names: Sequence[str]) -> dict[str, int] | None:
    """What is not drawn may stand beside classes that are called after their values."""
    return as_values(name for name in names if name != IGNORE)


def _as_the_only_class(labels: LabelMap, path: Path, scheme: LabelScheme) -> LabelMap:
    found = scheme.unknown_values(count_values(labels))[0]
    own = scheme.values[scheme.foreground_names[0]][0]
    notice(f"Masks of 0 and {found} are read as masks of 0 and {own}", path)
    array = labels.array.astype(np.promote_types(labels.array.dtype, label_type(0, own)))
    array[array == found] = own
    return LabelMap(array, labels.geometry)


def _on_scan(
    labels: LabelMap, path: Path, case: Case, scan: Geometry | None, reading: ReadOptions
) -> LabelMap:
    if scan is None:
        return labels
    first = next(iter(case.images.values()))
    pictures = [is_picture(file) for file in (path, first)]
    if reading.trust_headers and not any(pictures):
        return aligned_labels(labels, scan, path, boxed=reading.cropped)
    if reading.trust_headers and not all(pictures) and not scan.planar:
        notice("Pictures have no place, so these pair voxel by voxel", path)
    array = turned_like_scan(labels.array, path, first, reading.exif)
    grid = replace(labels.geometry, size=as_triple(array.shape[::-1]))
    return paired_by_voxel(LabelMap(array, grid), scan, path)


def _masks(case: Case, scan: Geometry | None, reading: ReadOptions) -> Iterator[NamedMask]:
    for name, path in case.structures.items():
        if read_segment_names(path) is not None:
            yield (mask := _only_segment(name, path, _segments(case, path, scan, reading)))
            scan = mask.geometry
            continue
        labels = read_structure(path, reading.trust_headers)
        values = set(count_values(labels)) - {0}
        # A mask of 0 and 255 is a structure, even if 255 is the ignore value.
        ignored = reading.scheme.ignored if len(values) > 1 else None
        if len(values - {ignored}) > 1:
            check_drawn(labels, path)
            raise UserError(
                f"{path} holds the values {join_some(sorted(values))}, and is to be one structure",
                remedy="give each structure a mask with one value besides 0.",
            )
        labels = _on_scan(labels, path, case, scan, reading)
        scan = labels.geometry
        yield NamedMask(name, path, (labels.array != 0) & (labels.array != ignored), scan)
        if ignored in values:
            yield NamedMask(IGNORE, path, labels.array == ignored, scan)


def _only_segment(name: str, path: Path, masks: Iterator[NamedMask]) -> NamedMask:
    """The file's name says which structure it is, whatever the segment is called."""
    nothing = next(masks)
    if len(drawn := [mask for mask in masks if mask.inside.any()]) > 1:
        raise UserError(
            f"{path} holds {join_some(mask.name for mask in drawn)}, and is to be one structure",
            remedy="take {class} out of data.labels to match segments by their own names.",
        )
    return replace(drawn[0] if drawn else nothing, name=name)


def _wanted(
    case: Case,
    path: Path,
    names: Sequence[str],
    scan: Geometry | None,
    reading: ReadOptions,
    scheme: LabelScheme,
) -> Iterator[NamedMask]:
    left_out, drawn = [name for name in names if is_left_out(name, scheme)], set()
    if IGNORE in left_out:  # As in a review's masks. Left out, it would count as background.
        raise UserError(
            f"has a structure '{IGNORE}', and there is no data.ignore_label  {path}",
            remedy="if it marks what is not drawn, set that key to a value that no class has; if "
            "not, list it in data.aliases under background.",
        )
    for mask in _segments(case, path, scan, reading, lambda name: name not in left_out):
        if left_out and mask.inside.any():
            drawn.add(scheme.value_of_structure(mask.name))
        yield mask
    if problems := misspelt(left_out, drawn, scheme, path):
        raise MultiError(problems)
    if left_out and len(left_out) == len(names):
        warn("no structure is a class, so all is background", f"{path} ({join_some(names, 3)})")


def _segments(
    case: Case,
    path: Path,
    scan: Geometry | None,
    reading: ReadOptions,
    wanted: Callable[[str], bool] = lambda name: True,
) -> Iterator[NamedMask]:
    """An empty background comes first, so that there is a grid even with no segment."""
    if not holds_contours(path):
        yield from _layered(path, scan, reading, wanted)
        return
    if scan is None:
        raise needs_scan(path)
    channel, image = next(iter(case.images.items()), ("", path))
    tags = read_tags(image, case.series.get(channel))
    yield NamedMask("background", path, np.zeros(scan.shape, bool), scan)
    for name, inside in fill_contours(path, scan, tags, wanted):
        yield NamedMask(name, path, inside, scan)


def _layered(
    path: Path, scan: Geometry | None, reading: ReadOptions, wanted: Callable[[str], bool]
) -> Iterator[NamedMask]:
    stored, segments = read_segmentation(path, scan)
    grid = scan or stored.geometry
    nothing = np.zeros(grid.shape, bool)
    yield NamedMask("background", path, nothing, grid)
    if stored.geometry.size == (1, 1, 1):  # Slicer's way to save segments that are all empty.
        yield from (
            NamedMask(segment.name, path, nothing, grid)
            for segment in segments
            if wanted(segment.name)
        )
        return
    if any(segment.layer >= len(stored.array) for segment in segments):
        raise UserError(f"{path} has fewer layers than its segments use", remedy=COPY_AGAIN)
    for number, layer in enumerate(stored.array):
        own = [segment for segment in segments if segment.layer == number]
        if own and not any(wanted(segment.name) for segment in own):
            continue
        labels = as_label_map(RawVolume(layer[None], stored.geometry), path)
        named = {0, *(segment.value for segment in own)}
        if None not in named and (nameless := sorted(set(count_values(labels)) - named)):
            raise UserError(
                f"{path}: value {join_some(nameless)} belongs to no segment",
                remedy="save the segmentation again in 3D Slicer.",
            )
        if reading.trust_headers:
            array = aligned_labels(labels, grid, path, boxed=True).array
        else:
            array = paired_by_voxel(labels, grid, path).array
        for segment in (segment for segment in own if wanted(segment.name)):
            inside = array != 0 if segment.value is None else array == segment.value
            yield NamedMask(segment.name, path, inside, grid)
