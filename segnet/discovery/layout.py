"""What was recognised in a folder."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from segnet.data.case import Case
from segnet.data.scans import words

SETS = dict.fromkeys(["train", "training", "tr"], "training")
SETS |= dict.fromkeys(["val", "valid", "validation"], "validation")
SETS |= dict.fromkeys(["test", "testing", "ts"], "test")


@dataclass(frozen=True)
class Patterns:
    """Relative to the folder."""

    images: dict[str, str]  # By channel name.
    labels: str | None


@dataclass(frozen=True)
class Setting:
    value: object
    comment: str = ""
    is_off: bool = False  # It is written as a comment, for the user to take up.


@dataclass
class Layout:
    kind: str
    groups: list[tuple[Patterns, str]]  # With their set: training, validation or test.
    settings: dict[str, Setting] = field(default_factory=dict)  # Other keys under `data`.
    cases: Sequence[Case] = ()  # In place of the groups, where no pattern finds them.
    has_series: bool = False  # References have told which series each case is.
    training: dict[str, Setting] = field(default_factory=dict)  # Keys under `training`.

    @property
    def has_labels(self) -> bool:
        return any(own.labels for own, _ in self.groups) or any(c.label_files for c in self.cases)

    @classmethod
    def of_cases(cls, kind: str, cases: Sequence[Case], has_series: bool = False) -> "Layout":
        if all(case.subset != "training" for case in cases):
            cases = [replace(case, subset="training") for case in cases]
        return cls(kind, [], cases=cases, has_series=has_series)


def set_of(path_text: str) -> str:
    """As its folders say."""
    said = [SETS[word] for word in words(path_text.rpartition("/")[0]) if word in SETS]
    return said[0] if said else "training"


def absolute_patterns(patterns: Patterns, root: Path) -> tuple[dict[str, Path], Path | None]:
    images = {name: root / pattern for name, pattern in patterns.images.items()}
    return images, root / patterns.labels if patterns.labels else None
