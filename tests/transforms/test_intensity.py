from dataclasses import replace

import numpy as np
import torch

from segnet.transforms.blur import Blur
from segnet.transforms.intensity import draw_intensity_augmentation
from tests.plans import CPU, patches_of, plan_of

PATCH = (12, 10, 6)
STRONG = plan_of("augmentation.strength=1").augmentation


def drawn(how=STRONG):
    return [
        draw_intensity_augmentation(how, PATCH, np.random.default_rng(n), CPU) for n in range(60)
    ]


def test_every_kind_of_change_occurs_and_none_always():
    for part in ("gain", "gamma", "blur", "noise"):
        values = [getattr(own, part) for own in drawn()]
        assert 3 < sum(value is not None and value != Blur({}) for value in values) < 45, part


def test_blur_keeps_to_the_fine_axes_and_shifts_nothing():
    image = torch.zeros(1, *PATCH[::-1])
    image[0, 2, 4:6, 5:7] = 1
    blurring = [replace(o, gain=None, gamma=None, noise=None) for o in drawn() if o.blur.matrices]
    for blurred in (own.of(image.clone()) for own in blurring):
        assert blurred[0, [0, 1, 3, 4, 5]].abs().max() == 0
        torch.testing.assert_close(blurred, blurred.flip(-1, -2))
    assert min(own.of(image.clone()).max() for own in blurring) < 0.7


def test_no_weight_of_a_blur_is_denormal():
    draws = (
        draw_intensity_augmentation(STRONG, (64, 64, 1), np.random.default_rng(n), CPU)
        for n in range(20)
    )
    weights = torch.cat(
        [m.flatten() for own in draws for each in own.blur.matrices.values() for m in each]
    )
    assert weights[weights > 0].min() > 1e-20


def test_gain_and_gamma_leave_ct_alone_and_keep_the_order_of_values():
    image = torch.randn(2, *PATCH[::-1], generator=torch.Generator().manual_seed(0))
    for own in drawn(STRONG.model_copy(update={"uneven_channels": (1,)})):
        changed = replace(own, blur=Blur({}), noise=None).of(image.clone())
        assert torch.equal(changed[0], image[0])
        assert torch.equal(changed[1], image[1]) == (not own.gain and not own.gamma)
        if not own.gain:
            assert (changed[1].flatten()[image[1].flatten().argsort()].diff() >= 0).all()


def test_a_blank_patch_stays_finite():
    assert all(own.of(torch.zeros(1, *PATCH[::-1])).isfinite().all() for own in drawn())


def test_the_gentle_warp_moves_scan_and_labels_together():
    patches = patches_of(plan_of("augmentation.strength=1", "augmentation.intensity_shift=[0, 0]"))
    for batch in map(patches.draw, range(20)):
        bright, inside = batch.image[:, 0] > 0.9, batch.target > 0
        assert 2 * (bright & inside).sum() / (bright.sum() + inside.sum()) > 0.7
