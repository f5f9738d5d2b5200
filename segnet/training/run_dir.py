"""A model folder as a run writes it: the names of its files, its lock, and setting a run aside."""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from segnet.errors import UserError
from segnet.model.model_dir import CARD_FILE, SCORES_FILE, WEIGHTS_FILE, ModelDir
from segnet.runtime import ranks
from segnet.runtime.distributed import barrier
from segnet.runtime.files import clear_leftovers, locked, make_folder, write_text
from segnet.stored.run import Split
from segnet.training.logs import is_own_table, logging_to

log = logging.getLogger(__name__)


class _File:
    """A file or folder of a run. Declaring it here also makes `archive_run` move it."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, run_dir: "RunDir", _owner: type) -> Path:
        return run_dir.path / self.name


class RunDir(ModelDir):
    card_file = _File(CARD_FILE)
    weights_file = _File(WEIGHTS_FILE)
    scores_file = _File(SCORES_FILE)
    agreement = _File("shared-plan.json")  # Of the folds in this folder.
    checkpoints = _File("checkpoints")
    metrics = _File("metrics.csv")
    split_file = _File("split.json")
    report = _File("report.html")
    summary = _File(".report.json")
    tensorboard = _File("tensorboard")
    predictions = _File("predictions")
    evaluation = _File("evaluation")

    @contextmanager
    def held(self) -> Iterator[None]:
        """The first rank takes the lock and keeps train.log, which goes on over restarts."""
        with ExitStack() as stack:
            if ranks.is_main():
                make_folder(self.path)
                stack.enter_context(locked(self.path))
                stack.enter_context(logging_to(self.path / "train.log"))
            barrier()
            yield

    @property
    def check_report(self) -> Path:
        """A finished run's own report tells more than that of `check`, and stays."""
        return self.path / "check.html" if self.summary.exists() else self.report

    def checkpoint_file(self, step: int) -> Path:
        return self.checkpoints / f"step-{step}.safetensors"

    def checkpoint_steps(self) -> list[int]:
        """Newest first."""
        names = (file.name for file in self.checkpoints.glob("step-*.safetensors"))
        found = (re.fullmatch(r"step-(0|[1-9][0-9]*)\.safetensors", name) for name in names)
        return sorted((int(match[1]) for match in found if match), reverse=True)

    def load_split(self) -> Split | None:
        path = self.split_file
        try:
            return Split.model_validate_json(path.read_bytes()) if path.exists() else None
        except ValueError as error:
            raise UserError(
                f"{path} is damaged", remedy="remove it, and run net_segment train again."
            ) from error

    def save_split(self, split: Split) -> None:
        write_text(self.split_file, split.model_dump_json(indent=2, exclude_defaults=True) + "\n")

    def check_replaceable(self, split: Split | None) -> None:
        """Refuse files that the run would replace, if they are the user's or were edited.

        `split` is that of the checkpoint, and None for a new run.
        """
        in_the_way = {
            self.metrics: not is_own_table(self.metrics),
            self.card_file: split is None and self.card_file.exists(),
            self.split_file: split is not None and self.load_split() not in (None, split),
        }
        if files := [str(path) for path, is_so in in_the_way.items() if is_so]:
            raise UserError(
                "the run would replace files that segnet did not write, or that were edited since",
                details=files,
                remedy="move them away, or choose another model_dir. A run keeps the split that it "
                "started with; for another, set data.validation and pass --restart.",
            )

    def archive_run(self) -> None:
        """Only the run's own files move, since the folder may hold the user's too."""
        files = (own for own in vars(RunDir).values() if isinstance(own, _File))
        self._archive(self.path / file.name for file in files)

    def archive_after(self, step: int) -> None:
        """For a run that goes back to a step: the later checkpoints, and the model they led to."""
        if later := [self.checkpoint_file(own) for own in self.checkpoint_steps() if own > step]:
            self._archive([*later, self.card_file, self.weights_file])

    def tidy(self, step: int) -> None:
        """Damaged checkpoints after `step` get another name, or they would count as kept ones."""
        for folder in (self.path, self.checkpoints):
            clear_leftovers(folder)
        for path in (self.checkpoint_file(own) for own in self.checkpoint_steps() if own > step):
            path.replace(path.with_name(f"damaged-{path.name}"))

    def _archive(self, paths: Iterable[Path]) -> None:
        present = [path for path in paths if path.exists()]
        if not present:
            return
        places = (self.path / "old-runs" / str(number) for number in count(1))
        place = next(place for place in places if not place.exists())
        place.mkdir(parents=True)
        moved: list[Path] = []
        try:
            for path in present:
                path.rename(place / path.name)
                moved.append(path)
        except PermissionError as error:  # On Windows, another program has it open.
            for path in moved:
                (place / path.name).rename(path)
            place.rmdir()
            raise UserError(
                f"{error.filename} cannot be set aside: {error.strerror}",
                remedy="close the program that has it open, and run the command again.",
            ) from error
        log.info("The old run is now in %s", place)
