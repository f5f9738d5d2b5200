"""Whether an accelerator survives a network: found out in a child process, and remembered."""

import hashlib
import json
import logging
import platform
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

import platformdirs
import torch

from segnet.config.plan import ModelPlan
from segnet.devices import Device, choose_device
from segnet.errors import UserError
from segnet.files import checksum, write_text
from segnet.model.networks import is_built_in
from segnet.training.child import call_in_child
from segnet.version import __version__

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 300  # Importing torch from a cluster's disk can take minutes.
_PASSED, _LINES_SHOWN = "passed", 12
_Result = TypeVar("_Result")


class DeviceFailed(UserError):
    pass


def on_working_device(
    wanted: str, threads: int | None, work: Callable[[Device], _Result]
) -> _Result:
    """Only `auto` on MPS falls back. Nobody wants the time on a CUDA card spent on the CPU."""
    device = choose_device(wanted, threads)
    try:
        return work(device)
    except DeviceFailed as error:
        if wanted != "auto" or device.where.type != "mps":
            raise
        log.warning("%s. The CPU takes its place.", error.what)
        for line in error.details:
            log.info("  %s", line)
    return work(choose_device("cpu", threads))


def try_apart(
    work: Callable[[], None], device: Device, plan: ModelPlan, subject: Sequence[object]
) -> None:
    """Raise `DeviceFailed` unless `work` passes. `subject` is what else its fate depends on.

    A failure is remembered only if it is a crash on MPS: a CUDA card may just have been busy.
    """
    if plan.network.name.startswith("__main__."):
        log.info("%s cannot be imported by another process, so it is tried here", plan.network.name)
        work()
        return
    memo = _memo(device, plan, subject)
    verdict = _recalled(memo)
    if verdict == _PASSED:
        return
    details = [f"This was found earlier. To try again, delete {memo}"]
    if not verdict:
        log.info("Trying %s on %s in a separate process", plan.network.name, device.where)
        fate = call_in_child(work, PATIENCE_SECONDS)
        if fate is None or (fate.crashed and device.where.type == "mps"):
            _remember(memo, fate.what if fate else _PASSED)
        if fate is None:
            return
        verdict, details = fate.what, _excerpt(fate.output, fate.crashed)
    raise DeviceFailed(
        f"a trial of {plan.network.name} on {device.where} ({device.name}) {verdict}",
        details=details,
        remedy="set device: cpu to go on without it; or try another network, torch or driver.",
    )


def _excerpt(output: str, crashed: bool) -> list[str]:
    """A crash prints its newest frame first, and a traceback prints it last."""
    lines = [line[:200] for line in output.splitlines() if line.strip()]
    if not crashed:
        return lines[-_LINES_SHOWN:]
    dump = next((n for n, line in enumerate(lines) if "most recent call first" in line), len(lines))
    return lines[max(dump - _LINES_SHOWN // 3, 0) :][:_LINES_SHOWN]


def _memo(device: Device, plan: ModelPlan, subject: Sequence[object]) -> Path:
    name = plan.network.name
    module = None if is_built_in(name) else sys.modules.get(name.rpartition(".")[0])
    source = Path(getattr(module, "__file__", None) or "")
    facts = [
        [device.where.type, device.name, device.memory_gib, device.precision],
        [platform.platform(), __version__, torch.__version__, version("monai")],
        [plan.network.model_dump(), checksum(source) if source.is_file() else ""],
        [sum(plan.channels.values()), len(plan.classes), plan.window_voxels, *subject],
    ]
    key = hashlib.sha256(json.dumps(facts, default=str).encode()).hexdigest()[:20]
    return platformdirs.user_cache_path("segnet") / "trials" / f"{key}.txt"


def _recalled(memo: Path) -> str:
    try:
        return memo.read_text("utf-8", "replace").strip()
    except OSError:
        return ""


def _remember(memo: Path, verdict: str) -> None:
    try:
        write_text(memo, f"{verdict}\n")
    except OSError as error:
        log.info("The trial will be repeated next time: %s: %s", memo.parent, error.strerror)
