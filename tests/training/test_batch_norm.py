"""For the last part of a run, batch norm normalises as it will in inference."""

import pytest
import torch

import segnet
from segnet.training.checkpoint import checkpoint_at
from segnet.training.run_dir import RunDir
from tests.plans import patches_of, plan_of, step_of
from tests.runs import newest, weights

CT = "data.modality=ct"
SMALL = [CT, "training.window_voxels=[8, 8, 4]", "augmentation={strength: 0, probability: 0}"]


def test_the_statistics_are_measured_and_then_stand_until_the_budget_is_raised():
    plan = plan_of(*SMALL)
    step, patches = step_of(plan), patches_of(plan)
    counters, (convolution, norm, _) = step.state.counters, step.state.network.stem
    counters.step = 100
    step.schedule_statistics(0.59, patches)
    assert counters.statistics_fixed_at is None

    step.schedule_statistics(0.6, patches)
    features = torch.cat([convolution(patches.draw(number).image) for number in range(100, 132)])
    measured = features.mean((0, 2, 3, 4))
    step(patches.draw(0), 1, seed=0)
    torch.testing.assert_close(norm.running_mean, measured)
    torch.testing.assert_close(step.state.ema.tensors["stem.0.weight"], convolution.weight)

    step.schedule_statistics(0.3, patches)
    step(patches.draw(0), 1, seed=0)
    assert not torch.allclose(norm.running_mean, measured)


@pytest.mark.parametrize(
    "setting", ["training.schedule=constant", "network.name=monai_unet", "data.modality=mr"]
)
def test_mr_other_networks_and_a_constant_rate_keep_their_statistics_free(setting):
    assert plan_of(CT, setting).fix_statistics_at is None


def test_a_run_that_resumes_after_they_are_fixed_ends_as_an_unbroken_one(project):
    settings = [*SMALL, "training={steps: 103, save_every: 101, validate_every: 101}"]
    folder = segnet.train(project, overrides=settings)
    unbroken, middle = weights(), checkpoint_at(RunDir(folder), 101, "")
    assert middle.counters.statistics_fixed_at == 100
    name = "network/stem.1.running_var"
    assert torch.equal(middle.tensors[name], newest().tensors[name])
    segnet.train(project, overrides=[*settings, "training.from_checkpoint=101"])
    assert weights() == unbroken
