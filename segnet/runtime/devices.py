"""Choosing a device, and the precision, layout and torch settings that suit it."""

import ctypes
import logging
import platform
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import torch
from numpy.typing import NDArray

from segnet.errors import UserError, first_line
from segnet.runtime import ranks
from segnet.text import plural

log = logging.getLogger(__name__)

_LARGE_BYTES = 2**20
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # glibc's numbers for these settings.


@dataclass(frozen=True)
class Device:
    """All that differs between devices; the code that uses it is the same for each."""

    where: torch.device
    threads: int
    name: str = "CPU"
    memory_gib: float = 0.0
    precision: torch.dtype = torch.float32
    channels_last: bool = True
    throughput: float = 0.0  # Operations per second, as a plan takes them to be.

    def __str__(self) -> str:
        precision = str(self.precision).removeprefix("torch.")
        return f"{self.where} ({self.name}, {plural(self.threads, 'thread')}, {precision})"

    @property
    def hardware(self) -> str:
        """As a paper's methods name it."""
        if self.where.type != "cpu":
            return self.name
        return f"{_processor()}, {plural(self.threads, 'thread')}"

    def autocast(self) -> AbstractContextManager[object]:
        if self.precision == torch.float32:
            return nullcontext()
        return torch.autocast(self.where.type, self.precision)

    @property
    def is_cuda(self) -> bool:
        return self.where.type == "cuda"

    @property
    def layout(self) -> torch.memory_format:
        return torch.channels_last_3d if self.channels_last else torch.contiguous_format

    def send(self, array: NDArray[Any]) -> torch.Tensor:
        """A copy on the device. The array may be a view, read-only or mapped from a file."""
        if not self.is_cuda:
            return torch.from_numpy(np.array(array, order="C")).to(self.where)
        kind = torch.from_numpy(np.empty(0, array.dtype)).dtype
        if array.nbytes < _LARGE_BYTES:
            return _pinned(array, kind).to(self.where, non_blocking=True)
        # A large copy runs beside the card's work, and only the sending thread waits for it.
        stream = _copy_stream(self.where)
        with torch.cuda.stream(stream):
            sent = _pinned(array, kind).to(self.where, non_blocking=True)
        stream.synchronize()
        sent.record_stream(torch.cuda.current_stream(self.where))
        return sent

    def seed(self, seed: int) -> None:
        """`torch.manual_seed` visits every backend, which takes as long as a small step."""
        torch.default_generator.manual_seed(seed)
        if self.is_cuda:
            torch.cuda.default_generators[self.where.index].manual_seed(seed)
        elif self.where.type == "mps":
            torch.mps.manual_seed(seed)


def _processor() -> str:
    """Python knows its name on Windows, and only its family elsewhere."""
    info = Path("/proc/cpuinfo")
    found = re.search(r"^model name\s*:\s*(.+)", info.read_text() if info.exists() else "", re.M)
    return found[1] if found else f"{platform.processor() or platform.machine()} CPU"


def choose_device(wanted: str, threads: int | None = None) -> Device:
    threads = threads or usable_threads()
    if wanted == "auto":
        wanted = _best_available()
    if wanted.startswith("cuda"):
        return _cuda(_card_index(wanted.partition(":")[2]), threads)
    if wanted == "mps":
        if ranks.launched() or not torch.backends.mps.is_available():
            raise _unavailable(
                "mps", "cannot share it among ranks" if ranks.launched() else "finds no Apple GPU"
            )
        return Device(torch.device("mps"), threads, "Apple GPU", channels_last=False)
    return Device(torch.device("cpu"), threads)


@contextmanager
def tuned_for(device: Device) -> Iterator[None]:
    """Set torch's global switches for a run, and put them back afterwards."""
    threads, benchmark = torch.get_num_threads(), torch.backends.cudnn.benchmark
    torch.set_num_threads(device.threads)
    torch.backends.cudnn.benchmark = True  # All patches of a run have one size.
    cuda = [device.where] if device.is_cuda else []
    current = torch.cuda.device(device.where) if device.is_cuda else nullcontext()
    try:
        with current, torch.random.fork_rng(devices=cuda):
            yield
    finally:
        torch.set_num_threads(threads)
        torch.backends.cudnn.benchmark = benchmark


