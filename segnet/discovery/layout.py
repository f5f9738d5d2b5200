"""What was recognised in a folder."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Patterns:
    """Relative to the folder."""

    images: dict[str, str]  # By channel name.
    labels: str | None


@dataclass(frozen=True)
class Setting:
    value: object
    comment: str = ""


@dataclass
class Layout:
    kind: str
    groups: list[tuple[Patterns, str]]  # With their set: training, validation or test.
    settings: dict[str, Setting] = field(default_factory=dict)  # Other keys under `data`.


def absolute_patterns(patterns: Patterns, root: Path) -> tuple[dict[str, Path], Path | None]:
    images = {name: root / pattern for name, pattern in patterns.images.items()}
    return images, root / patterns.labels if patterns.labels else None
