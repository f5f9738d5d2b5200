import pytest
import torch
from monai.losses import DiceCELoss, DiceLoss

from segnet.model.losses import LOSSES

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
    scores = (3 * torch.randn(2, classes, 4, 5, 6)).requires_grad_()
    target = torch.randint(drawn, (2, 4, 5, 6))
    own, peer = LOSSES[name](scores, target), PEERS[name](scores, target[:, None])
    torch.testing.assert_close(own, peer)
    torch.testing.assert_close(*(torch.autograd.grad(loss, scores) for loss in (own, peer)))


@pytest.mark.parametrize("name", PEERS)
@pytest.mark.parametrize("precision", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("confidence", "right"), [(1e4, True), (-1e4, False)])
def test_an_empty_patch_gives_a_finite_float32_loss(name, precision, confidence, right):
    scores = torch.zeros(1, 2, 48, 48, 48, dtype=precision)
    scores[:, 0] = confidence
    loss = LOSSES[name](scores.requires_grad_(), torch.zeros(1, 48, 48, 48, dtype=torch.long))
    loss.backward()
    assert loss.dtype == torch.float32
    assert scores.grad.isfinite().all()
    assert loss.item() == pytest.approx(0, abs=1e-6) if right else 0.99 < loss.item() < 2e4


@pytest.mark.parametrize("name", PEERS)
def test_voxels_of_weight_zero_count_as_if_they_were_cut_away(name):
    torch.manual_seed(0)
    scores, target = torch.randn(2, 3, 8, 5, 6, requires_grad=True), torch.randint(3, (2, 8, 5, 6))
    weight = torch.zeros(2, 8, 5, 6)
    weight[:, ::4] = 1
    loss = LOSSES[name](scores, target, weight)
    torch.testing.assert_close(loss, LOSSES[name](scores[:, :, ::4], target[:, ::4], None))
    loss.backward()
    assert scores.grad[:, :, ::4].any() and not scores.grad[:, :, 1::4].any()
    assert LOSSES[name](scores, target, 0 * weight) == 0
