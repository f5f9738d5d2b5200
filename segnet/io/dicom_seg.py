"""Reading DICOM SEG objects: binary, fractional and label maps. pydicom is enough for that."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.utils import iter_pixels

from segnet.errors import UserError
from segnet.io.codec import Codec, Source
from segnet.io.dicom_files import SEGMENTATIONS, holds_labels, no_scan, only_label_file
from segnet.io.dicom_seg_places import CONVERT, placed
from segnet.io.dicom_seg_writing import check_mask, write
from segnet.io.dicom_styles import SEGMENT_TYPE, style_of
from segnet.io.dicom_tags import damaged, frame_levels, parsing, scan_tags, tags_at
from segnet.io.raw import RawVolume, ScanTags, cut_short
from segnet.io.segments import Segment
from segnet.stored.style import ClassStyle
from segnet.volumes.geometry import Geometry
from segnet.volumes.notices import notice
from segnet.volumes.slices import on_own_slices
from segnet.volumes.volume import LabelMap, label_type


def claims(source: Source) -> bool:
    return holds_labels(source.path, SEGMENTATIONS, source.as_labels)


def read(source: Source) -> RawVolume:
    if not source.as_labels:
        raise no_scan(source.path)
    return read_segments(source.path, None)[0]


def read_tags(source: Source) -> ScanTags:
    return scan_tags(_only_file(source.path))


def read_names(path: Path) -> list[str]:
    with parsing(path := _only_file(path)):
        return list(_names(pydicom.dcmread(path, stop_before_pixels=True)).values())


def read_styles(path: Path) -> list[tuple[str, ClassStyle]]:
    with parsing(path := _only_file(path)):
        items = pydicom.dcmread(path, stop_before_pixels=True).SegmentSequence
        return [(str(item.SegmentLabel), style_of(item, SEGMENT_TYPE, item)) for item in items]


def read_segments(path: Path, scan: Geometry | None) -> tuple[RawVolume, list[Segment]]:
    """Layers of segment numbers, from the lowest frame to the highest.

    Empty frames are mostly left out, so the layers are a box within the scan. Where the object
    does not say how far apart its slices are, the `scan` does.
    """
    with parsing(path := _only_file(path)):
        if "PixelData" not in (tags := pydicom.dcmread(path)):
            raise damaged(path)
        names, levels = _names(tags), frame_levels(tags)
        geometry, corners = placed(path, tags, levels, scan)
        kind = label_type(0, max(names, default=0))
        layers = [np.zeros(geometry.shape, kind)]
        boxes = [np.s_[z, y : y + tags.Rows, x : x + tags.Columns] for x, y, z in corners]
        if tags.SegmentationType == "LABELMAP":
            for box, frame in zip(boxes, _frames(path, tags), strict=True):
                if not set(np.unique(frame).tolist()) <= {0, *names}:
                    raise damaged(path)
                layers[0][box] = frame
            places = dict.fromkeys(names, 0)
        else:
            numbers = [int(tags_at(level, "ReferencedSegmentNumber")[0]) for level in levels]
            if not set(numbers) <= set(names):
                raise damaged(path)
            drawn: dict[int, list[Any]] = {number: [] for number in names}
            for number, box, frame in zip(numbers, boxes, _masks(path, tags), strict=True):
                if frame.any():
                    drawn[number].append((box, np.packbits(frame, axis=1), tags.Columns))
            places = {number: _paint(layers, number, own) for number, own in drawn.items()}
    segments = [Segment(name, places[number], number) for number, name in names.items()]
    layers = [on_own_slices(LabelMap(layer, geometry)).array for layer in layers]
    return RawVolume(np.stack(layers), geometry), segments


def _only_file(path: Path) -> Path:
    return only_label_file(path, SEGMENTATIONS)


def _names(tags: pydicom.Dataset) -> dict[int, str]:
    """By number. A label map describes its background too."""
    background = tags.get("PixelPaddingValue", 0) if tags.SegmentationType == "LABELMAP" else None
    numbers = (int(item.SegmentNumber) for item in tags.SegmentSequence)
    return {
        number: "background" if number == background else str(item.SegmentLabel)
        for number, item in zip(numbers, tags.SegmentSequence, strict=True)
        if number or number != background
    }


def _paint(layers: list[NDArray[Any]], number: int, packed: Sequence[Any]) -> int:
    """Put a segment into the first layer that has room for it, and say which."""

    def frames() -> Iterator[tuple[Any, NDArray[np.bool_]]]:
        return ((box, np.unpackbits(bits, 1, width).view(bool)) for box, bits, width in packed)

    free = (not any(layer[box][inside].any() for box, inside in frames()) for layer in layers)
    if (place := next((n for n, fits in enumerate(free) if fits), len(layers))) == len(layers):
        layers.append(np.zeros_like(layers[0]))
    for box, inside in frames():
        layers[place][box][inside] = number
    return place


def _masks(path: Path, tags: pydicom.Dataset) -> Iterator[NDArray[np.bool_]]:
    highest = int(tags.MaximumFractionalValue) if tags.SegmentationType == "FRACTIONAL" else 1
    # Some writers declare 255, and store a plain mask of 0 and 1.
    found = (
        {int(value) for f in _frames(path, tags) for value in np.unique(f)} if highest > 1 else ()
    )
    if len(drawn := set(found) - {0}) > 1 or drawn - {1, highest}:
        notice("Fractional segments count where they are over one half", path)
    threshold = 0 if drawn == {1} else highest // 2
    return (frame > threshold for frame in _frames(path, tags))


def _frames(path: Path, tags: pydicom.Dataset) -> Iterator[NDArray[Any]]:
    syntax, count = tags.file_meta.TransferSyntaxUID, int(tags.get("NumberOfFrames") or 1)
    if syntax.is_encapsulated and not get_decoder(syntax).is_available:
        raise UserError(
            f"{path} is compressed as {syntax.name}, for which pydicom has no decoder here",
            remedy="install one, as with pip install pyjpegls pylibjpeg[all].",
        )
    if syntax.is_encapsulated or tags.BitsAllocated != 1:
        yield from iter_pixels(tags)
        return
    # A frame of bits may start within a byte, where pydicom's own reader of frames goes wrong.
    data, bits = np.frombuffer(tags.PixelData, np.uint8), tags.Rows * tags.Columns
    if len(data) < (needed := -(-count * bits // 8)):
        raise cut_short(path, len(data), needed)
    if bits % 8 and len(data) > needed + 1:  # Some old writers fill up each frame's last byte.
        raise UserError(f"{path} has gaps between its frames' bits", remedy=CONVERT)
    for first, skipped in (divmod(number * bits, 8) for number in range(count)):
        own = np.unpackbits(data[first : first + bits // 8 + 2], bitorder="little")
        yield own[skipped : skipped + bits].reshape(tags.Rows, tags.Columns)


CODEC = Codec(
    read,
    write,
    read_tags=read_tags,
    claims=claims,
    check_mask=check_mask,
    read_names=read_names,
    read_segments=read_segments,
    read_styles=read_styles,
    keeps_values=False,
)
