"""Scores by class and subgroup: their distributions, and their paired differences."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator

from segnet.evaluation.findings import p_value
from segnet.evaluation.study import Entry, Study
from segnet.evaluation.subgroups import Subgroup
from segnet.report import drawing
from segnet.report.headings import COLUMNS, main_metrics, scored_metrics

# A band of the figure for each class and subgroup, with a line in it for each set of masks.
Bands = Mapping[tuple[str, Subgroup | None], Mapping[str, Entry]]

_MARGIN_INCHES, _BOX_INCHES, _LINE_INCHES, _GAP_INCHES = 0.9, 0.19, 0.12, 0.1
_MOST_POINTS = 3000  # Beyond, they are one picture in the SVG.
_WIDE = 8  # A few values of so many times the usual would squeeze all others on a linear axis.


def distributions(study: Study, by_subgroup: bool) -> Iterator[Figure]:
    """The quartiles as a box, and a dot for each case."""
    names = list(study.results.by_masks)
    volumes = scored_metrics(study) & {"volume_difference_percent"}
    metrics = [*main_metrics(study)[:2], *volumes]
    bands = {
        place: entries
        for place, entries in study.side_by_side(study.leading).items()
        if bool(place[1]) == by_subgroup and any(own.summary.metrics for own in entries.values())
    }
    band_inches = max(_BOX_INCHES * len(names), 0.3) + _GAP_INCHES
    for page in _pages(bands, band_inches):
        figure, panels = _frame(page, band_inches, metrics, by_subgroup)
        many = sum(len(e.rows) for own in page.values() for e in own.values()) > _MOST_POINTS / 3
        for axes, metric in zip(panels, metrics, strict=True):
            shown = []
            for number, place, entry in _lines(page, names):
                values = [r.scores.values[metric] for r in entry.rows if metric in r.scores.values]
                if values:
                    _box(axes, values, place, 0.62 / len(names), number, many)
                    shown += values
            axes.set_xlabel(drawing.axis_label(COLUMNS[metric][0]))
            _scale(axes, metric, shown)
        if len(names) > 1:
            drawing.add_legend(figure, [_key(number) for number in range(len(names))], names)
        yield figure


def differences(study: Study) -> Iterator[Figure]:
    """A forest plot: the mean difference with its interval, and the adjusted P at the right."""
    names, metrics = list(study.results.compared), main_metrics(study)[:2]
    bands = {
        place: entries
        for place, entries in study.side_by_side(study.leading).items()
        if any(own.differences for own in entries.values())
    }
    band_inches = _LINE_INCHES * len(names) + _GAP_INCHES
    for page in _pages(bands, band_inches):
        figure, panels = _frame(page, band_inches, metrics, bool(study.by))
        for axes, metric in zip(panels, metrics, strict=True):
            axes.axvline(0, color=drawing.GREY, linewidth=0.7)
            _beside(axes, "P", 1, "axes fraction", va="bottom", style="italic")
            for number, place, entry in _lines(page, names):
                if own := entry.differences.get(metric):
                    colour, marker = drawing.colour_of(number + 1), drawing.marker_of(number + 1)
                    if own.ci_low is not None and own.ci_high is not None:
                        axes.plot([own.ci_low, own.ci_high], [place] * 2, color=colour, lw=1.1)
                    face = "white" if entry.subgroup else colour
                    axes.plot(own.mean, place, marker=marker, color=colour, mfc=face, ms=4)
                    _beside(axes, p_value(own.p_holm), place, "data", va="center")
            axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
            axes.set_xlabel(f"Difference in {drawing.axis_label(COLUMNS[metric][0])}")
        first = drawing.shortened(study.results.name, 24)
        labels = [f"{first} minus {drawing.shortened(name, 24)}" for name in names]
        drawing.add_legend(figure, [_key(n + 1) for n in range(len(names))], labels, most=60)
        yield figure


def _pages(bands: Bands, band_inches: float) -> Iterator[Bands]:
    places = list(bands)
    most = max(int((drawing.MOST_INCHES - _MARGIN_INCHES) / band_inches), 1)
    for part in np.array_split(np.arange(len(places)), -(-len(places) // most)) if places else ():
        yield {places[number]: bands[places[number]] for number in part}


def _frame(
    page: Bands, band_inches: float, metrics: Sequence[str], by_subgroup: bool
) -> tuple[Figure, list[Axes]]:
    """A panel for each metric. Subgroups are named beside their bands, and classes further left."""
    figure = drawing.new_figure(_MARGIN_INCHES + max(band_inches * len(page), 0.6))
    panels = list(figure.subplots(1, len(metrics), sharey=True, squeeze=False)[0])
    labels = [
        drawing.shortened(str(subgroup or "All"), 24) if by_subgroup else drawing.wrapped(name, 24)
        for name, subgroup in page
    ]
    panels[0].set_yticks(range(len(page)), labels)
    panels[0].set_ylim(len(page) - 0.5, -0.5)
    by_class = groupby(enumerate(page), lambda band: band[1][0])
    spans = {name: [number for number, _ in own] for name, own in by_class}
    for axes in panels:
        axes.grid(axis="x")
        axes.tick_params(axis="y", length=0)
        for span in list(spans.values())[1:]:
            axes.axhline(span[0] - 0.5, color="#c8c8c8", linewidth=0.5)
    for name, span in spans.items() if by_subgroup else ():
        panels[0].annotate(
            drawing.wrapped(name, 24),
            (0, span[0]),
            (-12 - 4.8 * max(map(len, labels)), 0),
            ("axes fraction", "data"),
            "offset points",
            ha="right",
            va="center",
        )
    drawing.add_letters(panels)
    return figure, panels


def _lines(page: Bands, names: Sequence[str]) -> Iterator[tuple[int, float, Entry]]:
    """Each entry, with the number of its masks and its place on the y axis."""
    for band, entries in enumerate(page.values()):
        for number, name in enumerate(names):
            if name in entries:
                yield number, band + 0.84 * ((number + 0.5) / len(names) - 0.5), entries[name]


def _box(
    axes: Axes, values: Sequence[float], place: float, height: float, number: int, many: bool
) -> None:
    colour = drawing.colour_of(number)
    line = {"color": "#222222", "linewidth": 0.6}
    axes.boxplot(
        values,
        positions=[place],
        orientation="horizontal",
        widths=height,
        manage_ticks=False,
        showfliers=False,
        showcaps=False,
        patch_artist=True,
        boxprops={"facecolor": to_rgba(colour, 0.12), "edgecolor": "#222222", "linewidth": 0.6},
        whiskerprops=line,
        medianprops=line | {"linewidth": 1.3, "solid_capstyle": "butt"},
        zorder=3,
    )
    axes.scatter(
        values,
        place + height * np.random.default_rng(0).uniform(-0.42, 0.42, len(values)),
        3 if len(values) > 100 else 7,
        colour,
        marker=drawing.marker_of(number),
        alpha=0.65,
        linewidths=0,
        rasterized=many,
    )


def _scale(axes: Axes, metric: str, values: Sequence[float]) -> None:
    sizes = np.abs(values or [0])
    usual = max(float(np.median(sizes)), 1)
    if metric == "dice":
        left, right = axes.get_xlim()
        axes.set_xlim(max(left, -0.03), min(right, 1 + 0.03 * (1 - left)))
    elif sizes.max() > _WIDE * usual and sizes.max() > 50:
        signed = metric == "volume_difference_percent"
        linear = 10 if signed else 1
        axes.set_xscale("symlog", linthresh=linear, linscale=0.6 if signed else 0.3)
        axes.autoscale(axis="x")
        left, right = axes.get_xlim()
        steps = (1, 3) if not signed and sizes.max() < 1000 else (1,)
        ticks = [linear * step * 10**power for power in range(7) for step in steps]
        ticks = [tick for tick in (0, *ticks, *(-own for own in ticks)) if left <= tick <= right]
        axes.set_xticks(ticks, [f"{tick:,}".replace("-", "\N{MINUS SIGN}") for tick in ticks])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set_xlabel(f"{axes.get_xlabel()}, log scale")
    if metric == "volume_difference_percent":
        axes.axvline(0, color=drawing.GREY, linewidth=0.7, zorder=1)


def _beside(axes: Axes, text: str, y: float, system: str, va: str, style: str = "normal") -> None:
    at, offset = ("axes fraction", system), (28, 0)
    axes.annotate(text, (1, y), offset, at, "offset points", ha="right", va=va, style=style)


def _key(number: int) -> Line2D:
    colour, marker = drawing.colour_of(number), drawing.marker_of(number)
    return Line2D([], [], color=colour, marker=marker, ms=4, linestyle="")
