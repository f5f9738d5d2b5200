"""A device as a run will use it: its precision, and for a time budget its speed."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import nn

from segnet.runtime.devices import Device, tuned_for

_WIDTH, _REPEATS = 32, 6
_SHAPES = {"cpu": (8, 32, 32), "cuda": (64, 64, 64)}
# What whole steps sustain of the best pass. In bfloat16, all but the convolutions weighs more.
_SUSTAINED_IN_BFLOAT16 = 0.7
_APPLE_GPU = 1e12  # Assumed: MPS can abort the process, so it runs nothing before its trial.


def with_precision(device: Device, mixed: bool, on_cpu_too: bool) -> Device:
    """A card has its own half precision. A CPU's needs a network whose layers all have it."""
    if not mixed:
        return replace(device, precision=torch.float32)
    if device.where.type == "cpu" and on_cpu_too and cpu_has_bfloat16():
        return replace(device, precision=torch.bfloat16)
    return device


def throughput(device: Device, clock: Callable[[], float] = time.perf_counter) -> float:
    """Operations per second in one block of a U-Net, forward and backward.

    It is the best of a few passes and is rounded coarsely, so that it seldom changes between runs.
    """
    if device.where.type not in _SHAPES:
        return _APPLE_GPU
    with tuned_for(device):
        block = nn.Sequential(
            nn.Conv3d(_WIDTH, _WIDTH, 3, padding=1, bias=False), nn.BatchNorm3d(_WIDTH), nn.ReLU()
        ).to(device.where)
        features = torch.randn(2, _WIDTH, *_SHAPES[device.where.type], device=device.where)
        features = features.to(device.precision, memory_format=device.layout).requires_grad_()
        seconds = []
        for _ in range(_REPEATS):
            began = clock()
            with device.autocast():
                result = block(features)
            result.backward(features.detach())
            result[0, 0, 0, 0, 0].item()  # Waits for the device.
            seconds.append(clock() - began)
    operations = 6 * 27 * _WIDTH * features.numel()
    best: float = 2 ** (round(2 * math.log2(operations / min(seconds))) / 2)
    on_cpu_in_bfloat16 = device.where.type == "cpu" and device.precision == torch.bfloat16
    return best * (_SUSTAINED_IN_BFLOAT16 if on_cpu_in_bfloat16 else 1)


def cpu_has_bfloat16() -> bool:
    """Without the processor's own instructions, it is slower than float32."""
    return torch.cpu._is_avx512_bf16_supported()
