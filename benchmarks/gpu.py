"""Training speed and memory on generated scans, beside a plain MONAI loop.

segnet's rows time `segnet.train` itself, with its augmentation, validation and records, and stop
it early. It decides for itself whether to compile. Each row has a process and an empty compiler
cache of its own.
"""

import argparse
import itertools
import logging
import math
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import fmean

import torch

import segnet
from benchmarks import generated, runs
from benchmarks.measuring import in_new_process, print_header, print_row
from benchmarks.tasks import Cases
from segnet.runtime.devices import choose_device

ROWS = {
    "monai": "MONAI, DynUNet",
    "monai-compiled": "MONAI, DynUNet, compiled",
    "dynunet": "segnet, DynUNet",
    "unet": "segnet, unet",
}
SMOKE = {"device": "cpu", "side": 16, "steps": 1, "rows": ["monai", "dynunet"]}
_COLUMNS = {
    "rate": "Steps per second",
    "busy": "GPU busy, %",
    "memory": "Peak memory, GiB",
    "start": "Until the first step ends, s",
    "save": "Checkpoint, s",
}
_BATCH, _CLASSES, _SCANS, _WARM_UP = 2, 3, 8, 30
_WIDTHS = (32, 64, 128, 256, 320, 320)  # nnU-Net's.

Figures = dict[str, float]  # By the keys of _COLUMNS.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    add("--device", default="cuda")
    add("--side", type=int, default=128, choices=(16, 32, 64, 128), help="of a patch")
    add("--steps", type=int, default=200, help="how many are timed; of MONAI's, half as many")


def run(options: argparse.Namespace, scratch: Path) -> None:
    device, anatomy = choose_device(options.device), generated.around_patch((options.side,) * 3)
    print(f"torch {torch.__version__} on {device.name}; {_BATCH} patches of {options.side} cubed")
    cases = generated.write_cases(anatomy, _SCANS, scratch / "scans")
    print_header("Loop and network", *_COLUMNS.values())
    for row in dict.fromkeys(options.rows):
        compiled = str(scratch / f"compiled-{row}")
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=compiled, TRITON_CACHE_DIR=compiled)
        if row.startswith("monai"):
            figures = in_new_process(_time_monai, row == "monai-compiled", options)
        else:
            figures = in_new_process(_time_segnet, row, options, cases, scratch / row)
        print_row(ROWS[row], *(f"{figures[key]:.1f}" if key in figures else "" for key in _COLUMNS))


class _Enough(Exception):
    pass


class _Stopwatch(logging.Handler):
    """Told of each step as it ends. It times `steps` of them, after some that it leaves out."""

    def __init__(self, device: str, steps: int) -> None:
        super().__init__()
        self.device, self.steps, self.first = choose_device(device), steps, min(_WARM_UP, steps)
        self.created = self.began = self.ended = time.monotonic()
        self.figures: Figures = {}
        self.sampler: subprocess.Popen[str] | None = None

    def emit(self, record: logging.LogRecord) -> None:
        if progress := getattr(record, "progress", None):
            self.tick(progress.step)
        elif record.levelno >= logging.WARNING:
            print(f"Warning: {record.getMessage()}", file=sys.stderr)

    def tick(self, step: int) -> None:
        where = self.device.where
        if step == 1:
            self.figures["start"] = self.now() - self.created
            if self.device.is_cuda:  # cuDNN's trials take whatever memory is free.
                torch.cuda.empty_cache()
                torch.cuda.reset_peak_memory_stats(where)
        if step == self.first:
            self.sampler = self.start_sampler() if self.device.is_cuda else None
            self.began = self.now()
        elif step == self.first + self.steps:
            self.ended = self.now()
            self.figures["rate"] = self.steps / (self.ended - self.began)
            if self.sampler:
                self.sampler.terminate()
                if samples := self.sampler.communicate()[0].split():
                    self.figures["busy"] = fmean(map(int, samples))
                self.figures["memory"] = torch.cuda.max_memory_reserved(where) / 2**30
            raise _Enough

    def now(self) -> float:
        if self.device.is_cuda:
            torch.cuda.synchronize(self.device.where)
        return time.monotonic()

    def start_sampler(self) -> subprocess.Popen[str]:
        card = f"--id=GPU-{torch.cuda.get_device_properties(self.device.where).uuid}"
        query = ["--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=100"]
        return subprocess.Popen(["nvidia-smi", card, *query], stdout=subprocess.PIPE, text=True)


def _dynunet_arguments(side: int) -> dict[str, list[int]]:
    levels = min(len(_WIDTHS), int(math.log2(side)) - 1)
    return {
        "kernel_size": [3] * levels,
        "filters": list(_WIDTHS[:levels]),
        "strides": [1] + [2] * (levels - 1),
        "upsample_kernel_size": [2] * (levels - 1),
    }


def _time_monai(compiled: bool, options: argparse.Namespace) -> Figures:
    """At its best: patches that lie ready on the device, a fused optimiser, and no waiting."""
    watch = _Stopwatch(options.device, math.ceil(options.steps / 2))
    from monai.losses import DiceCELoss  # Its start pays for its imports, as segnet's does.
    from monai.networks.nets import DynUNet

    device, size = watch.device, (_BATCH, 1, *[options.side] * 3)
    torch.backends.cudnn.benchmark = True
    torch.manual_seed(0)
    network = DynUNet(3, 1, _CLASSES, **_dynunet_arguments(options.side))
    network.to(device.where, memory_format=device.layout)
    loss = DiceCELoss(include_background=False, to_onehot_y=True, softmax=True, batch=True)
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    scaler = torch.GradScaler(device.where.type, enabled=device.precision == torch.float16)
    image = torch.randn(size).to(device.where, memory_format=device.layout)
    target = torch.randint(_CLASSES, size).to(device.where)

    def forward() -> torch.Tensor:
        with device.autocast():
            value: torch.Tensor = loss(network(image), target)
        return value

    objective = torch.compile(forward) if compiled else forward
    with suppress(_Enough):
        for step in itertools.count(1):
            optimizer.zero_grad()
            scaler.scale(objective()).backward()
            scaler.step(optimizer)
            scaler.update()
            watch.tick(step)
    return watch.figures


def _time_segnet(row: str, options: argparse.Namespace, cases: Cases, folder: Path) -> Figures:
    dynunet = {"name": "monai_dynunet", "args": _dynunet_arguments(options.side)}
    config = runs.write_config(
        folder,
        cases,
        {"spacing_mm": [1, 1, 1]},
        device=options.device,
        network=dynunet if row == "dynunet" else {"name": "unet"},
        training={"window_voxels": [options.side] * 3, "batch_size": _BATCH, "time": "1h"},
    )
    watch, logger = _Stopwatch(options.device, options.steps), logging.getLogger("segnet")
    logger.setLevel(logging.DEBUG)
    logger.addHandler(watch)
    with suppress(_Enough):
        segnet.train(config)
    return watch.figures | {"save": time.monotonic() - watch.ended}  # Stopping saves a checkpoint.
