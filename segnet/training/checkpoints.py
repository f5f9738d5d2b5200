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
from segnet.errors import UserError
from segnet.files import write_bytes
from segnet.model.folder import FORMAT, check_format, plain_tensors
from segnet.training.state import Counters, TrainingState

log = logging.getLogger(__name__)

CHECKPOINTS = "checkpoints"


class Run(Section):
    """What was frozen when the run started."""

    plan: Plan
    split: Split
    settings: dict[str, JsonValue]  # By dotted key, as given or as planned.
    checksums: dict[str, str]  # Of each case's scan and label map.


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    run: Run
    counters: Counters
    tensors: dict[str, Tensor]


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
        except (safetensors.SafetensorError, ValueError, KeyError) as error:
            log.warning("%s is damaged (%s), and is passed over.", path, error)
    if files:
        raise UserError(
            f"every checkpoint in {model_dir / CHECKPOINTS} is damaged",
            remedy="restore one from a backup, or start again with --restart.",
        )
    return None


def _load(path: Path) -> Checkpoint:
    with safetensors.safe_open(path, "pt") as file:
        header = file.metadata() or {}
    tensors = safetensors.torch.load(path.read_bytes())  # Not mapped: the file may be replaced.
    if header["checksum"] != _checksum(header["values"], tensors):
        raise ValueError("its checksum does not match")
    values = json.loads(header["values"])
    check_format(values["format"], path)
    return Checkpoint(path, Run(**values["run"]), Counters(**values["counters"]), tensors)


def _checksum(values: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(values.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
