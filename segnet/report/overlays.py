"""The worst, median and best case as a figure: a column for the reference and each set of masks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path
from matplotlib.patheffects import withStroke

from segnet.evaluation.surfaces import Mask
from segnet.report import drawing
from segnet.report.slices import contours_of
from segnet.report.viewer import Plane, ShownCase, kinds_of
from segnet.volumes.geometry import Floats

_MOST_COMPARED = 4  # Beside the reference, on one page.
_MOST_KEYS = 24  # Of classes, in the legend.
_CONTEXT, _LEAST_PIXELS = 1.5, 36  # The side of a panel: by that of its outlines, and at least.
_FILL, _IGNORED = 0.28, "#cc79a7"
_DASHED: Any = {"linewidth": 0.55, "linestyle": (0, (3, 2))}
_ON_SCAN: Any = {
    "color": "white",
    "size": 7,
    "path_effects": [withStroke(linewidth=1.5, foreground="black")],
}


def overlays(shown: Sequence[ShownCase], colours: Mapping[str, str]) -> Iterator[Figure]:
    """`colours` are by class, in the classes' order. No case is named."""
    shown = [case for case in shown if case.planes]
    names = list(shown[0].dice) if shown else []
    columns = list(zip(names, kinds_of(len(names)), strict=False))
    for start in range(0, len(columns), _MOST_COMPARED):
        page = [("Reference", "drawn"), *columns[start : start + _MOST_COMPARED]]
        yield _page(shown, page, colours)


def _page(
    shown: Sequence[ShownCase], columns: Sequence[tuple[str, str]], colours: Mapping[str, str]
) -> Figure:
    """With one set of masks, the cases lie side by side."""
    across = len(columns) == 2
    shape = (2, len(shown)) if across else (len(shown), len(columns))
    side = (drawing.WIDTH_INCHES - 0.25) / max(shape[1], 3)
    figure = drawing.new_figure(side * shape[0] + 0.55, side * shape[1] + 0.25)
    figure.get_layout_engine().set(w_pad=0.015, h_pad=0.015, wspace=0, hspace=0)  # type: ignore[union-attr, call-arg]
    grid = figure.subplots(*shape, squeeze=False)
    for case, panels in zip(shown, grid.T if across else grid, strict=True):
        for axes, (name, kind) in zip(panels, columns, strict=True):
            _panel(axes, case.planes[0], kind, list(colours.values()))
            if kind == "drawn":
                _bearings(axes, case)
            elif (dice := case.dice[name]) is not None:
                said = f"Dice {dice:.2f}" + (", training case" if name in case.learnt_by else "")
                axes.text(0.97, 0.03, said, ha="right", transform=axes.transAxes, **_ON_SCAN)
    ranks = [case.rank for case in shown]
    names = [drawing.shortened(name, int(side * 15)) for name, _ in columns]
    for axes, title in zip(grid[0], ranks if across else names, strict=True):
        axes.set_title(title, pad=3)
    for axes, title in zip(grid[:, 0], names if across else ranks, strict=True):
        axes.set_ylabel(title, labelpad=2)
    _legend(figure, shown, colours)
    return figure


def _panel(axes: Axes, plane: Plane, kind: str, colours: Sequence[str]) -> None:
    width, height = plane.size_mm
    picture = np.broadcast_to(plane.levels, (*plane.levels.shape[:2], 3))
    axes.imshow(picture, extent=(0, width, height, 0), interpolation="bilinear")
    for own, number, mask in plane.masks:
        if own == kind:
            colour = colours[number - 1]
            style = {"facecolor": to_rgba(colour, _FILL), "edgecolor": colour, "linewidth": 0.9}
            _outline(axes, plane, mask, style)
        elif own == "ignored" and kind == "drawn":
            _outline(axes, plane, mask, {"facecolor": to_rgba(_IGNORED, _FILL), "linewidth": 0})
    if kind != "drawn":
        borders = _borders(mask for own, _, mask in plane.masks if own == "drawn")
        x, y = (borders * np.divide(plane.size_mm, plane.pixels)).T
        axes.plot(x, y, color="black", alpha=0.6, linewidth=0.55)  # It shows on bright tissue.
        axes.plot(x, y, color="white", **_DASHED)
    (left, top), side = _view(plane)
    axes.set(xlim=(left, left + side), ylim=(top + side, top))
    axes.set(xticks=[], yticks=[], facecolor="black")
    axes.spines[:].set_visible(False)


