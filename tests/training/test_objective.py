import csv
from pathlib import Path

import pytest
import torch
from torch import nn

import segnet
from segnet.model.losses import loss_function
from segnet.stored.plan import OptimizerPlan, RegularisationPlan
from segnet.training.objective import penalty
from segnet.training.optimizers import make_optimizers
from tests.plans import patches_of, plan_of, step_of


@pytest.mark.parametrize(
    ("name", "moved"),  # By two gradients of 2, at a rate of 1.
    [
        ("gradient_descent", 2 + 2),
        ("momentum", 2 + 3.8),
        ("sgd", 3.8 + 5.42),
        ("adagrad", 2 / 4.1**0.5 + 2 / 8.1**0.5),
        ("rmsprop", 2 / 0.4**0.5 + 2 / 0.76**0.5),
        ("adam", 1 + 1),
    ],
)
def test_optimisers_step_as_worked_by_hand(name, moved):
    network = nn.ParameterList([torch.zeros(1)])
    plan = OptimizerPlan(name=name, learning_rate=1, schedule="constant")
    (optimizer,) = make_optimizers(network, plan)
    for _ in range(2):
        network[0].grad = torch.full((1,), 2.0)
        optimizer.step()
    assert network[0].item() == pytest.approx(-moved, rel=1e-5)


def test_the_penalty_is_a_mean_over_tensors_without_biases():
    network = nn.Sequential(nn.Conv3d(1, 3, 1), nn.PReLU(init=-1))
    nn.init.constant_(network[0].weight, 2)
    assert penalty(network, RegularisationPlan(l2=0.1)).item() == pytest.approx(0.1 * (6 + 0.5) / 2)
    assert penalty(network, RegularisationPlan(l1=0.1)).item() == pytest.approx(0.1 * (6 + 1) / 2)


def test_the_step_averages_holisticnets_five_outputs_and_adds_the_penalty():
    plan = plan_of(
        *("network={name: niftynet_holisticnet, args: {width: 0.03}}", "training.loss=tversky"),
        *("training.regularisation.l2=0.1", "training.window_voxels=[8, 6, 4]"),
    )
    step, batch = step_of(plan), patches_of(plan).draw(0)
    state, tversky = step.state, loss_function("tversky", step.model.scheme)
    each = [tversky(out, batch.target, None) for out in state.model.outputs(batch.image)]
    expected = sum(each) / 5 + penalty(state.network, plan.regularisation)
    torch.testing.assert_close(step.compute_gradients(batch), expected.detach())


@pytest.mark.parametrize(("every", "steps"), [(2, ["2", "4", "5"]), (0, [])])
def test_validation_keeps_its_period(project, every, steps):
    segnet.train(
        project,
        overrides=[
            f"training.validate_every={every}",
            "training.steps=5",
            "network.name=tests.networks.Small",
        ],
    )
    rows = csv.DictReader(Path("run/metrics.csv").read_text().splitlines())
    assert [row["step"] for row in rows if row["validation_dice"]] == steps
