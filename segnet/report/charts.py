"""The page's charts, as data URIs."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from segnet.report.slices import data_uri

_BLUE, _ORANGE = "#0072b2", "#d55e00"  # Okabe and Ito's, which colour-blind readers tell apart.
_MOST_POINTS = 1000
_STYLE: Any = {
    "svg.fonttype": "none",  # The browser has the fonts for names in any script.
    "svg.hashsalt": "segnet",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
}

Curve = Sequence[tuple[float, float]]


def curves(losses: Sequence[Curve], dice: Sequence[Curve]) -> str:
    """A line for each run, by step."""
    with _styled():
        figure = Figure((10, 2.7))
        figure.subplots_adjust(0.06, 0.17, 0.99, 0.9, wspace=0.15)
        parts = (("Training loss", losses, _BLUE), ("Validation Dice, on patches", dice, _ORANGE))
        for axes, (title, runs, colour) in zip(figure.subplots(1, 2), parts, strict=True):
            axes.set(title=title, xlabel="Step")
            for run in filter(None, runs):
                steps, values = np.array([*run[: -1 : len(run) // _MOST_POINTS + 1], run[-1]]).T
                marker = "." if len(run) < 40 else None
                axes.plot(steps, values, color=colour, marker=marker, linewidth=1.2)
            if not any(runs):
                axes.text(0.5, 0.5, "None recorded", ha="center", transform=axes.transAxes)
        return _uri(figure)


def distributions(by_metric: Mapping[str, Mapping[str, Sequence[float]]]) -> str:
    """For each metric and class: the quartiles as a box, and a dot for each case."""
    names = list(next(iter(by_metric.values())))
    with _styled():
        figure = Figure((10, 0.9 + 0.45 * len(names)), layout="constrained")
        panels = figure.subplots(1, len(by_metric), sharey=True, squeeze=False)[0]
        for axes, (title, by_class) in zip(panels, by_metric.items(), strict=True):
            values = [by_class[name] for name in names]
            axes.boxplot(
                values,
                orientation="horizontal",
                widths=0.6,
                showfliers=False,
                medianprops={"color": _ORANGE, "linewidth": 2},
            )
            rows = np.repeat(np.arange(len(names)) + 1.0, [len(own) for own in values])
            rows += np.random.default_rng(0).uniform(-0.2, 0.2, len(rows))
            many = len(rows) > _MOST_POINTS
            style = {"color": _BLUE, "alpha": 0.6, "linewidths": 0, "rasterized": many}
            axes.scatter(np.concatenate(values), rows, 5 if many else 18, **style)
            axes.set(title=title, ylim=(len(names) + 0.6, 0.4))
        panels[0].set_yticks(range(1, len(names) + 1), [name[:40] for name in names])
        return _uri(figure)


@contextmanager
def _styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def _uri(figure: Figure) -> str:
    data = io.BytesIO()
    figure.savefig(data, format="svg", metadata={"Date": None, "Creator": None})
    return data_uri("svg+xml", data.getvalue())
