"""A device as a run will use it: its precision, the speed that is planned for, and its real one."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import nn

from segnet.runtime.devices import Device, tuned_for

# Operations per second, as `planning/sizes.py` counts them. A core's go by its instruction set.
_CORE = {"AVX2": 62e9, "AVX512": 80e9}
_OTHER_CORE, _GAIN_OF_BFLOAT16 = 45e9, 1.5
_THREADS_POWER = 0.85  # Small patches do not keep many cores busy.
_MULTIPROCESSOR = {7: 2e11, 8: 3e11, 9: 5e11}  # Estimated, by a card's generation.
_OLDER_MULTIPROCESSOR, _APPLE_GPU = 1e11, 1e12

_WIDTH, _REPEATS = 32, 6
_SHAPES = {"cpu": (8, 32, 32), "cuda": (64, 64, 64)}
# What whole steps sustain of the best pass. In bfloat16, all but the convolutions weighs more.
_SUSTAINED = {torch.float32: 0.85, torch.bfloat16: 0.7}
_ROUNDING = 1.25


def with_precision(device: Device, mixed: bool, on_cpu_too: bool) -> Device:
    """A card has its own half precision. A CPU's needs a network whose layers all have it."""
    if not mixed:
        return replace(device, precision=torch.float32)
    if device.where.type == "cpu" and on_cpu_too and cpu_has_bfloat16():
        return replace(device, precision=torch.bfloat16)
    return device


def nominal_throughput(device: Device) -> float:
    """From what the hardware is. No clock has a say, so a machine always gets the same plan."""
    if device.is_cuda:
        card = torch.cuda.get_device_properties(device.where)
        each = _MULTIPROCESSOR.get(min(card.major, 9), _OLDER_MULTIPROCESSOR)
        return float(each * card.multi_processor_count)
    if device.where.type == "mps":
        return _APPLE_GPU
    core = _CORE.get(torch.backends.cpu.get_cpu_capability(), _OTHER_CORE)
    gain = _GAIN_OF_BFLOAT16 if device.precision == torch.bfloat16 else 1
    return float(core * gain * device.threads**_THREADS_POWER)


def measured_throughput(device: Device, clock: Callable[[], float] = time.perf_counter) -> float:
    """In one block of a U-Net, forward and backward; rounded to steps from the nominal one."""
    if device.where.type not in _SHAPES:  # MPS can abort, so it runs nothing outside its trial.
        return device.throughput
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
    best = 6 * 27 * _WIDTH * features.numel() / min(seconds)
    if device.where.type == "cpu":
        best *= _SUSTAINED[device.precision]
    return device.throughput * _ROUNDING ** round(math.log(best / device.throughput, _ROUNDING))


def cpu_has_bfloat16() -> bool:
    """Without the processor's own instructions, it is slower than float32."""
    return torch.cpu._is_avx512_bf16_supported()
