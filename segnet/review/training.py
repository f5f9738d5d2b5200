"""Training from the page: the ordinary `train`, in a process and a folder of its own.

Only a finished model moves into `model_dir`, so a run that fails or is stopped costs nothing.
"""

import logging
import re
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from segnet.errors import UserError
from segnet.io.reading import files_of_scan
from segnet.model.model_dir import CARD_FILE
from segnet.review import children
from segnet.runtime.files import locked, write_bytes
from segnet.stored.reviewed import ReviewedFolder
from segnet.training.logs import read_curve
from segnet.training.run_dir import RunDir

log = logging.getLogger(__name__)

_CURVE_POINTS = 60
_STAYS_BEHIND = (".lock", "old-runs")
_GOES_ON = (".log", ".jsonl")  # These span all runs of a folder.


class TrainingStatus(BaseModel):
    stage: Literal["idle", "preparing", "training", "finished", "stopped", "failed"] = "idle"
    seconds: float = 0
    budget_seconds: float = 0
    step: int = 0
    losses: list[float] = []
    dice: float | None = None  # On held-out cases, if there are any.
    warnings: list[str] = []
    error: str | None = None


class Trainer:
    def __init__(self, config: Path, overrides: Sequence[str], run_dir: RunDir, work: Path) -> None:
        self._config, self._overrides, self._run_dir = config, overrides, run_dir
        # It has the model's name, which its report shows.
        self._next = RunDir(work / "training" / run_dir.path.name)
        self._labels, self._printed = work / "labels", work / "training.txt"
        self._lock, self._status = threading.Lock(), TrainingStatus()
        self._process: subprocess.Popen[bytes] | None = None
        self._watcher: threading.Thread | None = None
        self._started, self._was_stopped = 0.0, False

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def status(self) -> TrainingStatus:
        return self._progress() if self.is_running else self._status

    def start(
        self,
        seconds: float,
        reviewed: ReviewedFolder,
        masks: Iterable[Path],
        settings: Sequence[str],
        ended: Callable[[bool], None],
    ) -> None:
        """`ended` is told whether there is a new model."""
        with self._lock:
            if self.is_running:
                raise UserError("a model is training already", remedy="wait for it, or stop it.")
            self._clear_folder()
            self._copy_labels(reviewed, masks)
            own = [f"model_dir={self._next}", f"data.reviewed={self._labels}"]
            own += [f"training.time={seconds}s", "training.from_checkpoint=", *settings]
            # The time that was picked takes the place of the config's steps, but not of the call's.
            sets = (f"--set={one}" for one in ("training.steps=", *self._overrides, *own))
            self._status = TrainingStatus(budget_seconds=seconds)
            self._started, self._was_stopped = time.monotonic(), False
            # A file, since a pipe would break if the server were killed.
            with self._printed.open("wb") as printed:
                streams = {"stdin": subprocess.DEVNULL, "stdout": printed, "stderr": printed}
                words = ("train", f"--config={self._config}", *sets)
                self._process = process = children.start("segnet", *words, **streams)
            self._watcher = threading.Thread(target=self._watch, args=(process, ended), daemon=True)
            self._watcher.start()

    def stop(self) -> None:
        """Its checkpoint would be of no use, so it is not asked to save one."""
        with self._lock:
            if process := self._process:
                self._was_stopped = True
                process.kill()
        if self._watcher:
            self._watcher.join()

    def take_leftover(self) -> None:
        """A model that was finished after its server had been killed, unless there is a newer."""
        cards = [own.card_file for own in (self._run_dir, self._next) if own.card_file.exists()]
        if max(cards, key=lambda card: card.stat().st_mtime, default=None) == self._next.card_file:
            self._take_finished()
            log.info("The model that the last review was training is now in %s", self._run_dir)

    def _take_finished(self) -> None:
        """The last model goes to old-runs, as with --restart."""
        with locked(self._next.path), locked(self._run_dir.path):
            self._run_dir.archive_run()
            # The card marks a model as finished, and so comes last.
            for file in sorted(self._next.path.iterdir(), key=lambda own: own.name == CARD_FILE):
                if file.suffix in _GOES_ON:
                    with (self._run_dir.path / file.name).open("ab") as lines:
                        lines.write(file.read_bytes())
                elif file.name not in _STAYS_BEHIND:
                    file.replace(self._run_dir.path / file.name)
        shutil.rmtree(self._next.path)

    def _clear_folder(self) -> None:
        self._next.path.mkdir(parents=True, exist_ok=True)
        with locked(self._next.path):  # The run of a server that was killed may still be going.
            self._next.archive_run()
            shutil.rmtree(self._next.path / "old-runs", ignore_errors=True)
            (self._next.path / "train.log").unlink(missing_ok=True)
        if split := self._run_dir.load_split():  # Those who were held out stay so.
            self._next.save_split(split)

    def _copy_labels(self, reviewed: ReviewedFolder, masks: Iterable[Path]) -> None:
        """Drawing goes on while `train` reads. Equal files keep their dates, and so their cache."""
        files = [file for mask in masks for file in files_of_scan(mask)]
        files += [reviewed.classes_file] if reviewed.classes_file.exists() else []
        copies = {self._labels / file.relative_to(reviewed.path): file for file in files}
        for old in self._labels.rglob("*"):
            if old.is_file() and old not in copies:
                old.unlink()
        for copy, file in copies.items():
            write_bytes(copy, file.read_bytes())
        ReviewedFolder(self._labels).mark()

    def _watch(self, process: "subprocess.Popen[bytes]", ended: Callable[[bool], None]) -> None:
        code = process.wait()
        status = self._progress()
        if code == 0:
            try:
                self._take_finished()
            except (UserError, OSError) as error:
                status.error = f"the new model is in {self._next}, and cannot be moved: {error}"
        elif not self._was_stopped:
            status.error = _error_in(self._output(), code)
        status.stage = "failed" if status.error else "stopped" if code else "finished"
        try:
            ended(status.stage == "finished")
        finally:
            self._status, self._process = status, None

    def _progress(self) -> TrainingStatus:
        losses, dice = (_curve(self._next.metrics, name) for name in ("loss", "validation_dice"))
        return TrainingStatus(
            stage="training" if self._next.metrics.exists() else "preparing",
            seconds=time.monotonic() - self._started,
            budget_seconds=self._status.budget_seconds,
            step=int(losses[-1][0]) if losses else 0,
            losses=[loss for _, loss in losses[:: len(losses) // _CURVE_POINTS + 1]],
            dice=dice[-1][1] if dice else None,
            warnings=re.findall(r"(?m)^Warning: (.+)", self._output()),
        )

    def _output(self) -> str:
        return self._printed.read_text("utf-8", "replace")


def _curve(metrics: Path, column: str) -> list[tuple[float, float]]:
    try:
        return read_curve(metrics, column)
    except (OSError, ValueError):  # It is being written or moved, and the page asks again.
        return []


def _error_in(output: str, code: int) -> str:
    if found := re.search(r"(?ms)^Error: (.+?)(^To continue|\Z)", output.split("--- Summary")[-1]):
        return found[1].strip()
    if code < 0:
        return f"training was killed by signal {-code}, perhaps for want of memory"
    return f"training ended with status {code}: {''.join(output.strip().splitlines()[-1:])}"
