"""What only a real CUDA card can show. `scripts/check-gpu` runs these."""

import gc
import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import segnet
from segnet.registry import LOSSES, NETWORKS
from segnet.runtime.devices import choose_device
from segnet.training.compiling import compile_objective
from segnet.transforms.loader import Batch
from tests.models import probabilities
from tests.plans import patches_of, plan_of, state_of, step_of
from tests.processes import run
from tests.runs import advised, summary_of
from tests.scans import dice, make_case

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA card"),
]


@pytest.mark.parametrize(
    "more", ["{}", "{elastic: {probability: 1, sigma_voxels: 2}, bias_field: {}}"]
)
def test_the_card_draws_the_patches_that_the_cpu_draws(more):
    plan = plan_of(f"augmentation={more}")
    for step in range(10):
        on_card = patches_of(plan, choose_device("cuda")).draw(step)
        on_cpu = patches_of(plan).draw(step)
        assert on_card.image.is_cuda and on_card.target.is_cuda
        torch.testing.assert_close(on_card.image.cpu(), on_cpu.image, atol=1e-3, rtol=0)
        assert (on_card.target.cpu() != on_cpu.target).float().mean() < 1e-2  # Ties may differ.


@pytest.mark.parametrize("name", NETWORKS)
def test_the_step_never_waits_for_the_card(name):
    plan, device = plan_of(f"network.name={name}"), choose_device("cuda")
    step, loader = step_of(plan, device), patches_of(plan, device)
    try:
        for number in range(3):
            fetched = loader.fetch(number)  # In a run, another thread waits for large copies.
            torch.cuda.set_sync_debug_mode("default" if number == 0 else "error")
            loss = step.compute_gradients(loader.resample(fetched))
            step.apply_gradients(0.01)
            torch.cuda.set_sync_debug_mode("default")
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert math.isfinite(loss.item()) or device.precision == torch.float16


@pytest.mark.parametrize("name", LOSSES)
def test_each_loss_is_finite_on_the_card(name):
    plan, device = plan_of(f"training.loss={name}"), choose_device("cuda")
    batch = patches_of(plan, device).draw(0)
    weighted = Batch(batch.image, batch.target, (batch.image[:, 0] > -0.5).float())
    assert np.isfinite(losses_of(step_of(plan, device), [weighted] * 2)).all()


def test_a_large_view_arrives_whole():
    array = np.random.default_rng(0).random((90, 100, 110), np.float32)[::-1, 3:, ::2]
    array.flags.writeable = False
    assert np.array_equal(choose_device("cuda").send(array).cpu(), array)


def losses_of(step, batches):
    return [step(b, 1 / (1 + n), seed=0) for n, b in enumerate(batches)]


def snapshot(state):
    return {name: tensor.clone() for name, tensor in state.tensors().items()}


@pytest.fixture
def exact_card(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    return replace(choose_device("cuda"), precision=torch.float32)


@pytest.mark.parametrize("name", ["unet", "monai_dynunet"])
def test_the_card_learns_as_the_cpu_does(exact_card, name):
    plan = plan_of(f"network.name={name}")
    batches = list(map(patches_of(plan).draw, range(5)))
    sent = [Batch(batch.image.cuda(), batch.target.cuda()) for batch in batches]
    expected = losses_of(step_of(plan), batches)
    assert losses_of(step_of(plan, exact_card), sent) == pytest.approx(expected, rel=0.01)


def test_a_step_that_is_not_finite_changes_nothing():
    plan, device = plan_of(), choose_device("cuda")
    step, batch = step_of(plan, device), patches_of(plan, device).draw(0)
    state = step.state
    losses_of(step, [batch] * 5)
    before = snapshot(state)
    assert math.isnan(losses_of(step, [Batch(batch.image * torch.nan, batch.target)])[0])
    before.pop("scaler/scale", None)
    assert all(torch.equal(state.tensors()[name], tensor) for name, tensor in before.items())
    assert math.isfinite(losses_of(step, [batch])[0])


@pytest.mark.parametrize("name", ["unet", "monai_dynunet"])
def test_compiled_gradients_agree_with_plain_ones(exact_card, name, caplog):
    plan = plan_of(f"network.name={name}")
    first, second = map(patches_of(plan, exact_card).draw, range(2))
    found = []
    for compiles in (True, False):
        step = step_of(plan, exact_card)
        if compiles:
            compile_objective(step, first)
        step.compute_gradients(second)
        found.append(torch.cat([own.grad.flatten() for own in step.state.network.parameters()]))
    assert "torch.compile failed" not in caplog.text
    compiled, plain = found
    assert (compiled - plain).norm() < 0.01 * plain.norm()


def test_a_users_network_that_fails_on_the_card_is_saved_and_resumes(cli, project, monkeypatch):
    settings = ("device=cuda", "network.name=tests.networks.Faulty", "training.steps=12")
    command = ("train", "-c", project, *(f"--set={setting}" for setting in settings))
    with monkeypatch.context() as patched:
        patched.setenv("FAULT", "raise:9:9")
        assert "step-8.safetensors" in cli(*command).stderr
    result = cli(*command)
    assert result.exit_code == 0 and "Resuming from step 8" in result.stdout


def test_sums_on_the_card_equal_sums_on_the_host(exact_card, monkeypatch):
    model, image = state_of(plan_of(), exact_card).model, torch.randn(1, 7, 30, 41)
    model.network.eval().requires_grad_(False)
    on_card = probabilities(image, model, (16, 12, 8), 0.5, ["x"])
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (-(2**50), 0))
    on_host = probabilities(image, model, (16, 12, 8), 0.5, ["x"])
    torch.testing.assert_close(on_card, on_host)


