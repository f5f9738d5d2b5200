"""What saves time changes no mask."""

import threading

import numpy as np
import pytest
import torch
from segnet.inference.runner import relay
from torch import nn

from segnet.inference.fuse import fuse_batch_norm
from segnet.model.networks import build_network, fitted_patch, is_only_2d
from segnet.registry import NETWORKS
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

BODY, LUNG = np.s_[:, 20:44, 16:40], np.s_[:, 22:42, 18:38]
ALL_WINDOWS = 2 * 15 * 13


def ct(noise=10, lung=None):
    values = np.full((9, 64, 56), -1000.0)
    values[BODY] = 40
    if lung:
        values[LUNG] = lung
    values += np.random.default_rng(0).normal(0, noise, values.shape)
    return Image(values[None].astype(np.float32), Geometry((56, 64, 9), (1, 1, 1)))


def finding(low, high):
    """A model of all between two values."""

    def scores(image):
        inside = 100 * torch.minimum(image - low, high - image)
        return torch.cat([-inside, inside], dim=1)

    return model_of(scores)


def model_of(scores, *more):
    settings = (AS_IT_IS, "data.spacing_mm=file", *more)
    return ensemble_of(Counting(scores), *settings, window_voxels=(8, 8, 6))


def test_air_round_the_body_is_skipped():
    model, scan = finding(-200, 500), ct()
    np.testing.assert_array_equal(model.segment(scan).array, scan.array[0] > -200)
    assert model.scorer.network.windows < 0.45 * ALL_WINDOWS


def test_flat_windows_share_one_answer_whatever_it_is():
    model, scan = model_of(random_network()), ct(noise=0)
    scan.array[:] = scan.array / 500 + 2
    found = predicted(model, scan)[1]
    assert model.scorer.network.windows < 0.3 * ALL_WINDOWS
    np.testing.assert_allclose(found, plain_probabilities(model, scan), atol=1e-5)


@pytest.mark.parametrize(
    ("span", "where", "value"),
    [
        ((-1100, -500), np.s_[0, 0, 0], -1000),  # The model takes all air.
        ((-950, -700), LUNG, -900),
        ((-950, -700), np.s_[:, 22:42, :38], -900),  # A lung that the field of view cuts.
        ((-950, -700), np.s_[4, 3, 50], -900),  # A faint speck, far from the body.
        ((-1500, -1060), np.s_[4, 60, 2], -1100),
        ((-200, 500), np.s_[8, 63, 55], 0),
    ],
)
def test_nothing_is_lost_that_the_model_would_find(span, where, value):
    model, scan = finding(*span), ct(noise=5)
    scan.array[0][where] = value
    expected = (scan.array[0] > span[0]) & (scan.array[0] < span[1])
    assert expected[where].all()
    np.testing.assert_array_equal(model.segment(scan).array, expected)


def test_enclosed_air_is_never_skipped():
    """Not even if it is like the air outside in all that the probes are chosen by."""
    model, scan = finding(-1000.001, -999.999), ct(lung=-1000)
    scan.array[np.abs(scan.array + 1000) < 0.1] = -1001
    scan.array[0, 4, 32, 28] = -1000
    assert np.argwhere(model.segment(scan).array).tolist() == [[4, 32, 28]]
    assert model.scorer.network.windows < 0.45 * ALL_WINDOWS


def test_the_dark_parts_of_other_modalities_are_no_air():
    model, scan = finding(800, 1500), ct()
    scan.array[:] += 1000
    model.segment(scan)
    assert model.scorer.network.windows == ALL_WINDOWS


@pytest.mark.parametrize("name", NETWORKS)
def test_folding_keeps_every_networks_scores(name):
    window = fitted_patch(name, {}, (32, 32, 1) if is_only_2d(name) else (16, 16, 16))
    args = ["network.args.width=0.25"] * name.startswith("niftynet")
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

    relay("abc", stage("c"), stage("b"), stage("a"), is_heavy=lambda _: False)
    assert written == ["a", "b", "c"]


def test_nothing_goes_on_beside_a_heavy_scan():
    events = []
    stages = (lambda item, *_, s=s: events.append(s + item) or item for s in "rnw")
    relay("ab", *stages, is_heavy=lambda _: True)
    assert events == ["ra", "na", "wa", "rb", "nb", "wb"]
