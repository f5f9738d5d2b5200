"""A case's weight map and sampling map."""

from pathlib import Path

import numpy as np

from segnet.cases.case import WEIGHT, Case
from segnet.config.schema import Data
from segnet.errors import UserError, crossed
from segnet.volumes.alignment import aligned_channel
from segnet.volumes.formats import is_picture
from segnet.volumes.geometry import Geometry
from segnet.volumes.orientation import oriented
from segnet.volumes.reading import read_image, read_stored
from segnet.volumes.remarks import notice, warn
from segnet.volumes.volume import Image


def read_maps(case: Case, scan: Geometry, data: Data) -> dict[str, Image]:
    """On the grid of the `scan`, which is in the config's orientation."""
    maps = {kind: _on_scan(path, case, scan, data) for kind, path in case.maps.items()}
    if WEIGHT in maps and maps[WEIGHT].array.min() < 0:
        warn("negative weights count as 0", case.maps[WEIGHT])
        maps[WEIGHT] = Image(np.maximum(maps[WEIGHT].array, 0), scan)
    if WEIGHT in maps and not maps[WEIGHT].array.any():
        warn("all weights are 0, so nothing is learnt from these cases", case.maps[WEIGHT])
    return maps


def _on_scan(path: Path, case: Case, scan: Geometry, data: Data) -> Image:
    image = read_image(path)
    if len(image.array) > 1:
        notice("Of these maps, only the first channel is used", path)
        image = Image(image.array[:1], image.geometry)
    channel, first = next(iter(case.images.items()))
    if data.trust_headers and not is_picture(path) and not is_picture(first):
        return aligned_channel(oriented(image, data.orientation), scan, path)
    stored = read_stored(first, case.series.get(channel)).geometry
    if image.geometry.size != stored.size:
        raise UserError(
            f"{path} has {crossed(image.geometry.size)} voxels, its scan {crossed(stored.size)}",
            remedy="export each map on its scan's grid.",
        )
    return oriented(Image(image.array, stored), data.orientation)
