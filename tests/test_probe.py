import logging
import re
from dataclasses import replace
from itertools import count

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import segnet
from segnet.pipeline.run_setup import training_device
from segnet.runtime import probe
from tests.plans import CPU, config_of


def test_the_throughput_is_most_of_the_operations_that_torch_counts_over_their_time():
    ticks, device = count(), replace(CPU, threads=1)
    with FlopCounterMode(display=False) as counter:
        found = probe.measured_throughput(device, clock=lambda: 0.02 * next(ticks))
    seconds = 0.02 * next(ticks) / 2  # Each pass reads the clock twice.
    assert found == pytest.approx(0.85 * counter.get_total_flops() / seconds, rel=0.12)


def test_the_speed_of_the_moment_changes_the_expected_steps_and_not_the_plan(
    project, monkeypatch, caplog
):
    plans = set()
    for speed in (1e9, 1e10, 1e15):
        monkeypatch.setattr(probe, "measured_throughput", lambda device, speed=speed: speed)
        with caplog.at_level(logging.INFO, "segnet"):
            plans.add(segnet.check(project, overrides=["training={steps: null, time: 1m}"]))
    slow, fast, fastest = (
        int(n.replace(",", "")) for n in re.findall(r"Expect about (\S+)", caplog.text)
    )
    assert len(plans) == 1 and fast == pytest.approx(10 * slow, rel=0.1)
    assert fastest < 15_000  # Cutting two patches takes its time on any CPU.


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
