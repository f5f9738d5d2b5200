import copy
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn

import segnet
from segnet.stored.run import Counters
from segnet.training.budget import Budget
from segnet.training.checkpoint import newest_checkpoint
from segnet.training.ema import WeightEMA
from segnet.training.run_dir import RunDir
from tests.plans import patches_of, plan_of, state_of


@pytest.mark.parametrize(("horizon", "mean"), [(1, 3), (0.5, (2 + 2 * 3 + 3 * 4 + 4 * 5) / 10)])
def test_the_mean_is_plain_at_1_and_favours_late_steps_below(horizon, mean):
    layer = nn.Linear(1, 1, bias=False)
    average = WeightEMA(layer, horizon)
    for step in range(1, 6):
        nn.init.constant_(layer.weight, step)
        average.update(step)
    assert average.tensors["weight"].item() == pytest.approx(mean)


def test_batch_norm_is_measured_anew_but_not_where_it_is_frozen():
    plan = plan_of("training.averaging=1").model_copy(update={"frozen_layers": ("down.0",)})
    state, patches = state_of(plan), patches_of(plan)
    frozen = copy.deepcopy(state.network.down[0].state_dict())
    state.ema.tensors["stem.0.weight"].mul_(3)
    state.ema.copy_to(state.model, patches, Counters(step=400))
    convolution, norm, _ = state.network.stem
    features = torch.cat([convolution(patches.draw(step).image) for step in range(400, 432)])
    torch.testing.assert_close(convolution.weight, state.ema.tensors["stem.0.weight"])
    torch.testing.assert_close(norm.running_mean, features.mean((0, 2, 3, 4)))
    torch.testing.assert_close(state.network.down[0].state_dict(), frozen, rtol=0, atol=0)


def test_the_model_is_the_ema_and_a_resumed_run_gives_the_same(project):
    settings = [
        "network={name: tests.networks.Small, args: {width: 1}}",
        "training={averaging: 0.5, schedule: constant, window_voxels: [4, 4, 2], batch_size: 1}",
        "augmentation={strength: 0, probability: 0}",
        "training.optimizer.name=adam",
    ]
    segnet.train(project, overrides=[*settings, "training.steps=403", "model_dir=unbroken"])
    for steps in (400, 403):
        segnet.train(project, overrides=[*settings, f"training.steps={steps}"])
    files = [Path(folder, "weights.safetensors") for folder in ("run", "unbroken")]
    assert files[0].read_bytes() == files[1].read_bytes()
    head = safetensors.torch.load_file(files[0])["layers.0.weight"]
    saved = newest_checkpoint(RunDir(Path("run"))).tensors
    assert torch.equal(head, saved["average/layers.0.weight"])
    assert not torch.equal(head, saved["network/layers.0.weight"])


@pytest.mark.parametrize(("step", "spent"), [(399, False), (400, True)])
def test_slow_steps_leave_time_for_it_unless_the_run_is_too_short_for_a_mean(step, spent):
    closing = WeightEMA(nn.Linear(1, 1), 0.3).finishing_steps
    budget, counters = Budget(None, 50, "constant", 0, lambda: 5, closing), Counters(step=step)
    budget.charge_step(counters)
    assert budget.spent(counters) == spent
