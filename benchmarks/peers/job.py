"""What the peers share: their orders, their clock, and the CPU's fastest way to run a network.

nnU-Net's environment has no segnet, so this file does not import it.
"""

import json
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

BATCH_SIZE = 2  # In 3D.


@dataclass(frozen=True)
class Job:
    task: str
    values: list[int]  # Of the classes, without the background.
    cases: dict[str, list[str]]  # The scan and the label map.
    held_out: list[str]
    seconds: float
    threads: int
    cpu_time: bool  # Whether the seconds are the process's own, or the clock's.
    seed: int
    masks: str  # A folder, for CASE.nii.gz.
    preprocessed: str  # A folder that all runs on these cases share.

    @property
    def training(self) -> list[str]:
        return [name for name in self.cases if name not in self.held_out]


def start() -> Job:
    job = Job(**json.loads(Path(sys.argv[1]).read_text()))
    torch.set_flush_denormal(True)
    torch.set_num_threads(job.threads)
    torch.manual_seed(job.seed)
    return job


def train_by_the_clock(job: Job, step: Callable[[float], object]) -> None:
    """`step` is told the share of the budget that is spent. Steps and seconds go to the caller."""
    clock = time.process_time if job.cpu_time else time.monotonic
    began, steps, spent = clock(), 0, 0.0
    while spent < job.seconds:
        step(spent / job.seconds)
        steps, spent = steps + 1, clock() - began
    Path(sys.argv[2]).write_text(json.dumps([steps, spent]))


def speed_up(network: torch.nn.Module, dimensions: int = 3) -> None:
    """Channels-last, and bfloat16 where the CPU has it. Logits stay float32, for the loss."""
    layout = torch.channels_last_3d if dimensions == 3 else torch.channels_last
    plain = network.forward
    abilities = torch.cpu.get_capabilities()
    halved = bool(abilities.get("avx512_bf16") or abilities.get("amx_bf16"))

    def forward(image: torch.Tensor) -> torch.Tensor | list[torch.Tensor]:
        with torch.autocast("cpu", torch.bfloat16, enabled=halved):
            logits = plain(image.contiguous(memory_format=layout))
        if isinstance(logits, list):
            return [level.float().contiguous() for level in logits]
        single: torch.Tensor = logits.float().contiguous()
        return single

    network.to(memory_format=layout)  # type: ignore[call-overload]
    network.forward = forward
