"""What saves time changes no mask."""

import threading

import numpy as np
import pytest
import torch
from torch import nn

from segnet.inference.fuse import fuse_batch_norm
from segnet.model.networks import build_network, fitted_patch, is_only_2d
from segnet.registry import NETWORKS
from segnet.runtime.parallel import run_pipelined
from segnet.volumes.geometry import Geometry
from segnet.volumes.volume import Image
from tests.models import (
    AS_IT_IS,
    Counting,
    ensemble_of,
    plain_probabilities,
    predicted,
    random_network,
)
from tests.plans import plan_of


def test_uniform_windows_share_one_pass_whatever_it_gives():
    values = np.zeros((1, 9, 64, 56), np.float32)
    values[..., 20:44, 16:40] = 2
    scan, network = Image(values, Geometry((56, 64, 9), (1, 1, 1))), Counting(random_network())
    settings = (AS_IT_IS, "data.spacing_mm=file", "inference.overlap=0.5")
    model = ensemble_of(network, *settings, window_voxels=(8, 8, 6))
    found = predicted(model, scan)[1]
    assert network.windows < 0.3 * (2 * 15 * 13)
    np.testing.assert_allclose(found, plain_probabilities(model, scan), atol=1e-5)


@pytest.mark.parametrize("name", NETWORKS)
def test_fusing_batch_norm_keeps_every_networks_logits(name):
    window = fitted_patch(name, {}, (32, 32, 1) if is_only_2d(name) else (16, 16, 16))
    args = ["network.args.width=0.25"] if name.startswith("niftynet") else []
    plan = plan_of(f"network.name={name}", f"training.window_voxels={list(window)}", *args).model
    torch.manual_seed(0)
    network = build_network(plan).eval().requires_grad_(False)
    for norm in (module for module in network.modules() if isinstance(module, nn.BatchNorm3d)):
        for values in (norm.running_mean, norm.running_var, norm.weight, norm.bias):
            values.add_(torch.rand_like(values) / 4)
    image = torch.randn(2, 1, *plan.window_voxels[::-1])
    before = network(image)
    fuse_batch_norm(network)
    torch.testing.assert_close(network(image), before, atol=1e-4 * before.abs().max(), rtol=0)
    if name == "unet":
        assert not any(isinstance(module, nn.BatchNorm3d) for module in network.modules())


def test_reading_and_writing_go_on_beside_the_network():
    all_three, written = threading.Barrier(3, timeout=60), []

    def stage(meets):
        def run(item, *_):
            if item == meets:
                all_three.wait()
            return written.append(item) if meets == "a" else item

        return run

    run_pipelined("abc", stage("c"), stage("b"), stage("a"), is_heavy=lambda _: False)
    assert written == ["a", "b", "c"]


def test_nothing_goes_on_beside_a_heavy_scan():
    events = []
    stages = (lambda item, *_, s=s: events.append(s + item) or item for s in "rnw")
    run_pipelined("ab", *stages, is_heavy=lambda _: True)
    assert events == ["ra", "na", "wa", "rb", "nb", "wb"]
