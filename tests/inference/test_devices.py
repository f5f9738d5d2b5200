"""The precision that inference runs in, and the threads that may use a device."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from segnet.inference.precision import InferenceNetwork
from segnet.model.model_dir import ModelDir
from segnet.runtime.probe import cpu_has_bfloat16
from segnet.volumes.volume import Image
from tests.models import Counting, ensemble_of, random_network
from tests.plans import CPU, plan_of
from tests.scans import GRID

PLAN = plan_of().model


class Scaling(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.weight, self.precisions = torch.tensor([[-factor], [factor]]), []

    def forward(self, image):
        logits = nn.functional.linear(image.movedim(1, -1), self.weight).movedim(-1, 1)
        self.precisions.append(logits.dtype)
        return logits


@pytest.mark.parametrize(
    ("trained_in", "expected"),
    [
        ("bfloat16", torch.bfloat16),
        ("float16", torch.float32),
        ("float32", torch.float32),
        (None, torch.float32),
    ],
)
def test_half_precision_is_only_for_a_model_that_trained_in_it(trained_in, expected):
    network = Scaling(1.0)
    model = InferenceNetwork(network, PLAN, replace(CPU, precision=torch.bfloat16), trained_in)
    model(torch.ones(1, 1, 2, 3, 4))
    assert network.precisions == [expected] == [model.device.precision]


def test_what_overflows_in_half_precision_is_done_again_in_float32():
    network = Scaling(1000.0)
    model = InferenceNetwork(network, PLAN, replace(CPU, precision=torch.float16), "float16")
    assert model(torch.full((1, 1, 1, 1, 1), 100.0)).flatten().tolist() == [-1e5, 1e5]
    assert network.precisions == [torch.float16, torch.float32]


def test_a_model_knows_what_it_trained_in(trained):
    card = ModelDir(trained.parent / "run").card()
    assert card.precision == ("bfloat16" if cpu_has_bfloat16() else "float32")


@pytest.mark.parametrize(("kind", "side_by_side"), [("cpu", True), ("mps", False)])
def test_one_thread_at_a_time_uses_mps(kind, side_by_side):
    both, network = threading.Barrier(2), random_network()

    def meeting(image):
        with suppress(threading.BrokenBarrierError):
            both.wait(timeout=60 if side_by_side else 0.3)
        return network(image)

    model = ensemble_of(Counting(meeting), window_voxels=GRID.size)
    model.device = replace(CPU, where=torch.device(kind))  # The network itself stays on the CPU.
    scan = Image(np.ones((1, *GRID.shape), np.float32), GRID)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(model.predict, [scan, scan]))
    assert both.broken != side_by_side
