"""Checkpoints: one safetensors file each, with plain values in its header and a checksum."""

import hashlib
import json
import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from pydantic import JsonValue
from torch import Tensor

from segnet.cases.split import Split
from segnet.config.plan import Plan
from segnet.config.schema import Section
from segnet.errors import UserError, listed
from segnet.files import check_room, clear_leftovers, write_bytes
from segnet.model.folder import FORMAT, check_format, plain_tensors
from segnet.training.state import Counters, TrainingState

log = logging.getLogger(__name__)

CHECKPOINTS = "checkpoints"
_DAMAGE = (safetensors.SafetensorError, ValueError, KeyError)


class Run(Section):
    """What was frozen when the run started."""

    plan: Plan
    split: Split
    settings: dict[str, JsonValue]  # By dotted key, as given or as planned.
    checksums: dict[str, str]  # Of each case's scan and label map.
    inherited: tuple[str, ...] = ()  # Of the scans that trained the model which it started from.

    @property
    def training_checksums(self) -> tuple[str, ...]:
        own = (self.checksums[name].split()[0] for name in self.split.training)
        return tuple(sorted({*own, *self.inherited}))


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    run: Run
    counters: Counters
    tensors: dict[str, Tensor]

    @property
    def weights(self) -> dict[str, Tensor]:
        parts = ((*key.partition("/"), tensor) for key, tensor in self.tensors.items())
        return {name: tensor for part, _, name, tensor in parts if part == "network"}


def save_checkpoint(model_dir: Path, run: Run, state: TrainingState, keep: int) -> Path:
    path = model_dir / CHECKPOINTS / f"step-{state.counters.step}.safetensors"
    tensors = plain_tensors(state.tensors())
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise FloatingPointError(f"the weights of step {state.counters.step} are not finite")
    fields = {"run": run.model_dump(mode="json"), "counters": state.counters.model_dump()}
    values = json.dumps({"format": FORMAT} | fields)
    header = {"values": values, "checksum": _checksum(values, tensors)}
    write_bytes(path, safetensors.torch.save(tensors, header))
    files = checkpoint_files(model_dir)
    for old in files[files.index(path) + keep :]:
        old.unlink()
    return path


def checkpoint_files(model_dir: Path) -> list[Path]:
    """Newest first."""
    files = (model_dir / CHECKPOINTS).glob("step-*.safetensors")
    return sorted((f for f in files if re.fullmatch(r"step-\d+", f.stem)), key=step_of)[::-1]


def step_of(path: Path) -> int:
    return int(path.stem.removeprefix("step-"))


def newest_checkpoint(model_dir: Path) -> Checkpoint | None:
    files = checkpoint_files(model_dir)
    for path in files:
        try:
            return _load(path)
        except _DAMAGE as error:
            log.debug("%s: %r", path, error)
            log.warning("%s is damaged, and is passed over.", path)
    if files:
        raise UserError(
            f"every checkpoint in {model_dir / CHECKPOINTS} is damaged",
            remedy="restore one from a backup, or start again with --restart.",
        )
    return None


def checkpoint_at(model_dir: Path, step: int | None, key: str) -> Checkpoint:
    """That of a step, or else the newest. `key` is the setting that asks for it."""
    if step is None and (newest := newest_checkpoint(model_dir)):
        return newest
    files = {step_of(path): path for path in checkpoint_files(model_dir)}
    if step not in files:
        raise UserError(
            f"{model_dir} holds no checkpoint of step {step}",
            details=[f"It has those of: {listed(files, 20) or 'no step'}"],
            remedy=f"correct {key}.",
        )
    try:
        return _load(files[step])
    except _DAMAGE as error:
        raise UserError(f"{files[step]} is damaged", remedy=f"choose another in {key}.") from error


def tidy_checkpoints(model_dir: Path, step: int) -> None:
    """Damaged ones after `step` get another name, or they would count among those to keep."""
    for folder in (model_dir, model_dir / CHECKPOINTS):
        clear_leftovers(folder)
    for path in checkpoint_files(model_dir):
        if step_of(path) > step:
            path.replace(path.with_name(f"damaged-{path.name}"))


def check_room_for_run(model_dir: Path, state: TrainingState, keep: int) -> None:
    """Room for the kept checkpoints, one being written, and the model."""
    weights = sum(tensor.nbytes for tensor in state.network.state_dict().values())
    moments = sum(mean.nbytes for mean in state.average.tensors.values()) + sum(
        weight.nbytes * (2 if "betas" in group else 1)
        for optimizer in state.optimizers
        for group in optimizer.param_groups
        for weight in group["params"]
    )
    files = max(keep - len(checkpoint_files(model_dir)), 0) + 1
    folder = model_dir / CHECKPOINTS if (model_dir / CHECKPOINTS).exists() else model_dir
    check_room(folder, weights + moments, files * (weights + moments) + weights)


def _load(path: Path) -> Checkpoint:
    data = path.read_bytes()  # Not mapped: the file may be replaced.
    tensors = safetensors.torch.load(data)
    # The library gives the header only for a path, and only for one that is valid UTF-8.
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]
    if header["checksum"] != _checksum(header["values"], tensors):
        raise ValueError("its checksum does not match")
    values = json.loads(header["values"])  # Every format keeps this much, so damage is not "newer".
    check_format(values["format"], path)
    return Checkpoint(path, Run(**values["run"]), Counters(**values["counters"]), tensors)


def _checksum(values: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(values.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