@pytest.mark.parametrize("float16", [False, True])
def test_a_run_resumes_on_the_card_and_its_model_serves_on_the_cpu(project, monkeypatch, float16):
    if float16:
        older_card = replace(choose_device("cuda"), precision=torch.float16)
        monkeypatch.setattr("segnet.pipeline.run_setup.choose_device", lambda *_: older_card)
    for steps in (40, 100):
        folder = segnet.train(project, overrides=["device=cuda", f"training.steps={steps}"])
    scan, labels = make_case(99)
    masks = [segnet.Model.load(folder, [f"device={d}"]).predict(scan) for d in ("cuda", "cpu")]
    assert dice(masks[0], labels) > 0.9
    assert dice(*masks) > 0.98


@pytest.fixture
def crowd():
    """Takes all of the card's memory but 4 GiB, as another program might."""
    held = []

    def take():
        gc.collect()
        torch.cuda.empty_cache()
        free = torch.cuda.mem_get_info()[0]
        held.append(torch.empty(max(free - 4 * 2**30, 0), dtype=torch.uint8, device="cuda"))

    yield take
    held.clear()
    torch.cuda.empty_cache()


@pytest.mark.slow
def test_a_card_that_is_out_of_memory_is_refused_with_advice_that_leads_to_a_run(
    cli, project, crowd
):
    large = ("device=cuda", "training.window_voxels=[192, 192, 96]", "training.batch_size=4")
    command = ("train", "-c", project, *(f"--set={setting}" for setting in large))
    crowd()
    result = cli(*command)
    assert result.exit_code == 2 and "not enough free memory" in result.stderr, result.output
    for _ in range(4):
        if result.exit_code:
            result = cli(*command, "--restart", *advised(result.stderr))
    assert result.exit_code == 0, result.output


@pytest.mark.slow
def test_a_run_moves_from_the_cpu_to_nccl_and_back(cli, project):
    command = ("train", "-c", project, "--set=network.name=tests.networks.Faulty")
    assert cli(*command).exit_code == 0
    on_card = (*command, "--set=device=cuda", "--set=training.steps=12")
    result = run(*on_card, ranks=1, FAULT="raise:5:5")
    assert "in 1 rank" in result.stdout
    assert "step-8.safetensors" in summary_of(result), result.stderr
    result = run(*on_card, ranks=1)
    assert result.returncode == 0, result.stderr
    assert "Resuming from step 12" in cli(*command, "--set=training.steps=14").stdout
    assert json.loads(Path("run/model.json").read_text())["steps"] == 14


@pytest.mark.slow
def test_a_built_in_network_learns_through_nccl(project):
    result = run("train", "-c", project, "--set=device=cuda", "--set=training.steps=100", ranks=1)
    assert result.returncode == 0 and "Warning" not in result.stderr, result.stderr
    scan, labels = make_case(99)
    assert dice(segnet.Model.load("run", ["device=cpu"]).predict(scan), labels) > 0.9
