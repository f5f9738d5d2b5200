"""Gathering what a report shows: a run's notes, and the cases that are worth a look."""

import logging
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

from segnet.cases.overview import overview
from segnet.cases.split import Split
from segnet.cases.survey import Survey
from segnet.config.plan import Plan
from segnet.config.schema import Data
from segnet.config.values import format_duration
from segnet.errors import UserError, counted
from segnet.evaluation.findings import ranked_cases
from segnet.evaluation.pairs import Entry, read_pair
from segnet.evaluation.scoring import Results
from segnet.planning.wording import plan_as_yaml
from segnet.report.page import REPORT_FILE, ShownCase, write_report
from segnet.report.run_notes import RunNotes, curve, window_samples
from segnet.report.viewer import planes_of
from segnet.training.record import METRICS_FILE
from segnet.training.state import Counters
from segnet.transforms.windows import Windows
from segnet.version import __version__
from segnet.volumes.alignment import aligned_channel
from segnet.volumes.geometry import Geometry
from segnet.volumes.reading import read_image
from segnet.volumes.remarks import collecting
from segnet.volumes.volume import Image

log = logging.getLogger(__name__)

_PACKAGES = ("torch", "numpy", "SimpleITK", "monai")


def versions() -> dict[str, str]:
    return {"segnet": __version__} | {name: version(name) for name in _PACKAGES}


def notes_before_training(survey: Survey, split: Split, plan: Plan, windows: Windows) -> RunNotes:
    seen = overview(survey)
    return RunNotes(
        facts={
            "Training cases": f"{len(split.training):,}",
            "Validation cases": f"{len(split.validation):,}",
        },
        attention=[f"in the data, an unusual {finding}" for finding in seen.outliers],
        data=f"Classes: {survey.classes}\n{seen}",
        plan=plan_as_yaml(plan),
        versions=versions(),
        samples=window_samples(windows, len(survey.classes)),
    )


def report_training(folder: Path, before: RunNotes, counters: Counters, device: object) -> None:
    losses, dice = (curve(folder / METRICS_FILE, name) for name in ("loss", "validation_dice"))
    facts = {"Validation Dice, on windows": f"{dice[-1][1]:.3f}"} if dice else {}
    facts |= {"Steps": f"{counters.step:,}", "Time": format_duration(counters.seconds)}
    attention = list(_attention(counters, dice)) + before.attention
    changes = {"facts": facts | before.facts | {"Device": str(device)}, "attention": attention}
    notes = before.model_copy(update=changes | {"losses": losses, "dice": dice})
    notes.save(folder)
    write_report(folder / REPORT_FILE, f"Training of '{folder.name}'", [notes])


def _attention(counters: Counters, dice: Sequence[tuple[float, float]]) -> Iterator[str]:
    if counters.skipped:
        yield f"{counted(counters.skipped, 'step')} skipped, as loss or gradients were not finite"
    if dice and dice[-1][1] < (best := max(value for _, value in dice)) - 0.1:
        yield f"the validation Dice ended at {dice[-1][1]:.2f}, and had reached {best:.2f}"
    elif dice and not dice[-1][1]:
        yield "the network finds nothing in the validation windows"


def shown_cases(entries: Sequence[Entry], results: Results, data: Data) -> list[ShownCase]:
    ranked, by_name = ranked_cases(results), {entry.name: entry for entry in entries}
    places = {(len(ranked) - 1) // 2: "Median", len(ranked) - 1: "Best", 0: "Worst"}
    shown = []
    for place, rank in sorted(places.items()) if ranked else ():
        name, dice = ranked[place]
        with collecting():  # Scoring has said it all.
            mask, labels = read_pair(by_name[name], by_name[name].prediction, data)
            scan = _scan_on(by_name[name], labels.geometry, data)
        shown.append(ShownCase(rank, name, dice, planes_of(scan, mask, labels, results.classes)))
    return shown


def _scan_on(entry: Entry, grid: Geometry, data: Data) -> Image | None:
    for channel, path in entry.case.images.items():  # Only the first is shown.
        try:
            scan = read_image(path, entry.case.series.get(channel))
            if not data.trust_headers and scan.geometry.size == grid.size:
                return Image(scan.array, grid)
            return aligned_channel(scan, grid, path)
        except UserError as error:
            log.warning("the report shows %s without its scan: %s", entry.name, error.what)
            return None
    return None
