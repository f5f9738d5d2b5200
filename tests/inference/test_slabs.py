"""Slab by slab gives what the plain method gives, and holds far less."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from segnet import UserError
from segnet.inference.limits import USUAL_LIMITS, MemoryLimits
from segnet.inference.predictor import Ensemble
from segnet.inference.slabs import resized_probabilities
from segnet.labels.encoding import decode
from segnet.labels.scheme import LabelScheme
from segnet.volumes import resampling
from segnet.volumes.orientation import oriented
from segnet.volumes.volume import Image
from tests.models import (
    Counting,
    ensemble_of,
    filtered,
    plain_probabilities,
    predicted,
    random_network,
    spline,
    tent,
)
from tests.scans import GRID
from tests.strategies import seeded, triples

CODES = st.sampled_from(["LPS", "RAI", "SAR", "PIL", "AIR", "ILP"])
COARSE = "data.spacing_mm=[2.6, 2.9, 3.3]"  # More than the scan's, whichever way it is turned.
# As for a large scan: any axis, single slices, and probabilities on the disk.
TIGHT = MemoryLimits(light_bytes=0, slab_values=1, spooled_bytes=1, batch_voxels=1)


def noise(size, channels=1):
    values = np.random.default_rng(0).standard_normal((channels, *size[::-1]), np.float32)
    return Image(values, replace(GRID, size=size))


def joined(*models, limits=USUAL_LIMITS):
    """Each is a list of folds."""
    named = [(f"model{n}", [own.predictors[0] for own in folds]) for n, folds in enumerate(models)]
    whole = Ensemble.of_models(named)
    return Ensemble(whole.predictors, whole.shares, limits)


def scheme_of(classes):
    return LabelScheme({str(value): (value,) for value in range(classes)})


def assert_alike(found, expected):
    mask, values = found
    np.testing.assert_allclose(values, expected, atol=2e-5)
    second, best = np.sort(expected, axis=0)[-2:]
    clear = best - second > 1e-4
    np.testing.assert_array_equal(mask[clear], expected.argmax(axis=0)[clear])


@seeded
@given(
    triples(st.integers(1, 30)),
    triples(st.integers(3, 7)),
    st.sampled_from([0, 0.3, 0.5]),
    st.sampled_from([COARSE, "data.spacing_mm=file"]),
    CODES,
    st.booleans(),
)
def test_any_scan_gets_the_plain_methods_result(size, window, overlap, spacing, code, tight):
    size = size if spacing == COARSE else tuple(-(-side // 3) for side in size)
    keys = (f"data.orientation={code}", f"inference.overlap={overlap}", spacing)
    limits = TIGHT if tight else USUAL_LIMITS
    model = ensemble_of(random_network(4), *keys, classes=4, limits=limits, window_voxels=window)
    assert_alike(predicted(model, noise(size)), plain_probabilities(model, noise(size)))


@settings(seeded, max_examples=30)
@given(CODES, CODES, CODES, st.sampled_from([1, 2**21]))
def test_an_ensemble_is_the_mean_of_models_of_any_spacing_and_orientation(one, other, stored, slab):
    scan = oriented(noise((15, 11, 9)), stored)
    members = [
        ensemble_of(random_network(seed=n), f"data.orientation={code}", spacing, window_voxels=w)
        for n, code, spacing, w in (
            (0, one, COARSE, (4, 3, 5)),
            (1, other, "data.spacing_mm=file", (8, 7, 6)),
            (2, one, COARSE, (4, 3, 5)),
        )
    ]
    # The first and the third take the same windows, so they are joined before the resampling.
    a, c = random_network(seed=0), random_network(seed=2)
    mixed = Counting(lambda image: (2 * a(image).softmax(1) + c(image).softmax(1)).log())
    team = ensemble_of(mixed, f"data.orientation={one}", COARSE, window_voxels=(4, 3, 5))
    expected = 0.75 * plain_probabilities(team, scan) + 0.25 * plain_probabilities(members[1], scan)
    one_and_folds = joined(members[:1], members[1:], limits=MemoryLimits(slab_values=slab))
    assert_alike(predicted(one_and_folds, scan), expected)


def test_padding_that_was_resized_is_undone_in_a_member_of_another_orientation():
    scan = noise((15, 11, 9))
    resized = ("training.sampling=resize", "training.window_voxels=[12, 10, 8]")
    uneven = ("data.padding.up_to_voxels=[14, 14, 18]", "data.spacing_mm=file")
    members = [
        ensemble_of(random_network(), COARSE),
        ensemble_of(random_network(seed=1), *resized, *uneven, "data.orientation=IAR"),
    ]
    alone = [predicted(member, scan)[1] for member in members]
    assert_alike(predicted(joined(members), scan), np.mean(alone, axis=0))


def test_members_may_order_classes_and_channels_differently():
    scan, network = noise((9, 8, 7), channels=2), random_network(3, channels=2)
    one = ensemble_of(network, COARSE, classes=3, channels={"t2": 1, "adc": 1})
    swapped = random_network(3, channels=2)
    swapped.weight[:], swapped.bias[:] = network.weight[[0, 2, 1]].flip(1), network.bias[[0, 2, 1]]
    classes = {"background": (0,), "2": (2,), "1": (1,)}
    other = ensemble_of(swapped, COARSE, classes=classes, channels={"adc": 1, "t2": 1})
    assert_alike(predicted(joined([one], [other]), scan), plain_probabilities(one, scan))


def test_models_of_other_classes_make_no_ensemble():
    with pytest.raises(UserError, match=r"different classes(.|\n)*model1: .* 2 \(2\)"):
        joined([ensemble_of(random_network())], [ensemble_of(random_network(3), classes=3)])


class LargestTensor(TorchDispatchMode):
    values = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.values = max(self.values, result.numel())
        return result


@pytest.mark.parametrize("size", [(16, 16, 160), (16, 160, 16), (200, 200, 1)])
@pytest.mark.parametrize("spacing", ["file", "[1.3, 1.5, 3]"])
def test_no_tensor_holds_more_than_a_row_of_windows(size, spacing):
    window = tuple(min(side, 16) for side in size)
    keys = (f"data.spacing_mm={spacing}", "inference.overlap=0.2")
    model = ensemble_of(random_network(30), *keys, classes=30, limits=TIGHT, window_voxels=window)
    with LargestTensor() as largest:
        model.predict(noise(size))
    assert 0 < largest.values <= 30 * np.prod(size) / 5


@seeded
@given(
    triples(st.integers(1, 14)),
    triples(st.integers(1, 14)),
    st.integers(1, 5),
    st.booleans(),
)
@example((2, 2, 4), (2, 2, 12), 1, True)  # Every third new slice falls on an old one.
@example((2, 2, 4), (2, 2, 12), 2, True)
@example((3, 2, 3), (1100, 1000, 4), 3, True)  # So wide that the new slices come one by one.
def test_resizing_in_slabs_is_the_plain_filter(old, new, slices, cubic):
    values = torch.from_numpy(noise(old, channels=2).array)
    found = list(resampling.resized_slabs(values.split(slices, dim=1), old, new, cubic))
    expected = filtered(values, new[::-1], spline if cubic else tent)
    torch.testing.assert_close(torch.cat(found, dim=1), expected)


def test_an_outline_is_found_between_the_coarse_voxels():
    def depth_in_ball(side):
        places = (np.indices((side,) * 3) + 0.5) * 48 / side - 23.3
        return torch.from_numpy(13 - np.linalg.norm(places, axis=0)).float()

    sure = torch.stack([-depth_in_ball(12), depth_in_ball(12)]).mul(2).softmax(dim=0)
    slabs = resized_probabilities([sure], (12,) * 3, (48,) * 3, scheme_of(2))
    found = torch.cat(list(slabs), dim=1)
    ball = depth_in_ball(48) > 0
    assert (found.argmax(dim=0) != ball).sum() < 0.01 * ball.sum()  # Linearly, it is 10%.
    torch.testing.assert_close(found.sum(dim=0), torch.ones(48, 48, 48))


def test_a_class_of_no_probability_stays_absent():
    halves = torch.tensor([[1.0, 1, 0, 0], [0, 0, 0, 0], [0, 0, 1, 1]])[:, None, None]
    (found,) = resized_probabilities([halves], (4, 1, 1), (10, 1, 1), scheme_of(3))
    assert found.isfinite().all()
    assert found.argmax(dim=0).flatten().tolist() == [0] * 5 + [2] * 5


def test_ties_go_to_the_first_class_also_among_hundreds():
    values = torch.randint(200, (300, 2, 5, 7), generator=torch.Generator().manual_seed(0)).float()
    winners = np.empty((2, 5, 7), np.int16)
    decode(values, winners)
    np.testing.assert_array_equal(winners, values.numpy().argmax(axis=0))


def test_a_header_in_the_wrong_unit_is_refused_before_it_takes_all_memory():
    scan = noise((9, 8, 7))
    in_microns = Image(scan.array, replace(scan.geometry, spacing_mm=(1000, 1200, 2500)))
    with pytest.raises(UserError, match="another unit"):
        ensemble_of(random_network(), COARSE).predict(in_microns)
