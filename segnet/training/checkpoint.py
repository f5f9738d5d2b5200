"""Checkpoints: one safetensors file each, with plain values in its header and a checksum."""

import hashlib
import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from segnet.errors import Stopped, UserError, first_line, stage
from segnet.model.model_dir import SavedModel, plain_tensors
from segnet.runtime import ranks
from segnet.runtime.files import check_room, write_bytes
from segnet.stored.format import FORMAT, upgrade
from segnet.stored.run import Counters, ModelCard, RunSpec
from segnet.text import join_some
from segnet.training.run_dir import RunDir
from segnet.training.state import TrainingState

log = logging.getLogger(__name__)

_DAMAGE = (safetensors.SafetensorError, ValueError, KeyError)


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    run: RunSpec
    counters: Counters
    tensors: dict[str, Tensor]

    def as_model(self) -> SavedModel:
        """With the weights of its own step, and not their EMA."""
        parts = ((*key.partition("/"), tensor) for key, tensor in self.tensors.items())
        weights = {name: tensor for part, _, name, tensor in parts if part == "network"}
        card = ModelCard(
            model=self.run.plan.model,
            training_checksums=self.run.training_checksums,
            unlabelled_checksums=self.run.unlabelled_checksums,
            training_scans=len(self.run.split.training),
            training_patients=self.run.training_patients,
            parent=self.run.parent,
            steps=self.counters.step,
            record={},
        )
        return SavedModel.of(card, weights)


@dataclass
class Checkpointer:
    """Saves on schedule, and once more when a run ends early."""

    run_dir: RunDir
    run: RunSpec
    every: int | timedelta  # 0 for never.
    keep: int
    saved_at_seconds: float

    def is_due(self, counters: Counters) -> bool:
        if isinstance(self.every, timedelta):
            return counters.seconds - self.saved_at_seconds >= self.every.total_seconds()
        return self.every > 0 and counters.step % self.every == 0

    def save(self, state: TrainingState) -> None:
        self.saved_at_seconds, step = state.counters.seconds, state.counters.step
        if not ranks.is_main():
            return
        with stage("saving a checkpoint", run_started=True):
            write_bytes(self.run_dir.checkpoint_file(step), _as_bytes(self.run, state))
            steps = self.run_dir.checkpoint_steps()
            for old in steps[steps.index(step) + self.keep :]:
                self.run_dir.checkpoint_file(old).unlink()

    def rescue(self, state: TrainingState, ending: BaseException) -> str:
        """Save the last whole step if that can be done, and say what there is to resume from."""
        if not ranks.is_main():
            return "Saving is left to rank 0."
        if state.counters.step == state.counters.skipped:
            return "Nothing was learnt yet, so no checkpoint was saved."
        if isinstance(ending, Stopped) and ending.at_once:
            reason = "you asked to stop at once"
        elif not state.is_consistent:
            reason = "the failure came in the middle of an update, or took the device with it"
        else:
            try:
                self.save(state)
                return f"Saved {self._newest_file()}; training resumes from it."
            except Exception as error:  # noqa: BLE001  It must not hide the first failure.
                cause = getattr(error, "strerror", None) or first_line(error)
                reason = f"saving failed too ({cause})"
        if newest := self._newest_file():
            return f"Nothing new was saved, since {reason}. Training resumes from {newest}."
        return f"No checkpoint was saved, since {reason}."

    def _newest_file(self) -> Path | None:
        steps = self.run_dir.checkpoint_steps()
        return self.run_dir.checkpoint_file(steps[0]) if steps else None


def newest_checkpoint(run_dir: RunDir) -> Checkpoint | None:
    files = [run_dir.checkpoint_file(step) for step in run_dir.checkpoint_steps()]
    for path in files:
        try:
            return _load(path)
        except _DAMAGE as error:
            log.debug("%s: %r", path, error)
            log.warning("%s is damaged, and is passed over.", path)
    if files:
        raise UserError(
            f"every checkpoint in {run_dir.checkpoints} is damaged",
            remedy="restore one from a backup, or start again with --restart.",
        )
    return None


def checkpoint_at(run_dir: RunDir, step: int | None, key: str) -> Checkpoint:
    """That of a step, or else the newest. `key` is the setting that asks for it."""
    if step is None and (newest := newest_checkpoint(run_dir)):
        return newest
    steps = run_dir.checkpoint_steps()
    if step is None or step not in steps:
        raise UserError(
            f"{run_dir} holds no checkpoint of step {step}",
            details=[f"It has those of: {join_some(steps, 20) or 'no step'}"],
            remedy=f"correct {key}.",
        )
    path = run_dir.checkpoint_file(step)
    try:
        return _load(path)
    except _DAMAGE as error:
        raise UserError(f"{path} is damaged", remedy=f"choose another in {key}.") from error


def check_room_for_run(run_dir: RunDir, state: TrainingState, keep: int) -> None:
    """Room for the kept checkpoints, one being written, and the model. It makes no folder."""
    weights = sum(tensor.nbytes for tensor in state.network.state_dict().values())
    moments = sum(mean.nbytes for mean in state.ema.tensors.values()) + sum(
        weight.nbytes * (2 if "betas" in group else 1)
        for optimizer in state.optimizers
        for group in optimizer.param_groups
        for weight in group["params"]
    )
    moments += weights if state.has_teacher else 0
    present = sum(step <= state.counters.step for step in run_dir.checkpoint_steps())
    files = max(keep - present, 0) + 1
    folder = next(
        own for own in (run_dir.checkpoints, *run_dir.checkpoints.parents) if own.exists()
    )
    check_room(folder, weights + moments, files * (weights + moments) + weights)


def _as_bytes(run: RunSpec, state: TrainingState) -> bytes:
    tensors = plain_tensors(state.tensors())
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise FloatingPointError(f"the weights of step {state.counters.step} are not finite")
    fields = {"run": run.model_dump(mode="json"), "counters": state.counters.model_dump()}
    values = json.dumps({"format": FORMAT} | fields)
    return safetensors.torch.save(
        tensors, {"values": values, "checksum": _checksum(values, tensors)}
    )


def _load(path: Path) -> Checkpoint:
    data = path.read_bytes()  # Not mapped: the file may be replaced.
    tensors = safetensors.torch.load(data)
    # The library gives the header only for a path, and only for one that is valid UTF-8.
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]
    # Every format keeps this much, so damage is never taken for a newer format.
    if header["checksum"] != _checksum(header["values"], tensors):
        raise ValueError("its checksum does not match")
    values = upgrade("checkpoint", json.loads(header["values"]), path)
    return Checkpoint(path, RunSpec(**values["run"]), Counters(**values["counters"]), tensors)


def _checksum(values: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(values.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
