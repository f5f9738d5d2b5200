import json

import pytest
import torch
from monai import losses as monai

from segnet import UserError
from segnet.labels.encoding import one_hot
from segnet.niftynet.learning import LOSS_NAMES
from tests.losses import loss_of
from tests.plans import plan_of


def example(classes=3):
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(2, classes, 3, 4, 5, generator=generator)
    return logits, torch.randint(classes, (2, 3, 4, 5), generator=generator)


def test_losses_are_niftynets(shared):
    compared = 0
    for case in json.loads((shared / "niftynet/expected/losses.json").read_text())["cases"]:
        logits = torch.tensor(case["logits"]).transpose(1, 2)[:, :, None, None]
        target, weight = (torch.tensor(case[k])[:, None, None] for k in ("labels", "weight_map"))
        for name, native in LOSS_NAMES.items():
            for kind, own in (("unweighted", None), ("weighted", weight)):
                known = case["loss"][name][kind]
                # Where the file says that NiftyNet is wrong, the tests below stand in.
                wrong = name == "Tversky" or (name in ("SensSpec", "WGDL") and own is not None)
                if not wrong and not isinstance(known, dict):
                    found = loss_of(native, logits, target, own).item()
                    assert found == pytest.approx(known, rel=1e-5), (case["name"], name, kind)
                    compared += 1
    assert compared == 97


def test_tversky_is_taken_class_by_class():
    logits, target = example()
    theirs = monai.TverskyLoss(softmax=True, smooth_nr=0)(logits, one_hot(target, 3))
    assert loss_of("tversky", logits, target, None).item() == pytest.approx(theirs.item(), rel=1e-5)


@pytest.mark.parametrize("name", LOSS_NAMES.values())
def test_a_weight_counts_like_copies_of_its_voxel(name):
    logits, target = example()
    weight = torch.tensor([0.0, 2, 1, 1, 1]).expand(target.shape)
    copies = [1, 1, 2, 3, 4]
    expected = loss_of(name, logits[..., copies], target[..., copies], None)
    torch.testing.assert_close(loss_of(name, logits, target, weight), expected)


@pytest.mark.parametrize("name", LOSS_NAMES.values())
def test_a_patch_with_no_weight_has_finite_gradients(name):
    logits, target = example()
    loss = loss_of(name, logits.requires_grad_(), target, torch.zeros(target.shape))
    assert loss.isfinite() and torch.autograd.grad(loss, logits)[0].isfinite().all()


def test_without_softmax_the_logits_are_taken_for_probabilities():
    logits, target = example()
    as_given = loss_of("niftynet_dice", logits.softmax(1), target, softmax=False)
    torch.testing.assert_close(as_given, loss_of("niftynet_dice", logits, target, None))


def test_losses_that_cannot_be_taken_are_refused():
    six = {str(value): (value,) for value in range(6)}
    with pytest.raises(UserError, match="at most 5 classes"):
        plan_of("training.loss=wasserstein_dice", classes=six)
    with pytest.raises(UserError, match="needs its softmax"):
        plan_of("training.loss=cross_entropy", "training.softmax=false")
