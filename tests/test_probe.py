from dataclasses import replace
from itertools import count

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from segnet.pipeline.train import training_device
from segnet.runtime import probe
from tests.plans import CPU, config_of


@pytest.mark.parametrize(("precision", "share"), [(torch.float32, 1), (torch.bfloat16, 0.7)])
def test_the_throughput_is_the_operations_that_torch_counts_over_their_time(precision, share):
    ticks, device = count(), replace(CPU, threads=1, precision=precision)
    with FlopCounterMode(display=False) as counter:
        found = probe.throughput(device, clock=lambda: 0.02 * next(ticks))
    seconds = 0.02 * next(ticks) / 2  # Each pass reads the clock twice.
    assert found == pytest.approx(share * counter.get_total_flops() / seconds, rel=0.19)


def test_a_step_budget_reads_no_clock():
    assert training_device(config_of("device=cpu", "training.steps=9")).throughput == 0


@pytest.mark.parametrize(
    ("native", "setting", "precision"),
    [
        (True, "network.name=auto", torch.bfloat16),
        (False, "network.name=auto", torch.float32),
        (True, "network.name=monai_unet", torch.float32),
        (True, "training.mixed_precision=false", torch.float32),
    ],
)
def test_bfloat16_needs_the_processor_and_the_default_network(
    monkeypatch, native, setting, precision
):
    monkeypatch.setattr(probe, "cpu_has_bfloat16", lambda: native)
    assert (
        training_device(config_of("device=cpu", "training.steps=9", setting)).precision == precision
    )
