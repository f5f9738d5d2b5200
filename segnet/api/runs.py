"""The runs that a config stands for: one, or one for each fold, each in a folder of its own."""

import json
import logging
from dataclasses import dataclass, replace
from pathlib import Path

from segnet import ranks
from segnet.cases.cache import Cache
from segnet.cases.folds import fold_count
from segnet.cases.split import Split
from segnet.config.schema import Config
from segnet.config.values import Folds
from segnet.errors import UserError, listed
from segnet.files import write_text
from segnet.model.archive import CARD_FILE, COPY_AGAIN, FOLDS_FILE, archive_of, holds, read_part

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Runs:
    home: Config  # Its model_dir takes the masks and the scores.
    each: list[Config]

    @classmethod
    def of(cls, config: Config) -> "Runs":
        folds = config.data.validation
        if not isinstance(folds, Folds):
            return cls(config, [config])
        count, cache = fold_count(folds), Cache.folder_of(config)
        if folds.fold is not None and folds.fold >= count:
            raise UserError(
                f"data.validation: there is no fold {folds.fold}",
                remedy=f"choose one from 0 to {count - 1}, or leave it out for all.",
            )

        def run(number: int) -> Config:
            data = config.data.model_copy(update={"validation": replace(folds, fold=number)})
            folder = config.model_dir / fold_name(number)
            return config.model_copy(update={"model_dir": folder, "cache_dir": cache, "data": data})

        if folds.fold is None:
            return cls(config, [run(number) for number in range(count)])
        return cls(run(folds.fold), [run(folds.fold)])

    @property
    def pooled(self) -> bool:
        return self.home.model_dir != self.each[0].model_dir

    def held_out(self) -> dict[str, int]:
        """For each validation case, the place of its run among `each`."""
        splits = enumerate(Split.load(run.model_dir) for run in self.each)
        return {name: n for n, split in reversed([*splits]) if split for name in split.validation}


def note_folds(config: Config) -> None:
    """So that `--model` knows how many folds make the whole.

    It follows a fold's training, since a call that is refused must leave the ensemble as it was.
    """
    if isinstance(folds := config.data.validation, Folds) and ranks.is_first():
        write_text(config.model_dir / FOLDS_FILE, folds_note(fold_count(folds)))


def folds_note(count: int) -> str:
    return json.dumps({"folds": count}) + "\n"


def fold_name(number: int) -> str:
    return f"fold_{number}"


def model_folders(folder: Path) -> list[Path]:
    """The folder or zip file itself, or else its folds."""
    if (note := read_part(folder, FOLDS_FILE)) is None:
        return [folder]
    if holds(folder, CARD_FILE):
        log.warning(
            "%s holds folds, and a model that was trained without. That model is used; for the "
            "folds' ensemble, move its %s away.",
            *(folder, CARD_FILE),
        )
        return [folder]
    try:
        count = max(int(json.loads(note)["folds"]), 1)
    except (ValueError, KeyError, TypeError) as error:
        remedy = COPY_AGAIN if archive_of(folder) else "run its net_segment train again."
        raise UserError(f"{folder / FOLDS_FILE} is damaged", remedy=remedy) from error
    return finished([folder / fold_name(number) for number in range(count)])


def finished(folders: list[Path]) -> list[Path]:
    waiting = [folder.name for folder in folders if not holds(folder, CARD_FILE)]
    if waiting and len(folders) > 1:
        raise UserError(
            f"the cross-validation in {folders[0].parent} lacks {listed(waiting)}",
            remedy="run net_segment train until it ends; or, for one fold alone, set "
            "data.validation.fold, or give --model that fold's folder.",
        )
    return folders
