from dataclasses import replace
from itertools import count

import pytest
import torch

from segnet.runtime import probe
from tests.plans import CPU, config_of

UNMEASURED = replace(CPU, throughput=0)


@pytest.mark.parametrize(("bfloat16", "share"), [(False, 1), (True, 0.7)])
def test_the_throughput_is_the_blocks_operations_over_its_time(monkeypatch, bfloat16, share):
    monkeypatch.setattr(probe, "_has_bfloat16", lambda: bfloat16)
    ticks = count(step=0.02)
    monkeypatch.setattr(probe.time, "perf_counter", lambda: next(ticks))
    operations = 3 * 2 * (27 * 32 * 32) * (2 * 8 * 32 * 32)
    found = probe.for_training(UNMEASURED, config_of("training.time=1m")).throughput
    assert found == pytest.approx(share * operations / 0.02, rel=0.19)


def test_a_step_budget_reads_no_clock():
    assert probe.for_training(UNMEASURED, config_of("training.steps=9")).throughput == 0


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
    monkeypatch.setattr(probe, "_has_bfloat16", lambda: native)
    assert probe.for_training(CPU, config_of("training.steps=9", setting)).precision == precision
