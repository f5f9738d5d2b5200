"""What all figures share: a journal's width, type and colours, and the way they are saved."""

import io
import logging
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from string import ascii_lowercase
from typing import Any

import matplotlib
import numpy as np
import PIL.Image
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

log = logging.getLogger(__name__)

WIDTH_INCHES = 180 / 25.4  # Two columns of most journals.
MOST_INCHES = 225 / 25.4  # The height of a page, less a caption.
LINE_DPI, PICTURE_DPI = 600, 300  # What journals ask of drawings, and of photographs.
GREY = "#555555"
# Okabe and Ito's, which colour-blind readers tell apart. Markers do the same for print in grey.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_MARKERS = "os^DvP<X>*"
_LATIN = ("Arial", "Helvetica", "Liberation Sans")
_OTHER_SCRIPTS = (
    *("DejaVu Sans", "Noto Sans CJK SC", "Noto Sans CJK JP", "Droid Sans Fallback"),
    *("Microsoft YaHei", "Arial Unicode MS"),
)
_STYLE = {
    "svg.fonttype": "none",  # Text stays text, which a journal's staff can edit.
    "svg.hashsalt": "segnet",
    "text.parse_math": False,
    "text.hinting": "no_hinting",  # So that text is as wide at any resolution.
    "figure.constrained_layout.w_pad": 0.07,
    "font.size": 7.5,
    "axes.titlesize": 8,
    "axes.labelsize": 8,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "grid.linewidth": 0.5,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.linewidth": 0.9,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "xtick.major.size": 2.5,
    "ytick.major.size": 2.5,
}


def colour_of(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]


def marker_of(number: int) -> str:
    return _MARKERS[number % len(_MARKERS)]


def shortened(name: str, most: int = 32) -> str:
    """Names differ at either end, so the middle goes. XML allows no control character."""
    name = "".join(own if own.isprintable() else " " for own in name)
    return name if len(name) <= most else f"{name[: most // 2]}…{name[-most // 2 + 1 :]}"


def wrapped(name: str, width: int) -> str:
    """In two lines at most."""
    lines = textwrap.wrap(shortened(name, 2 * width), width) or [""]
    return "\n".join([lines[0], shortened(" ".join(lines[1:]), width)]).strip()


def axis_label(heading: str) -> str:
    """Such as `HD95 (mm)`."""
    name, comma, unit = heading.rpartition(", ")
    return f"{name} ({unit})" if comma else heading


@contextmanager
def styled() -> Iterator[None]:
    """The user's matplotlibrc has no say."""
    with matplotlib.rc_context(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        matplotlib.rcdefaults()
        settings: Any = _STYLE | {"font.family": _fonts()}
        matplotlib.rcParams.update(settings)
        yield
    others = [own for own in caught if not str(own.message).startswith("Glyph ")]
    for own in others:
        warnings.warn_explicit(own.message, own.category, own.filename, own.lineno)
    if len(others) < len(caught):
        log.warning(
            "no font here has all letters of the names, so the PNG figures show boxes for some. "
            "The SVG figures have them."
        )


@cache
def _fonts() -> list[str]:
    installed = set(font_manager.get_font_names())
    latin = [name for name in _LATIN if name in installed][:1]
    return [*latin, *(name for name in _OTHER_SCRIPTS if name in installed), "sans-serif"]


def new_figure(height_inches: float, width_inches: float = WIDTH_INCHES) -> Figure:
    return Figure((width_inches, height_inches), layout="constrained")


def add_letters(panels: Sequence[Axes], points: float = 5, left: float = 14) -> None:
    # A font for other scripts may have no bold, which matplotlib would warn of.
    style: Any = {"size": 10, "weight": "bold", "family": _fonts()[0]}
    for letter, axes in zip(ascii_lowercase, panels if len(panels) > 1 else (), strict=False):
        axes.annotate(letter, (0, 1), (-left, points), "axes fraction", "offset points", **style)


def add_legend(
    figure: Figure,
    handles: Sequence[Any],
    names: Sequence[str],
    most: int = 32,
) -> None:
    """Above all panels, in as few rows as the names allow."""
    labels = [shortened(name, most) for name in names]
    columns = max(int(figure.get_figwidth() / (0.55 + 0.06 * max(map(len, labels)))), 1)
    # Matplotlib would drop a label that starts with an underscore.
    legend = figure.legend(
        handles, ["x"] * len(labels), loc="outside upper center", ncols=columns, handletextpad=0.5
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)


def as_svg(figure: Figure) -> bytes:
    data = io.BytesIO()
    figure.savefig(data, format="svg", dpi=PICTURE_DPI, metadata={"Date": None, "Creator": None})
    return data.getvalue()


def as_png(figure: Figure, dpi: int) -> bytes:
    """With no transparency, which journals refuse."""
    figure.set_dpi(dpi)
    canvas, data = FigureCanvasAgg(figure), io.BytesIO()
    canvas.draw()  # type: ignore[no-untyped-call]
    pixels = np.asarray(canvas.buffer_rgba())  # type: ignore[no-untyped-call]
    PIL.Image.fromarray(pixels).convert("RGB").save(data, "PNG", dpi=(dpi, dpi), compress_level=3)
    return data.getvalue()
