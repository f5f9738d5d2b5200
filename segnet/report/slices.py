"""Slices of a scan as small pictures, and the outlines of masks as SVG paths."""

import base64
import colorsys
import io
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import contourpy
import numpy as np
import PIL.Image
from numpy.typing import NDArray

from segnet.volumes.geometry import Floats

_MOST_PIXELS = 400  # Along a side.
# Okabe and Ito's, which colour-blind readers tell apart, in the order of their contrast with grey.
_CLASS_COLOURS = ("#56b4e9", "#e69f00", "#00c08b", "#cc79a7", "#f0e442", "#d55e00", "#0072b2")


@dataclass(frozen=True)
class Outline:
    kind: str  # drawn, predicted, compared1 and so on, or ignored
    number: int  # Of its class.
    path: str  # In half pixels, so that all its numbers are whole.


@dataclass(frozen=True)
class Slice:
    caption: str
    picture: str  # A data URI.
    outlines: list[Outline]

    @property
    def size_bytes(self) -> int:
        return len(self.picture) + sum(len(outline.path) + 60 for outline in self.outlines)


def class_colour(number: int) -> str:
    """For a class that has none of its own. The first after the background is 1."""
    if number <= len(_CLASS_COLOURS):
        return _CLASS_COLOURS[number - 1]
    parts = colorsys.hsv_to_rgb(number * 0.618034 % 1, 0.5 + 0.15 * (number % 3), 1)
    return "#" + bytes(round(255 * part) for part in parts).hex()


def data_uri(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def grey_levels(array: NDArray[Any], colour: bool) -> NDArray[np.uint8]:
    """From (channels, z, y, x) to (z, y, x, 1 or 3), between percentiles 0.5 and 98.

    Higher, and the bright rim of a coil would leave all else dark.
    """
    shown = array if colour else array[:1]
    low, high = np.percentile(shown.reshape(-1)[:: (shown.size // 200_000) | 1], (0.5, 98))
    scaled = (shown - float(low)) * (255 / (float(high - low) or 1.0))
    levels: NDArray[np.uint8] = np.moveaxis(scaled.clip(0, 255).astype(np.uint8), 0, -1)
    return levels


def outlined(
    caption: str, levels: NDArray[np.uint8], masks: Iterable[tuple[str, int, NDArray[np.bool_]]]
) -> Slice:
    """Each mask comes with its kind and its class's number. They may overlap."""
    picture = PIL.Image.fromarray(levels if levels.shape[-1] == 3 else levels[..., 0])
    picture.thumbnail((_MOST_PIXELS, _MOST_PIXELS))
    data = io.BytesIO()
    picture.save(data, "JPEG", quality=85)
    outlines = [Outline(kind, number, _path(mask)) for kind, number, mask in masks]
    return Slice(caption, data_uri("jpeg", data.getvalue()), outlines)


def contours_of(mask: NDArray[np.bool_]) -> list[Floats]:
    """Closed lines of columns and rows, from the picture's corner."""
    lines: Any = contourpy.contour_generator(z=np.pad(mask, 1).astype(np.float32)).lines(0.5)
    return [line - 0.5 for line in lines]


def _path(mask: NDArray[np.bool_]) -> str:
    parts = []
    for line in contours_of(mask):
        points = np.rint(2 * line).astype(int)  # The first pixel's centre is at (1, 1).
        steps = np.diff(points, axis=0)
        corners = points[np.r_[True, (steps[1:] != steps[:-1]).any(axis=1), True]]
        numbers = " ".join(map(str, np.diff(corners, axis=0).ravel().tolist()))
        parts.append(f"M{points[0, 0]} {points[0, 1]}l{numbers.replace(' -', '-')}z")
    return "".join(parts)
