"""Which cases train and which validate."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from segnet.config.schema import Section
from segnet.errors import UserError, did_you_mean
from segnet.files import write_text

SPLIT_FILE = "split.json"


class Split(Section):
    training: tuple[str, ...]
    validation: tuple[str, ...]

    def save(self, model_dir: Path) -> None:
        write_text(model_dir / SPLIT_FILE, self.model_dump_json(indent=2) + "\n")

    @classmethod
    def load(cls, model_dir: Path) -> "Split | None":
        path = model_dir / SPLIT_FILE
        try:
            return cls.model_validate_json(path.read_bytes()) if path.exists() else None
        except ValueError as error:
            raise UserError(
                f"{path} is damaged", remedy="run net_segment train again to write it anew."
            ) from error


def split_cases(names: Sequence[str], validation: float | Sequence[str], seed: int) -> Split:
    if isinstance(validation, Sequence):
        held_out = set(validation)
        if unknown := sorted(held_out - set(names)):
            raise UserError(
                "data.validation names cases that are not among the labelled cases",
                details=[f"{name}.{did_you_mean(name, names)}" for name in unknown],
                remedy="write each name as it stands in {case}.",
            )
    else:
        count = max(min(round(validation * len(names)), len(names) - 1), int(validation > 0))
        ranked = sorted(names, key=lambda name: hashlib.sha256(f"{seed}/{name}".encode()).digest())
        held_out = set(ranked[:count])
    if len(held_out) == len(names):
        raise UserError(
            "data.validation leaves no case to train on",
            remedy="add cases, or set data.validation: 0 to train on all of them.",
        )
    return Split(
        training=tuple(name for name in names if name not in held_out),
        validation=tuple(name for name in names if name in held_out),
    )
