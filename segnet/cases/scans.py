"""Joining the files of a case into one image."""

from collections.abc import Mapping

import numpy as np

from segnet.cases.case import Case
from segnet.errors import UserError, counted, listed
from segnet.volumes.alignment import aligned_channel
from segnet.volumes.reading import read_image
from segnet.volumes.volume import Image


def read_scan(case: Case, channels: Mapping[str, int]) -> Image:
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
            f"the model takes the channels {listed(channels)}, and was given {listed(parts)}",
            remedy="give one image for each channel, under the channel's name.",
        )
    grid = parts[next(iter(channels))].geometry
    arrays = []
    for name, expected in channels.items():
        if (found := len(parts[name].array)) != expected:
            raise UserError(
                f"'{name}' has {counted(found, 'channel')}; the model takes {expected}",
                remedy="give scans of the kind that the model trained on.",
            )
        arrays.append(aligned_channel(parts[name], grid, files.get(name, f"'{name}'")).array)
    return Image(np.concatenate(arrays) if len(arrays) > 1 else arrays[0], grid)
