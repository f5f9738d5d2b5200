"""The curves of a training."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from segnet.report import drawing
from segnet.report.slices import data_uri

_MOST_POINTS = 1000

Curve = Sequence[tuple[float, float]]


def curves(losses: Sequence[Curve], dice: Sequence[Curve]) -> str:
    """As a data URI."""
    with drawing.styled():
        return data_uri("svg+xml", drawing.as_svg(curves_figure(losses, dice)))


def curves_figure(
    losses: Sequence[Curve], dice: Sequence[Curve], names: Sequence[str] = ()
) -> Figure:
    """A line for each run, by step."""
    figure = drawing.new_figure(2.3)
    panels = figure.subplots(1, 2)
    parts = {"Training loss": losses, "Validation Dice": dice}
    for axes, (title, runs) in zip(panels, parts.items(), strict=True):
        axes.set(ylabel=title, xlabel="Step")
        axes.grid()
        for number, run in enumerate(runs):
            if run:
                steps, values = np.array([*run[: -1 : len(run) // _MOST_POINTS + 1], run[-1]]).T
                marker = drawing.marker_of(number) if len(run) < 40 else None
                axes.plot(steps, values, color=drawing.colour_of(number), marker=marker, ms=2)
        if not any(runs):
            axes.text(0.5, 0.5, "None recorded", ha="center", transform=axes.transAxes)
    drawing.add_letters(panels)
    if len(names) > 1:
        keys = [Line2D([], [], color=drawing.colour_of(number)) for number in range(len(names))]
        drawing.add_legend(figure, keys, names)
    return figure
