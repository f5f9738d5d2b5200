import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.inferers import sliding_window_inference
from torch import nn

from segnet.evaluation.metrics import dice_by_class
from segnet.labels.scheme import LabelScheme
from segnet.model.wrapper import NetworkWrapper
from segnet.volumes.geometry import Geometry
from segnet.volumes.volume import Image, LabelMap
from tests.models import AS_IT_IS, ensemble_of, probabilities
from tests.plans import CPU, plan_of
from tests.strategies import seeded, triples

PLAN = plan_of().model


def wrapped(kernel):
    torch.manual_seed(0)
    return NetworkWrapper(nn.Conv3d(1, 2, kernel, padding="same").requires_grad_(False), PLAN, CPU)


@seeded
@given(triples(st.integers(1, 12)), triples(st.integers(3, 9)), st.floats(0, 0.7), st.booleans())
def test_windows_cover_any_scan_and_land_where_they_were_cut(shape, window, overlap, mirror):
    model, image = wrapped(1), torch.randn(1, *shape)
    result = probabilities(image, model, window, overlap, ("x", "z") if mirror else ())
    torch.testing.assert_close(result, model(image[None])[0].softmax(0))


def test_gaussian_blending_agrees_with_monai():
    model, image = wrapped(3), torch.randn(1, 8, 12, 16)
    expected = sliding_window_inference(
        image[None], (8, 12, 8), 2, lambda w: model(w).softmax(1), 0.5, "gaussian"
    )[0]
    # MONAI puts a floor under its weights, so the two agree only away from the windows' rims.
    inner = np.s_[:, 3:5, 5:7]
    result = probabilities(image, model, (8, 12, 8), 0.5)
    torch.testing.assert_close(result[inner], expected[inner], atol=2e-3, rtol=0)


def test_mirroring_makes_the_result_symmetric():
    model, image = wrapped(3), torch.randn(1, 4, 6, 8)
    one, other = (probabilities(i, model, (8, 6, 4), 0.5, ["x"]) for i in (image, image.flip(3)))
    torch.testing.assert_close(one, other.flip(3))


def thresholding(level):
    network = nn.Conv3d(1, 2, 1).requires_grad_(False)
    network.weight.copy_(torch.tensor([0, 0.1]).view(2, 1, 1, 1, 1))
    network.bias.copy_(torch.tensor([0, -0.1 * level]))
    return ensemble_of(network, "data.spacing_mm=[8, 1, 1]", AS_IT_IS)


def test_probabilities_return_to_the_scans_grid_before_the_argmax():
    grid = Geometry((48, 2, 2), (1, 1, 1))
    ramp = Image(np.indices((1, *grid.shape), dtype=np.float32)[3], grid)
    # Labels made at 8 mm could only change at a multiple of 8.
    assert thresholding(20.5).predict(ramp).mask.array[0, 0].tolist() == [0] * 21 + [1] * 27


def test_a_broken_network_does_not_pass_for_an_empty_mask():
    scan = Image(np.ones((1, 2, 2, 8), np.float32), Geometry((8, 2, 2), (1, 1, 1)))
    with pytest.raises(FloatingPointError):
        thresholding(np.nan).predict(scan)


def row(*values):
    return LabelMap(np.array([[values]], np.uint8), Geometry((len(values), 1, 1), (1, 1, 1)))


def test_dice_by_hand():
    classes = LabelScheme({"background": (0,), "a": (1, 5), "missed": (2,), "absent": (3,)})
    scores = dice_by_class(row(1, 1, 1, 0, 0), row(1, 5, 0, 0, 2), classes)
    assert scores == {"a": 0.8, "missed": 0}
