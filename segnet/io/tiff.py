"""TIFF, whose pages are slices."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import imageio.v3 as iio
import numpy as np

from segnet.io import exif, pictures
from segnet.io.codec import Mask, Source
from segnet.io.formats import is_picture
from segnet.io.picture_pages import kind_of, read_tags
from segnet.io.raw import RawVolume
from segnet.io.tiff_calibration import calibrated, check_no_hyperstack, ome_description
from segnet.volumes.geometry import Geometry

_INCH, _INCH_MM = 2, 25.4
_ORIENTATION_TAG = 274
_RESOLUTIONS = ("XResolution", "YResolution")  # Each is a numerator and a denominator.


def read(source: Source) -> RawVolume:
    if kind_of(path := source.path) != "TIFF":
        return pictures.read(source)
    tags = read_tags(path)
    check_no_hyperstack(path, tags["description"], tags.get("SamplesPerPixel", 1))
    stored = pictures.read_stored(source)
    fractions = (np.resize(tags.get(name, 1), 2).tolist() for name in _RESOLUTIONS)
    resolution = [pixels / units if units else 0 for pixels, units in fractions]
    grid = calibrated(stored.geometry, tags["description"], resolution)
    return pictures.as_shown(replace(stored, geometry=grid), path)


def write(mask: Mask, path: Path) -> None:
    """The spacing goes into the description. ITK places it by its resolution, as it does a scan."""
    array, grid, turn, palette = pictures.stored_mask(mask, path, most_slices=math.inf)
    options: dict[str, Any] = {"photometric": "minisblack", "planarconfig": None, "metadata": None}
    options |= _resolution(grid, mask.scan)
    if palette is not None:
        options |= {"photometric": "palette", "colormap": palette.T.astype(np.uint16) * 257}
    if grid.spacing_known:
        options["description"] = ome_description(grid, array.dtype.name)
    if turn != exif.UPRIGHT:
        options["extratags"] = [(_ORIENTATION_TAG, "H", 1, turn, False)]
    with path.open("wb") as stream:
        iio.imwrite(stream, array, plugin="tifffile", compression="packbits", **options)


def _resolution(grid: Geometry, scan: Source | None) -> dict[str, Any]:
    if scan and is_picture(scan.path) and kind_of(scan.path) == "TIFF":
        tags = read_tags(scan.path)
        fractions = tuple(tags.get(name, (0, 0)) for name in _RESOLUTIONS)
        if np.shape(fractions) != (2, 2) or not np.all(fractions):
            return {}
        return {"resolution": fractions, "resolutionunit": tags.get("ResolutionUnit") or _INCH}
    if grid.spacing_known:
        per_inch = tuple(_INCH_MM / mm for mm in grid.spacing_mm[:2])
        return {"resolution": per_inch, "resolutionunit": _INCH}
    return {}


CODEC = replace(pictures.CODEC, read=read, write=write)
