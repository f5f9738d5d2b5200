"""A search spends patches only on what may be a finding, and loses none."""

import runpy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from segnet.inference.windows import search_voxels
from segnet.volumes.volume import Image
from tests.inference.test_onnx import SCRIPT
from tests.inference.test_slabs import CODES, TIGHT
from tests.models import AS_IT_IS, ensemble_of, predicted
from tests.plans import plan_of
from tests.scans import GRID
from tests.strategies import seeded, seeds

SIZE, SMALL, PATCH = (61, 45, 26), (32, 18, 12), (16, 12, 8)
AS_STORED = ("data.spacing_mm=file", "data.orientation=file")


class Brightness(nn.Module):
    """A voxel's value, less 10, is its logit. `blind` lowers that in all but a patch."""

    def __init__(self, blind=0):
        super().__init__()
        self.blind, self.shapes = blind, []

    def forward(self, image):
        self.shapes += [tuple(image.shape[:1:-1])] * len(image)
        less = 0 if self.shapes[-1] == PATCH else self.blind
        return torch.cat([torch.zeros_like(image), image - 10 - less], dim=1)


def model_of(network, *keys, **changes):
    return ensemble_of(network, AS_IT_IS, *keys, **({"window_voxels": PATCH} | changes))


def with_specks(seed, count, value=16, size=SIZE):
    random = np.random.default_rng(seed)
    values = random.random((1, *size[::-1]), np.float32)
    for _ in range(count):
        first, sides = random.integers(size[::-1]), random.choice([1, 1, 3, 20], 3)
        values[:, *map(slice, first, first + sides)] = value
    return Image(values, replace(GRID, size=size))


@settings(seeded, max_examples=12)
@given(seeds, st.integers(0, 4), CODES, st.sampled_from(["file", "[0.9, 1.7, 3.1]"]), st.booleans())
def test_it_gives_the_mask_of_windows_everywhere(seed, count, code, spacing, tight):
    scan = with_specks(seed, count, size=SMALL if seed % 2 else SIZE)
    limits = {"limits": TIGHT} if tight else {}
    keys = (f"data.orientation={code}", f"data.spacing_mm={spacing}")
    expected, _ = predicted(model_of(Brightness(), *keys, "inference.overlap=0.5"), scan)
    model = model_of(Brightness(), *keys, **limits)
    np.testing.assert_array_equal(model.predict(scan).mask.array, expected)
    np.testing.assert_allclose(predicted(model, scan)[1].sum(axis=0), 1, atol=1e-5)


@pytest.mark.parametrize(("size", "windows"), [(SIZE, 2 * 2 * 2), (SMALL, 1)])
def test_a_faint_voxel_that_the_search_would_miss_gets_the_usual_windows_or_one(size, windows):
    scan, network = with_specks(0, 0, size=size), Brightness(blind=2)
    scan.array[0, 6, 9, 12] = 10.2
    mask = model_of(network, *AS_STORED).predict(scan).mask.array
    assert np.argwhere(mask).tolist() == [[6, 9, 12]]
    assert network.shapes == [size] + [PATCH] * windows


def test_a_frame_of_one_value_is_not_searched():
    scan, network = with_specks(0, 0), Brightness()
    scan.array[..., :10] = scan.array[..., 50:] = -3
    assert not model_of(network, *AS_STORED).predict(scan).mask.array.any()
    assert network.shapes == [(40 + 2 * 2, *SIZE[1:])]


@pytest.mark.parametrize(
    "key", ["inference.overlap=0.5", "inference.window_voxels=[1, 1, 1]", "network.name=own.Net"]
)
def test_windows_that_are_asked_for_and_other_networks_go_without_it(key):
    network = Brightness()
    model_of(network, *AS_STORED, key).predict(with_specks(0, 1))
    assert network.shapes == [PATCH] * (7 * 7 * 6)


def test_structures_that_span_the_scans_are_planned_without_it():
    assert search_voxels(plan_of().model)
    assert not search_voxels(plan_of(foreground_mm=(20, 20, 22)).model)


@pytest.mark.parametrize(("patch", "specks"), [(PATCH, 3), (PATCH, 20), ((24, 12, 1), 40)])
def test_wide_networks_search_in_parts_as_the_onnx_script_does(patch, specks):
    scan, network, shape = with_specks(1, specks), Brightness(), plan_of().model.network
    scan.array[..., :9] = 0
    wide = shape.model_copy(update={"levels": (shape.levels[0].model_copy(update={"width": 512}),)})
    model = model_of(network, *AS_STORED)
    plan = model.plan.model_copy(update={"network": wide, "window_voxels": patch})
    model.predictors[0].plan = plan
    _, found = predicted(model, scan)
    own, network.shapes = network.shapes, []
    assert np.prod(patch) < np.prod(own, axis=1).max() <= 2**23 // 512
    session = SimpleNamespace(run=lambda _, fed: [network(torch.from_numpy(fed["image"])).numpy()])
    told = {"window_voxels": patch, "inference": {"overlap": 0.5}, "layers": [[0, 1]]}
    told["search_voxels"] = search_voxels(plan)
    (theirs,) = runpy.run_path(SCRIPT)["sliding_windows"](session, scan.array, told)
    assert (found[1] == 0).any()
    np.testing.assert_allclose(found, theirs, atol=1e-6)
    assert network.shapes == own
