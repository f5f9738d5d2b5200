"""The figures of `evaluate`, each as SVG and as PNG, with its caption."""

import io
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import PIL.Image
from matplotlib.figure import Figure

from segnet.evaluation.findings import cases_of
from segnet.evaluation.study import Study
from segnet.report import drawing, score_plots
from segnet.report.bland_altman import bland_altman
from segnet.report.charts import curves_figure
from segnet.report.overlays import overlays
from segnet.report.run_summary import RunSummary
from segnet.report.slices import data_uri
from segnet.report.viewer import ShownCase
from segnet.runtime.own_files import why_not_own

OVERLAYS = "overlays"
_KINDS = ("distributions", "subgroups", "differences", "bland_altman", OVERLAYS, "training")
_ENDINGS = (".svg", ".png")
_MOST_INLINE_BYTES, _PREVIEW_PIXELS = 300_000, 1600


@dataclass(frozen=True)
class SavedFigure:
    kind: str
    page: int  # From 1. A figure with many classes goes on over several.
    caption: str
    svg: bytes
    png: bytes

    @property
    def stem(self) -> str:
        return self.kind if self.page == 1 else f"{self.kind}_{self.page}"

    @property
    def files(self) -> dict[str, bytes]:
        return {f"{self.stem}.svg": self.svg, f"{self.stem}.png": self.png}

    @property
    def uri(self) -> str:
        """For the page, which must stay small."""
        if len(self.svg) <= _MOST_INLINE_BYTES and self.kind != OVERLAYS:
            return data_uri("svg+xml", self.svg)
        picture, data = PIL.Image.open(io.BytesIO(self.png)), io.BytesIO()
        picture.thumbnail((_PREVIEW_PIXELS, _PREVIEW_PIXELS))
        if self.kind == OVERLAYS:
            picture.save(data, "JPEG", quality=88)
        else:
            picture.quantize(64).save(data, "PNG")
        return data_uri("jpeg" if self.kind == OVERLAYS else "png", data.getvalue())


def figure_names(folder: Path) -> list[str]:
    """The files of each figure's first page, and segnet's own of later ones in the folder."""
    later = re.compile(rf"({'|'.join(_KINDS)})_[1-9]\d*\.(svg|png)")
    found = (path for path in folder.glob("*_*") if later.fullmatch(path.name))
    held = sorted(path.name for path in found if not why_not_own(path))
    return [kind + ending for kind in _KINDS for ending in _ENDINGS] + held


def figures_of(
    study: Study,
    shown: Sequence[ShownCase],
    colours: Mapping[str, str],
    runs: Sequence[RunSummary],
) -> list[SavedFigure]:
    losses, dice = [run.losses for run in runs], [run.dice for run in runs]
    titles = [run.title.replace("fold_", "Fold ") for run in runs]
    with drawing.styled():
        drawn: list[Iterable[Figure]] = [
            score_plots.distributions(study, by_subgroup=False),
            score_plots.distributions(study, by_subgroup=True),
            score_plots.differences(study),
            bland_altman(study),
            overlays(shown, colours),
            [curves_figure(losses, dice, titles)] if any(losses) else [],
        ]
        return [
            _saved(kind, page, caption, figure)
            for kind, caption, pages in zip(_KINDS, _captions(study), drawn, strict=True)
            for page, figure in enumerate(pages, start=1)
        ]


def _saved(kind: str, page: int, caption: str, figure: Figure) -> SavedFigure:
    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # Both files get this one layout, which is slow to find.
    dpi = drawing.PICTURE_DPI if kind == OVERLAYS else drawing.LINE_DPI
    return SavedFigure(kind, page, caption, drawing.as_svg(figure), drawing.as_png(figure, dpi))


def _captions(study: Study) -> list[str]:
    first = study.results.name
    cases = cases_of(next(own for own in study.summaries if own.subset == study.leading))
    boxes = (
        "Each dot is a case. A box spans the quartiles, its line is the median, and its whiskers "
        "reach the furthest case within 1.5 times the box's length. A log axis is linear near 0."
    )
    return [
        f"Scores on {cases}. {boxes}",
        f"Scores by {' and by '.join(study.by)}. {boxes}",
        f"Mean paired differences, {first} minus each other set of masks, with 95% intervals. "
        "P is that of the Wilcoxon signed-rank test by patient, adjusted by Holm's method.",
        f"Bland-Altman plots of the volumes, on {cases}: prediction minus reference, against "
        "their mean. Lines mark the bias and the limits of agreement.",
        f"The worst, median and best case by the mean Dice of {first}, each in the slice where the "
        "reference is largest. Dice is that of the whole scan, as the mean over the classes.",
        f"The training of {first}. The validation Dice is pooled over a few fixed patches.",
    ]
