import pytest
import torch
from monai.losses import DiceCELoss, DiceLoss

import segnet
from segnet.labels.encoding import one_hot
from segnet.model.losses import dice, weighted
from segnet.registry import LOSSES, LossSpec
from tests.losses import loss_of

BATCH = {"include_background": False, "batch": True, "smooth_nr": 1, "smooth_dr": 1}
PEERS = {
    "dice": DiceLoss(to_onehot_y=True, softmax=True, **BATCH),
    "dice_ce": DiceCELoss(to_onehot_y=True, softmax=True, **BATCH),
    "niftynet_dice": DiceLoss(to_onehot_y=True, softmax=True, squared_pred=True),
}


@pytest.mark.parametrize("name", PEERS)
@pytest.mark.parametrize(("classes", "drawn"), [(2, 2), (4, 4), (4, 2), (3, 1)])
def test_values_and_gradients_agree_with_monai(name, classes, drawn):
    torch.manual_seed(0)
    logits = (3 * torch.randn(2, classes, 4, 5, 6)).requires_grad_()
    target = torch.randint(drawn, (2, 4, 5, 6))
    own, peer = loss_of(name, logits, target), PEERS[name](logits, target[:, None])
    torch.testing.assert_close(own, peer)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits) for loss in (own, peer)))


@pytest.mark.parametrize("name", PEERS)
@pytest.mark.parametrize("precision", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("confidence", "right"), [(1e4, True), (-1e4, False)])
def test_an_empty_patch_gives_a_finite_float32_loss(name, precision, confidence, right):
    logits = torch.zeros(1, 2, 48, 48, 48, dtype=precision)
    logits[:, 0] = confidence
    loss = loss_of(name, logits.requires_grad_(), torch.zeros(1, 48, 48, 48, dtype=torch.long))
    loss.backward()
    assert loss.dtype == torch.float32
    assert logits.grad.isfinite().all()
    assert loss.item() == pytest.approx(0, abs=1e-6) if right else 0.99 < loss.item() < 2e4


@pytest.mark.parametrize("name", PEERS)
def test_voxels_of_weight_zero_count_as_if_they_were_cut_away(name):
    torch.manual_seed(0)
    logits, target = torch.randn(2, 3, 8, 5, 6, requires_grad=True), torch.randint(3, (2, 8, 5, 6))
    weight = torch.zeros(2, 8, 5, 6)
    weight[:, ::4] = 1
    loss = loss_of(name, logits, target, weight)
    torch.testing.assert_close(loss, loss_of(name, logits[:, :, ::4], target[:, ::4], None))
    loss.backward()
    assert logits.grad[:, :, ::4].any() and not logits.grad[:, :, 1::4].any()
    assert loss_of(name, logits, target, 0 * weight) == 0


@pytest.mark.parametrize("name", LOSSES)
def test_every_loss_prefers_the_truth_and_ignores_voxels_of_weight_zero(name):
    torch.manual_seed(0)
    logits, target = torch.randn(2, 3, 4, 5, 6, requires_grad=True), torch.randint(3, (2, 4, 5, 6))
    right = 20 * one_hot(target, 3)
    assert loss_of(name, right, target) < loss_of(name, logits, target)
    weight = torch.ones(target.shape)
    weight[:, 0] = 0
    loss_of(name, logits, target, weight).backward()
    assert logits.grad[:, :, 1:].any() and not logits.grad[:, :, 0].any()


def squared_error(probabilities, truth, weight):
    voxels = truth[:, 0].numel() if weight is None else weight.sum().clamp(min=1e-6)
    return weighted((probabilities - truth).square(), weight).sum() / voxels


def test_a_new_loss_is_one_function_and_one_row(project, monkeypatch):
    monkeypatch.setitem(LOSSES, "squared_error", LossSpec("tests.model.test_losses.squared_error"))
    plan = segnet.check(project, overrides=["training.loss=squared_error"])
    assert "the loss is squared_error" in plan
    even = torch.zeros(1, 2, 1, 1, 4)
    assert loss_of("squared_error", even, torch.zeros(1, 1, 1, 4, dtype=torch.long)) == 0.5


def test_smoothing_makes_a_false_voxel_cost_where_its_class_is_absent():
    guess, truth = torch.zeros(2, 1, 2, 100)
    guess[0, 1, :50] = 1
    guess.requires_grad_()
    plain, smoothed = (
        torch.autograd.grad(dice(guess, truth, None, own), guess)[0][0, 1, 0] for own in ((), (50,))
    )
    assert (plain, smoothed) == pytest.approx((1 / 51**2, 50 / 100**2))
