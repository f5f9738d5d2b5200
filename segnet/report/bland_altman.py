"""Bland-Altman plots of the volumes: a panel for each class and set of masks."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from segnet.evaluation.agreement import LIMIT_DEVIATIONS, Agreement, volumes_of
from segnet.evaluation.study import Entry, Study
from segnet.evaluation.subgroups import Subgroup
from segnet.report import drawing
from segnet.report.paper_tables import volume_digits

_COLUMNS, _MOST_ROWS, _ROW_INCHES = 3, 4, 2.1
_MOST_POINTS = 250  # Beyond, a panel's points are one picture in the SVG.
_MOST_MARKED = 7  # Subgroups; there are no more colours.
_INK, _BAR = "#222222", "#999999"

Marks = Mapping[Subgroup | None, tuple[str, str]]  # A colour and a marker. None is for all cases.


def bland_altman(study: Study) -> Iterator[Figure]:
    """The panels of a class share their axes. The first column of --by marks the cases."""
    found = {
        name: {masks: entry for masks, entry in entries.items() if entry.agreement}
        for (name, subgroup), entries in study.side_by_side(study.leading).items()
        if subgroup is None
    }
    found = {name: entries for name, entries in found.items() if entries}
    marks, each = _marks(study), [e.agreement for own in found.values() for e in own.values()]
    has_intervals = any(own and own.bias.ci_low is not None for own in each)
    rows = _layout([list(entries.values()) for entries in found.values()])
    for start in range(0, len(rows), _MOST_ROWS):
        page = rows[start : start + _MOST_ROWS]
        columns = max(map(len, page))
        width = drawing.WIDTH_INCHES if columns > 1 else drawing.WIDTH_INCHES / 2
        height = _ROW_INCHES * (1 if columns == _COLUMNS else 1.25 if len(page) < 4 else 1)
        figure = drawing.new_figure(height * len(page) + 0.3, width)
        grid = figure.add_gridspec(len(page), columns)
        panels: list[Axes] = []
        firsts: dict[str, Axes] = {}
        for y, x, entry in ((y, x, e) for y, row in enumerate(page) for x, e in enumerate(row)):
            if entry and entry.agreement:
                name = entry.summary.name
                first = firsts.get(name)
                panels.append(figure.add_subplot(grid[y, x], sharex=first, sharey=first))
                firsts.setdefault(name, panels[-1])
                digits = volume_digits(filter(None, (e.agreement for e in found[name].values())))
                _panel(panels[-1], entry, entry.agreement, marks)
                masks = [entry.masks] if study.results.compared else []
                _title(panels[-1], [name, *masks], entry.agreement, digits)
        lines = max(axes.get_title("left").count("\n") for axes in panels)
        drawing.add_letters(panels, points=24 + 10 * lines, left=30)
        _legend(figure, marks, has_intervals)
        yield figure


def _layout(by_class: Sequence[Sequence[Entry]]) -> list[list[Entry | None]]:
    """A column for each class, with its sets of masks below each other. One class is a row."""
    columns = 2 if len(by_class) == 4 else _COLUMNS
    if len(by_class) == 1:
        return [list(by_class[0][n : n + columns]) for n in range(0, len(by_class[0]), columns)]
    blocks = (by_class[start : start + columns] for start in range(0, len(by_class), columns))
    return [
        [own[row] if row < len(own) else None for own in block]
        for block in blocks
        for row in range(max(map(len, block)))
    ]


def _panel(axes: Axes, entry: Entry, found: Agreement, marks: Marks) -> None:
    rows, volumes = volumes_of(entry.rows, found.unit)
    means, differences = volumes.mean(axis=1), volumes[:, 1] - volumes[:, 0]
    for subgroup, (colour, marker) in marks.items():
        chosen = np.array([not subgroup or subgroup.holds(row.columns) for row in rows])
        axes.scatter(
            means[chosen],
            differences[chosen],
            4 if len(rows) > 200 else 10,
            colour,
            marker=marker,
            alpha=0.8,
            linewidths=0,
            rasterized=len(rows) > _MOST_POINTS,
            zorder=3,
        )
    axes.axhline(0, color="#bbbbbb", linewidth=0.5)
    lines = (
        (found.bias, "-", 0.96),
        (found.lower_limit, "--", 0.99),
        (found.upper_limit, "--", 0.99),
    )
    for line, style, x in lines:
        axes.axhline(line.value or 0, color=_INK, linewidth=0.8, linestyle=style)
        if line.ci_low is not None and line.ci_high is not None:
            ends, across = [line.ci_low, line.ci_high], axes.get_yaxis_transform()
            axes.plot([x, x], ends, color=_BAR, lw=2, solid_capstyle="butt", transform=across)
    axes.margins(x=0.1)
    axes.set_xlabel(f"Mean volume ({found.unit})")
    axes.set_ylabel(f"Difference ({found.unit})")
    axes.locator_params(axis="x", nbins=5, min_n_ticks=3)
    axes.locator_params(axis="y", nbins=6)


def _title(axes: Axes, names: Sequence[str], found: Agreement, digits: int) -> None:
    lines = (found.bias, found.lower_limit, found.upper_limit)
    bias, low, high = (f"{line.value:+z.{digits}f}" for line in lines)
    icc = "" if found.icc.value is None else f", ICC {found.icc.value:z.3f}"
    said = f"Bias {bias}{icc}\nLimits {low} to {high}".replace("-", "\N{MINUS SIGN}")
    axes.annotate(
        said, (0, 1), (0, 4), "axes fraction", "offset points", size=7, color=drawing.GREY
    )
    axes.set_title("\n".join(drawing.wrapped(name, 26) for name in names), loc="left", pad=24)


def _marks(study: Study) -> Marks:
    """Subgroups get colours that no set of masks has in the other figures, as far as there are."""
    marked = [own for own in study.subgroups if own.column == study.by[0]]
    if not 0 < len(marked) <= _MOST_MARKED:
        return {None: (drawing.colour_of(0), drawing.marker_of(0))}
    taken = len(study.results.by_masks)
    return {
        own: (drawing.colour_of(taken + n), drawing.marker_of(n)) for n, own in enumerate(marked)
    }


def _legend(figure: Figure, marks: Marks, has_intervals: bool) -> None:
    keys = {
        str(subgroup): Line2D([], [], color=colour, marker=marker, ms=4, linestyle="")
        for subgroup, (colour, marker) in marks.items()
        if subgroup
    }
    keys["Bias"] = Line2D([], [], color=_INK, linewidth=0.8)
    keys[f"± {LIMIT_DEVIATIONS} SD"] = Line2D([], [], color=_INK, linewidth=0.8, linestyle="--")
    if has_intervals:
        keys["95% interval"] = Line2D([], [], color=_BAR, marker="|", ms=8, mew=2, linestyle="")
    drawing.add_legend(figure, list(keys.values()), list(keys))
