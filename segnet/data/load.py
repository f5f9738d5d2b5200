"""Reading a case: its channels as one image, its labels, and its weight and sampling maps."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np

from segnet.data.case import WEIGHT, Case
from segnet.data.labels import ReadOptions, read_labels
from segnet.data.tags import check_same_patient
from segnet.data.turns import turned_like_scan
from segnet.errors import UserError
from segnet.io.formats import is_picture
from segnet.io.reading import holds_contours, read_image, read_raw
from segnet.runtime.parallel import MultiError
from segnet.text import format_shape, join_some, plural
from segnet.volumes.alignment import aligned_channel
from segnet.volumes.geometry import Geometry
from segnet.volumes.notices import collect_notices, notice, warn
from segnet.volumes.orientation import oriented
from segnet.volumes.slices import upright
from segnet.volumes.volume import Image, LabelMap


def read_scan(case: Case, channels: Mapping[str, int]) -> Image:
    if len(case.images) > 1:
        check_same_patient(replace(case, label=None, structures={}))
    parts = {name: read_image(path, case.series.get(name)) for name, path in case.images.items()}
    return stack_channels(parts, channels, case.images)


def looks_like_labels(scan: Image) -> bool:
    values: set[float] = set()
    for plane in scan.array.reshape(-1, *scan.array.shape[2:]):
        drawn = plane[plane != 0]
        values.update(drawn[:: max(drawn.size // 1000, 1)].tolist())
        if len(values) >= 10:
            return False
    return True


def stack_channels(
    parts: Mapping[str, Image], channels: Mapping[str, int], files: Mapping[str, object] = {}
) -> Image:
    """Stack in the model's order, on the grid of the first channel."""
    if len(parts) == len(channels) == 1:  # With one image, its name cannot matter.
        parts = dict(zip(channels, parts.values(), strict=True))
    if set(parts) != set(channels):
        raise UserError(
            f"the model takes the channels {join_some(channels)}, and was given {join_some(parts)}",
            remedy="give one image for each channel, under the channel's name.",
        )
    _check_distinct(parts, files)
    grid = parts[next(iter(channels))].geometry
    arrays = []
    for name, expected in channels.items():
        part = _grey_or_colour(parts[name], expected, files.get(name, f"'{name}'"))
        if (found := len(part.array)) != expected:
            raise UserError(
                f"'{name}' has {plural(found, 'channel')}; the model takes {expected}",
                remedy="give scans of the kind that the model trained on.",
            )
        arrays.append(aligned_channel(part, grid, files.get(name, f"'{name}'")).array)
    return Image(np.concatenate(arrays) if len(arrays) > 1 else arrays[0], grid)


def _grey_or_colour(image: Image, channels: int | None, name: object) -> Image:
    """Programs save one grey picture with one channel, or with three equal ones."""
    array, change = image.array, (len(image.array), channels)
    if image.geometry.planar and change == (3, 1) and (array == array[0]).all():
        return Image(array[:1].copy(), image.geometry)
    if image.geometry.planar and change == (1, 3):
        warn("a grey picture stands in for one in colour", name)
        return Image(array.repeat(3, axis=0), image.geometry)
    return image


def _check_distinct(parts: Mapping[str, Image], files: Mapping[str, object]) -> None:
    """A folder's only series is taken whatever data.series says, but not for two channels."""
    for one, other in combinations((name for name in parts if name in files), 2):
        folder = files[one]
        shared = folder == files[other] and isinstance(folder, Path) and folder.is_dir()
        if shared and np.array_equal(parts[one].array, parts[other].array):
            raise UserError(
                f"{folder} gives one series for both '{one}' and '{other}'",
                remedy="add the series that is lacking, or correct data.series.",
            )


def read_maps(case: Case, scan: Geometry, reading: ReadOptions) -> dict[str, Image]:
    """On the grid of the `scan`, which is in the config's orientation."""
    maps = {kind: _on_scan(path, case, scan, reading) for kind, path in case.maps.items()}
    if WEIGHT in maps and maps[WEIGHT].array.min() < 0:
        warn("negative weights count as 0", case.maps[WEIGHT])
        maps[WEIGHT] = Image(np.maximum(maps[WEIGHT].array, 0), scan)
    if WEIGHT in maps and not maps[WEIGHT].array.any():
        warn("all weights are 0, so nothing is learnt from these cases", case.maps[WEIGHT])
    return maps


def _on_scan(path: Path, case: Case, scan: Geometry, reading: ReadOptions) -> Image:
    image = read_image(path)
    if len(image.array) > 1:
        notice("Of these maps, only the first channel is used", path)
        image = Image(image.array[:1], image.geometry)
    channel, first = next(iter(case.images.items()))
    if reading.trust_headers and not is_picture(path) and not is_picture(first):
        return aligned_channel(oriented(image, reading.orientation), scan, path)
    stored = read_raw(first, case.series.get(channel)).geometry
    array = turned_like_scan(image.array, path, first, reading.exif)
    if array.shape[1:] != stored.shape:
        raise UserError(
            f"{path} has {format_shape(image.geometry.size)} voxels, its scan "
            f"{format_shape(stored.size)}",
            remedy="export each map on its scan's grid.",
        )
    return oriented(upright(Image(array, stored)), reading.orientation)


def read_case(case: Case, reading: ReadOptions) -> tuple[Image, LabelMap | None, tuple[int, ...]]:
    """Scan and labels in the config's orientation, and the number of channels in each file."""
    problems: list[UserError] = []
    parts, scan, labels = {}, None, None
    for name, path in case.images.items():
        with _noting(problems):
            image = read_image(path, case.series.get(name))
            parts[name] = _grey_or_colour(image, reading.channels.get(name), path)
    channels = {name: len(part.array) for name, part in parts.items()}
    if not problems:
        with _noting(problems):
            scan = stack_channels(parts, channels, case.images)
    # Without their scan, contours would only add a second complaint.
    if case.label_files and (scan or not _are_contours(case.label_files[0])):
        with _noting(problems):
            labels = read_labels(case, scan.geometry if scan else None, reading)
    if problems or scan is None:
        raise MultiError(problems)
    labels = oriented(upright(labels), reading.orientation) if labels else None
    return oriented(upright(scan), reading.orientation), labels, tuple(channels.values())


def read_finer_labels(case: Case, grid: Geometry, reading: ReadOptions) -> LabelMap:
    """On their own, finer grid. `read_case` has checked them against the scan, and said all."""
    with collect_notices():
        return read_labels(case, grid, replace(reading, cropped=True))


def _are_contours(path: Path) -> bool:
    return path.exists() and holds_contours(path)


@contextmanager
def _noting(problems: list[UserError]) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        problems += error.parts if isinstance(error, MultiError) else [error]
