"""When checkpoints are saved: on schedule, and once more when a run ends early."""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from segnet import ranks
from segnet.errors import Stopped, first_line, stage
from segnet.training.checkpoints import Run, checkpoint_files, save_checkpoint
from segnet.training.state import Counters, TrainingState


@dataclass
class Saver:
    model_dir: Path
    run: Run
    every: int | timedelta  # 0 for never.
    keep: int
    saved_at_seconds: float

    def is_due(self, counters: Counters) -> bool:
        if isinstance(self.every, timedelta):
            return counters.seconds - self.saved_at_seconds >= self.every.total_seconds()
        return self.every > 0 and counters.step % self.every == 0

    def save(self, state: TrainingState) -> None:
        self.saved_at_seconds = state.counters.seconds
        if ranks.is_first():
            with stage("saving a checkpoint", run_started=True):
                save_checkpoint(self.model_dir, self.run, state, self.keep)

    def rescue(self, state: TrainingState, ending: BaseException) -> str:
        """Save the last whole step if that can be done, and say what there is to resume from."""
        if not ranks.is_first():
            return "Saving is left to rank 0."
        if state.counters.step == state.counters.skipped:
            return "Nothing was learnt yet, so no checkpoint was saved."
        if isinstance(ending, Stopped) and ending.at_once:
            reason = "you asked to stop at once"
        elif not state.whole:
            reason = "the failure came in the middle of an update, or took the device with it"
        else:
            try:
                self.save(state)
                return f"Saved {checkpoint_files(self.model_dir)[0]}; training resumes from it."
            except Exception as error:  # noqa: BLE001  It must not hide the first failure.
                cause = getattr(error, "strerror", None) or first_line(error)
                reason = f"saving failed too ({cause})"
        if files := checkpoint_files(self.model_dir):
            return f"Nothing new was saved, since {reason}. Training resumes from {files[0]}."
        return f"No checkpoint was saved, since {reason}."
