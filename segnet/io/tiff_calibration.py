"""What ImageJ and OME say in a TIFF's description. Its resolution alone is that of a print."""

import html
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from segnet.errors import UserError
from segnet.io.units import millimetres
from segnet.volumes.geometry import Geometry


def calibrated(grid: Geometry, description: str, pixels_per_unit: Sequence[float]) -> Geometry:
    """A stack that gives no distance between its slices is taken to have cubic voxels."""
    if ome := _ome(description):
        sizes = [_number(ome.get(f"PhysicalSize{axis}")) for axis in "XYZ"]
        units = [ome.get(f"PhysicalSize{axis}Unit", "um") for axis in "XYZ"]
    else:
        imagej = _imagej(description)
        sizes = [1 / n if n > 0 else 0 for n in pixels_per_unit] + [_number(imagej.get("spacing"))]
        units = [imagej.get(key, imagej.get("unit", "")) for key in ("xunit", "yunit", "zunit")]
    x, y, z = (size * (millimetres(unit) or 0) for size, unit in zip(sizes, units, strict=True))
    if not (x and y):
        return replace(grid, spacing_mm=(1.0, 1.0, 1.0), spacing_known=False)
    if grid.planar:
        return replace(grid, spacing_mm=(x, y, 1.0), spacing_known=True)
    return replace(grid, spacing_mm=(x, y, z or x), spacing_known=bool(z))


def check_no_hyperstack(path: Path, description: str, samples: int) -> None:
    ome, imagej = _ome(description), _imagej(description)
    channels, slices, frames = (
        _number(ome.get(f"Size{axis}") or imagej.get(key))
        for axis, key in zip("CZT", ("channels", "slices", "frames"), strict=True)
    )
    if channels > samples:
        raise UserError(
            f"{path} stores channels as pages, which would be taken for slices",
            remedy="save a file for each channel, and give data.images a pattern for each.",
        )
    if slices > 1 and frames > 1:
        raise UserError(
            f"{path} holds a stack for each point in time, which would be taken for one",
            remedy="save a file for each point in time.",
        )


def ome_description(grid: Geometry, pixel_type: str) -> str:
    axes = zip("XY" if grid.planar else "XYZ", grid.spacing_mm, strict=False)
    spacing = " ".join(f'PhysicalSize{n}="{mm:.10g}" PhysicalSize{n}Unit="mm"' for n, mm in axes)
    x, y, z = grid.size
    return (
        '<?xml version="1.0" encoding="UTF-8"?>'
        '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"><Image ID="Image:0">'
        f'<Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="{pixel_type}" SizeX="{x}" '
        f'SizeY="{y}" SizeZ="{z}" SizeC="1" SizeT="1" {spacing}>'
        '<Channel ID="Channel:0:0" SamplesPerPixel="1"/><TiffData/></Pixels></Image></OME>'
    )


def _ome(description: str) -> dict[str, str]:
    """The attributes of the first image's pixels."""
    found = re.search(r"<(?:\w+:)?Pixels\s[^>]*", description)
    pairs = re.findall(r"""(\w+)\s*=\s*["']([^"']*)""", found[0]) if found else []
    return {key: _micro(html.unescape(value)) for key, value in pairs}


def _imagej(description: str) -> dict[str, str]:
    if not description.startswith(("ImageJ=", "SCIFIO=")):
        return {}
    lines = (line.partition("=") for line in description.splitlines())
    return {key.strip(): _micro(value.strip()) for key, _, value in lines}


def _micro(text: str) -> str:
    """ImageJ escapes the sign for micro, and some programs encode it twice."""
    return re.sub(r"(?i)\\u00B5|\\u03BC|Âµ|Î¼", "u", text)


def _number(text: str | None) -> float:
    """0 for what is missing or no number."""
    try:
        number = abs(float(text or 0))
    except ValueError:
        return 0
    return number if math.isfinite(number) else 0
