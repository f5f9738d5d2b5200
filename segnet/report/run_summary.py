"""What a report tells of a run, beside the scores. It is kept, for the reports of `evaluate`.

Its file is hidden, and so must hold no picture.
"""

import logging
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

from pydantic import BaseModel

from segnet.data.dataset import Dataset
from segnet.data.kinds import kinds_of_cases, notes_on_validation
from segnet.data.overview import overview
from segnet.planning.describe import plan_as_yaml
from segnet.runtime.files import write_text
from segnet.stored.plan import Plan
from segnet.stored.run import Counters, Split
from segnet.text import format_duration, plural
from segnet.training.logs import read_curve
from segnet.training.run_dir import RunDir
from segnet.version import __version__

log = logging.getLogger(__name__)

_PACKAGES = ("torch", "numpy", "SimpleITK", "monai")


class RunSummary(BaseModel):
    title: str = ""
    facts: dict[str, str] = {}
    attention: list[str] = []
    data: str
    plan: str
    versions: dict[str, str]
    losses: list[tuple[float, float]] = []  # By step.
    dice: list[tuple[float, float]] = []

    def save(self, path: Path) -> None:
        write_text(path, self.model_dump_json())

    @classmethod
    def load(cls, path: Path) -> "RunSummary | None":
        try:
            return cls.model_validate_json(path.read_bytes()) if path.exists() else None
        except ValueError:
            log.warning("%s is damaged, so the report says nothing of the training.", path)
            return None


def versions() -> dict[str, str]:
    return {"segnet": __version__} | {name: version(name) for name in _PACKAGES}


def summary_before_training(dataset: Dataset, split: Split, plan: Plan) -> RunSummary:
    seen = overview(dataset)
    return RunSummary(
        facts={
            "Training cases": f"{len(split.training):,}",
            "Validation cases": f"{len(split.validation):,}",
        }
        | ({"Unlabelled scans": f"{len(split.unlabelled):,}"} if split.unlabelled else {}),
        attention=[
            *notes_on_validation(dataset, split),
            *(f"in the data, an unusual {finding}" for finding in seen.outliers),
        ],
        data="\n".join([f"Classes: {dataset.scheme}", str(seen), *kinds_of_cases(dataset, split)]),
        plan=plan_as_yaml(plan),
        versions=versions(),
    )


def with_training(
    before: RunSummary, metrics_file: Path, counters: Counters, device: str
) -> RunSummary:
    losses, dice = (read_curve(metrics_file, name) for name in ("loss", "validation_dice"))
    facts = {"Validation Dice, on patches": f"{dice[-1][1]:.3f}"} if dice else {}
    facts |= {"Steps": f"{counters.step:,}", "Time": format_duration(counters.seconds)}
    attention = list(_attention(counters, dice)) + before.attention
    changes = {"facts": facts | before.facts | {"Device": device}, "attention": attention}
    return before.model_copy(update=changes | {"losses": losses, "dice": dice})


def _attention(counters: Counters, dice: Sequence[tuple[float, float]]) -> Iterator[str]:
    if counters.skipped:
        yield f"{plural(counters.skipped, 'step')} skipped, as loss or gradients were not finite"
    if dice and dice[-1][1] < (best := max(value for _, value in dice)) - 0.1:
        yield f"the validation Dice ended at {dice[-1][1]:.2f}, and had reached {best:.2f}"
    elif dice and not dice[-1][1]:
        yield "the network finds nothing in the validation patches"


def drop_hidden_slices(run_dir: RunDir) -> None:
    """segnet 0.1 kept slices in each summary, also in those of folds and of old runs."""
    places = ("", "old-runs/*/", "fold_*/", "fold_*/old-runs/*/")
    for path in (path for own in places for path in run_dir.path.glob(own + run_dir.summary.name)):
        if b"data:image" not in path.read_bytes():
            continue
        if summary := RunSummary.load(path):
            summary.save(path)
        else:
            path.unlink()
        if path.with_name(run_dir.report.name).exists():
            log.warning("the earlier report in %s holds pictures of patients.", path.parent)
