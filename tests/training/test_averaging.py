import copy
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn

import segnet
from segnet.training import ema as averaging
from segnet.training.budget import Budget
from segnet.training.checkpoint import newest_checkpoint
from segnet.training.ema import WeightEMA
from segnet.training.state import Counters
from tests.plans import patches_of, plan_of, state_of


@pytest.mark.parametrize(("reach", "mean"), [(1, 3), (0.5, (2 + 2 * 3 + 3 * 4 + 4 * 5) / 10)])
def test_the_mean_is_plain_at_1_and_favours_late_steps_below(reach, mean):
    layer = nn.Linear(1, 1, bias=False)
    average = WeightEMA(layer, reach)
    for step in range(1, 6):
        nn.init.constant_(layer.weight, step)
        average.add(step)
    assert average.tensors["weight"].item() == pytest.approx(mean)


def test_batch_norm_is_measured_anew_but_not_where_it_is_frozen():
    plan = plan_of("training.averaging=1").model_copy(update={"frozen_layers": ("down.0",)})
    state, patches = state_of(plan), patches_of(plan)
    frozen = copy.deepcopy(state.network.down[0].state_dict())
    state.average.tensors["stem.0.weight"].mul_(3)
    state.average.adopt(state.model, patches, 400)
    convolution, norm, _ = state.network.stem
    features = torch.cat([convolution(patches.draw(step).image) for step in range(400, 432)])
    torch.testing.assert_close(convolution.weight, state.average.tensors["stem.0.weight"])
    torch.testing.assert_close(norm.running_mean, features.mean((0, 2, 3, 4)))
    torch.testing.assert_close(state.network.down[0].state_dict(), frozen, rtol=0, atol=0)


def test_the_model_is_the_mean_and_a_resumed_run_gives_the_same(project, monkeypatch):
    monkeypatch.setattr(averaging, "_FEWEST_STEPS", 3)
    settings = ["training.averaging=0.5", "training.schedule=constant"]
    segnet.train(project, overrides=[*settings, "training.steps=6", "model_dir=unbroken"])
    for steps in (3, 6):
        segnet.train(project, overrides=[*settings, f"training.steps={steps}"])
    files = [Path(folder, "weights.safetensors") for folder in ("run", "unbroken")]
    assert files[0].read_bytes() == files[1].read_bytes()
    head = safetensors.torch.load_file(files[0])["head.weight"]
    saved = newest_checkpoint(Path("run")).tensors
    assert torch.equal(head, saved["average/head.weight"])
    assert not torch.equal(head, saved["network/head.weight"])


@pytest.mark.parametrize(("step", "spent"), [(399, False), (400, True)])
def test_slow_steps_leave_time_for_it_unless_the_run_is_too_short_for_a_mean(step, spent):
    closing = WeightEMA(nn.Linear(1, 1), 0.3).closing_steps
    budget, counters = Budget(None, 50, 0, lambda: 5, closing), Counters(step=step)
    budget.charge_step(counters)
    assert budget.spent(counters) == spent