@contextmanager
def untuned() -> Iterator[None]:
    """For a size that comes only once, which cuDNN would take longer to tune than to run."""
    benchmark, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = benchmark


def _pinned(array: NDArray[Any], kind: torch.dtype) -> torch.Tensor:
    pinned = torch.empty(array.shape, dtype=kind, pin_memory=True)
    np.copyto(pinned.numpy(), array)
    return pinned


@cache
def _copy_stream(where: torch.device) -> torch.cuda.Stream:
    # torch hands out streams from a ring per priority. This one must never be one that records.
    return torch.cuda.Stream(where, priority=-1)


def _best_available() -> str:
    if torch.cuda.is_available():
        return "cuda"
    if card := _card_seen_by_driver():
        log.warning(
            "nvidia-smi finds %s, but torch %s cannot use it. Install a CUDA build of torch that "
            "fits the driver, and check CUDA_VISIBLE_DEVICES.",
            card,
            torch.__version__,
        )
    return "mps" if torch.backends.mps.is_available() and not ranks.launched() else "cpu"


def usable_threads() -> int:
    # torch counts physical cores and heeds OMP_NUM_THREADS; joblib heeds affinity and quotas.
    if ranks.local_count() == 1:
        return min(torch.get_num_threads(), int(joblib.cpu_count()))
    share = max(int(joblib.cpu_count(only_physical_cores=True)) // ranks.local_count(), 1)
    # torchrun sets OMP_NUM_THREADS to 1 where the user has not, which would idle most cores.
    return share if torch.get_num_threads() == 1 else min(torch.get_num_threads(), share)


def _card_index(named: str) -> int:
    cards, here = torch.cuda.device_count(), ranks.local_count()
    if here > 1 and torch.cuda.is_available() and (named or here > cards):
        raise UserError(
            f"{here} ranks on this machine need a card each, and have "
            + (f"only cuda:{named}" if named else plural(cards, "card")),
            remedy="set device: cuda, choose cards with CUDA_VISIBLE_DEVICES, and start one rank "
            "for each (--nproc-per-node).",
        )
    return int(named) if named else ranks.local_rank()


def _card_seen_by_driver() -> str:
    program = shutil.which("nvidia-smi")
    if program is None:
        return ""
    command = [program, "--query-gpu=name", "--format=csv,noheader"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=10, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        log.warning("nvidia-smi is installed but does not answer: %s", error)
        return ""
    return answer.stdout.strip().partition("\n")[0] if answer.returncode == 0 else ""


def _cuda(index: int, threads: int) -> Device:
    found = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if index >= found:
        raise _unavailable(f"cuda:{index}", f"can use {plural(found, 'CUDA card')}")
    try:
        card = torch.cuda.get_device_properties(index)
    except RuntimeError as error:
        raise _unavailable(f"cuda:{index}", f"cannot start it: {first_line(error)}") from error
    return Device(
        torch.device("cuda", index),
        threads,
        card.name,
        card.total_memory / 2**30,
        # Before Ampere (8), bfloat16 is only emulated.
        torch.bfloat16 if card.major >= 8 else torch.float16,
        # Tensor cores, from Volta (7) on, work on channels-last data.
        card.major >= 7,
    )


def _unavailable(name: str, finding: str) -> UserError:
    return UserError(
        f"device is {name}, but torch {torch.__version__} {finding}",
        remedy="set device: cpu or device: auto, or install a torch that supports this GPU.",
    )


def keep_freed_memory() -> None:
    """Otherwise every step faults in the pages of its features anew. It cannot be undone."""
    if platform.libc_ver()[0] == "glibc":
        for setting, mib in ((_MMAP_THRESHOLD, 32), (_TRIM_THRESHOLD, 1024), (_TOP_PAD, 64)):
            ctypes.CDLL(None).mallopt(setting, mib * 2**20)
