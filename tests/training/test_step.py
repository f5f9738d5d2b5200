from dataclasses import replace
from functools import partial

import pytest
import torch

from segnet.registry import LOSSES, NETWORKS
from segnet.stored.plan import PatchPlan
from segnet.stored.run import Counters
from segnet.training.budget import Budget
from segnet.training.compiling import compile_objective, compiling_pays
from segnet.training.optimizers import Muon, lr_factor, make_optimizers, orthogonalised
from tests.plans import CPU, META, patches_of, plan_of, state_of, step_of


def learn(step, patches, steps):
    losses = []
    for number in range(steps):
        losses.append(step.compute_gradients(patches.draw(number)).item())
        if losses[-1] == losses[-1]:
            step.apply_gradients(1.0)
    return losses


@pytest.mark.parametrize(
    "setting",
    [
        *(f"network.name={name}" for name in NETWORKS),
        *(f"training.loss={name}" for name in LOSSES),
        "training.regularisation.l2=0.1",
        "augmentation={elastic: {probability: 1}, bias_field: {}}",
        *(f"training.optimizer.name={name}" for name in ("adamw", "adam", "sgd", "rmsprop")),
    ],
)
def test_augmentation_and_step_run_on_meta(setting):
    """On `meta`, a stray CPU tensor raises, and so does `.item()` or any other wait."""
    plan = plan_of(setting)
    step, batch = step_of(plan, META), patches_of(plan, META).draw(0)
    loss = step.compute_gradients(batch)
    step.apply_gradients(1.0)
    assert batch.image.is_meta and batch.target.is_meta and loss.is_meta
    assert all(optimizer.state for optimizer in step.state.optimizers)


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16, torch.float16])
def test_it_learns_in_every_precision(precision):
    plan = plan_of("training.window_voxels=[8, 6, 4]")
    device = replace(CPU, precision=precision)
    step, seen = step_of(plan, device), set()
    step.state.network.head.register_forward_hook(lambda _, __, logits: seen.add(logits.dtype))
    losses = learn(step, patches_of(plan, device), 25)
    assert seen == {precision}
    assert step.state.scaler.is_enabled() == (precision == torch.float16)
    assert max(losses[-3:]) < 0.6 * next(loss for loss in losses if loss == loss)
    assert {weight.dtype for weight in step.state.network.parameters()} == {torch.float32}


def test_a_gradient_that_is_not_finite_shows_in_the_loss():
    plan = plan_of()
    step = step_of(plan)
    step.state.network.head.bias.register_hook(lambda gradient: gradient * torch.inf)
    assert step.compute_gradients(patches_of(plan).draw(0)).isnan()


@pytest.mark.parametrize("shape", [(16, 200), (200, 16), (64, 64)])
def test_the_gram_form_equals_plain_newton_schulz(shape):
    torch.manual_seed(0)
    matrix = torch.randn(shape) * torch.logspace(0, -3, shape[1])
    left, values, right = torch.linalg.svd(matrix.double() / matrix.norm(), full_matrices=False)
    for _ in range(4):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    torch.testing.assert_close(
        orthogonalised([matrix])[0].double(), left * values @ right, atol=2e-3, rtol=0
    )


def test_muon_moves_a_kernel_as_torchs_moves_a_matrix():
    torch.manual_seed(0)
    kernel = torch.randn(8, 4, 3, 3, 1).to(memory_format=torch.channels_last_3d)
    matrix = kernel.flatten(1).clone()
    own = Muon([kernel], 0.1)
    peer = torch.optim.Muon([matrix], 0.1, weight_decay=0.1, momentum=0.8, ns_steps=4)
    for _ in range(3):
        kernel.grad = torch.randn_like(kernel)
        matrix.grad = kernel.grad.flatten(1).clone()
        own.step()
        peer.step()
    torch.testing.assert_close(kernel.flatten(1), matrix, atol=3e-3, rtol=0)  # It uses bfloat16.


def test_every_weight_has_exactly_one_optimizer():
    plan = plan_of()
    network = state_of(plan).network
    rest, inner = (o.param_groups[0]["params"] for o in make_optimizers(network, plan.optimizer))
    assert sorted(map(id, rest + inner)) == sorted(map(id, network.parameters()))
    assert {id(network.stem[0].weight), id(network.head.weight)} <= set(map(id, rest))


def test_the_rate_warms_up_holds_and_falls_to_zero():
    shares = [lr_factor("trapezoid", progress) for progress in (0, 0.03, 0.3, 0.65, 1)]
    assert shares == pytest.approx([0.1, 1, 1, 0.5, 0])
    assert lr_factor("constant", 1) == 1


def test_matrices_that_are_orthogonalised_together_come_out_as_they_do_alone():
    torch.manual_seed(0)
    matrices = [torch.randn(shape) for shape in ((8, 50), (30, 8), (8, 8))]
    alone = [orthogonalised([matrix])[0] for matrix in matrices]
    torch.testing.assert_close(orthogonalised(matrices), alone, atol=1e-4, rtol=0)


def test_warming_up_changes_nothing():
    plan = plan_of()
    step = step_of(plan)
    step.rehearse(patches_of(plan).draw(0))
    torch.testing.assert_close(step.state.tensors(), state_of(plan).tensors(), atol=0, rtol=0)


@pytest.mark.slow
def test_a_broken_compiler_costs_only_a_warning(monkeypatch, caplog):
    def broken(graph, inputs):
        raise RuntimeError("no C compiler")

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=broken))
    plan = plan_of()
    step, patches = step_of(plan), patches_of(plan)
    compile_objective(step, patches.draw(0))
    assert "training goes on without it" in caplog.text and "no C compiler" in caplog.text
    assert learn(step, patches, 2) == learn(step_of(plan), patches, 2)


@pytest.mark.slow
def test_network_and_loss_compile_as_one_graph(monkeypatch):
    graphs = []

    def counting(graph, inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=counting))
    plan = plan_of()
    step, patches = step_of(plan), patches_of(plan)
    compile_objective(step, patches.draw(0))
    assert learn(step, patches, 2) == pytest.approx(learn(step_of(plan), patches, 2))
    assert len(graphs) == 1


@pytest.mark.parametrize(
    ("side", "steps", "seconds", "done", "pays"),
    [
        (128, None, 3600, Counters(), True),
        (128, 100_000, None, Counters(), True),
        (32, None, 3600, Counters(), False),
        (128, None, 60, Counters(), False),
        (128, 100, 3600, Counters(), False),
        (128, None, 3600, Counters(seconds=3550), False),
        (128, 100_000, None, Counters(step=99_900), False),
    ],
)
def test_only_large_patches_and_a_long_rest_of_the_budget_compile(side, steps, seconds, done, pays):
    patches = PatchPlan(voxels=(side, side, side), batch_size=2, sampling="foreground")
    assert compiling_pays(patches, Budget(steps, seconds, "constant", 0, lambda: 0), done) == pays