def _view(plane: Plane) -> tuple[Floats, float]:
    """The corner and the side, in millimetres, of a square round this slice's outlines."""
    size = np.array(plane.size_mm)
    masks = [mask for kind, _, mask in plane.masks if kind != "ignored"]
    pixel = size / plane.pixels
    held = (
        np.argwhere(np.any(masks, axis=0))[:, ::-1] * pixel if masks else np.array([[0, 0], size])
    )
    side = min(max(np.ptp(held, axis=0).max() * _CONTEXT, _LEAST_PIXELS * pixel.min()), size.max())
    corner = (held.min(axis=0) + held.max(axis=0) + pixel - side) / 2
    spare = size - side
    return np.where(spare < 0, spare / 2, corner.clip(0, np.abs(spare))), float(side)


def _borders(masks: Iterable[Mask]) -> Floats:
    """Lines with NaN between them. Drawn twice, a shared border's dashes would fill their gaps."""
    seen: set[complex] = set()
    points, gap = [], [np.nan, np.nan]
    for line in (line for mask in masks for line in contours_of(mask)):
        for start, end in pairwise(line):
            middle = complex(*(start + end))
            points += [gap] if middle in seen else [start, end]
            seen.add(middle)
        points.append(gap)
    return np.array(points or [gap])


def _outline(axes: Axes, plane: Plane, mask: Mask, style: Mapping[str, Any]) -> None:
    pixel = np.divide(plane.size_mm, plane.pixels)
    path = Path.make_compound_path(*(Path(line * pixel, closed=True) for line in contours_of(mask)))
    axes.add_artist(PathPatch(path, joinstyle="round", **style))


def _bearings(axes: Axes, case: ShownCase) -> None:
    """The patient's sides, and a scale bar."""
    plane = case.planes[0]
    places = ((0.04, 0.5), (0.96, 0.5), (0.5, 0.955), (0.5, 0.04))
    for letter, (x, y) in zip(plane.sides, places, strict=False):
        axes.text(x, y, letter, ha="center", va="center", transform=axes.transAxes, **_ON_SCAN)
    if case.spacing_known:
        side = _view(plane)[1]
        lengths = (step * 10.0**power for power in range(-5, 4) for step in (1, 2, 5))
        length = max(own for own in lengths if own <= side / 4)
        ends, edge = [0.04, 0.04 + length / side], [withStroke(linewidth=2.6, foreground="black")]
        axes.plot(ends, [0.04] * 2, "w", lw=1.5, transform=axes.transAxes, path_effects=edge)
        axes.text(0.04, 0.065, f"{length:g} mm", transform=axes.transAxes, **_ON_SCAN)


def _legend(figure: Figure, shown: Sequence[ShownCase], colours: Mapping[str, str]) -> None:
    masks = [mask for case in shown for mask in case.planes[0].masks]
    seen = {number for kind, number, _ in masks if kind != "ignored"}
    named = [own for number, own in enumerate(colours.items(), start=1) if number in seen]
    named = named if len(named) <= _MOST_KEYS else []
    named += [("Ignored", _IGNORED)] if any(kind == "ignored" for kind, _, _ in masks) else []
    keys = [Patch(facecolor=to_rgba(colour, 0.5), edgecolor=colour) for _, colour in named]
    ground = Line2D([], [], color="#444444", linewidth=7, solid_capstyle="butt")
    reference = (ground, Line2D([], [], color="white", **_DASHED))
    drawing.add_legend(figure, [*keys, reference], [*(name for name, _ in named), "Reference"])
