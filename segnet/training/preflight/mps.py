"""Apple's MPS can abort the process, so a network is tried there in a child first.

The outcome is remembered, since a trial takes seconds.
"""

import hashlib
import json
import logging
import platform
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path

import platformdirs
import torch

from segnet.errors import UserError
from segnet.model.networks import is_built_in
from segnet.runtime.devices import Device, choose_device
from segnet.runtime.files import checksum, write_text
from segnet.stored.plan import ModelPlan
from segnet.training.preflight.child import call_in_child
from segnet.version import __version__

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 300  # Importing torch from a cluster's disk can take minutes.
_PASSED, _LINES_SHOWN = "passed", 12


class MpsFailed(UserError):
    pass


def fall_back_to_cpu(failure: MpsFailed, wanted: str, threads: int) -> Device:
    """Only `device: auto` does."""
    if wanted != "auto":
        raise failure
    log.warning("%s. The CPU takes its place.", failure.what)
    for line in failure.details:
        log.info("  %s", line)
    return choose_device("cpu", threads)


def try_in_child(
    work: Callable[[], None],
    device: Device,
    plan: ModelPlan,
    subject: Sequence[object],
    seconds: int = _PATIENCE_SECONDS,
) -> None:
    """Raise `MpsFailed` unless `work` passes. `subject` is what else the outcome depends on."""
    if plan.network.name.startswith("__main__."):
        log.info("%s cannot be imported by another process, so it is tried here", plan.network.name)
        work()
        return
    memo = _memo(device, plan, subject)
    outcome = _recalled(memo)
    if outcome == _PASSED:
        return
    details = [f"This was found earlier. To try again, delete {memo}"]
    if not outcome:
        log.info("Trying %s on %s in a separate process", plan.network.name, device.where)
        failure = call_in_child(work, seconds)
        if failure is None or failure.crashed:
            _remember(memo, failure.what if failure else _PASSED)
        if failure is None:
            return
        outcome, details = failure.what, _excerpt(failure.output, failure.crashed)
    raise MpsFailed(
        f"a trial of {plan.network.name} on {device.where} ({device.name}) {outcome}",
        details=details,
        remedy="set device: cpu to go on without it; or try another network, or a newer torch.",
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


def _remember(memo: Path, outcome: str) -> None:
    try:
        write_text(memo, f"{outcome}\n")
    except OSError as error:
        log.info("The trial will be repeated next time: %s: %s", memo.parent, error.strerror)
