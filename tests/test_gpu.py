"""What only a real CUDA card can show. `scripts/check-gpu` runs these."""

import math
from dataclasses import replace

import pytest
import torch

import segnet
from segnet.config.values import NETWORKS
from segnet.devices import choose_device
from segnet.training.step import apply_gradients, compute_gradients
from tests.plans import plan_of, state_of, windows_of
from tests.scans import dice, make_case

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA card"),
]


def test_the_card_draws_the_windows_that_the_cpu_draws():
    plan = plan_of()
    for step in range(10):
        on_card = windows_of(plan, choose_device("cuda")).draw(step)
        on_cpu = windows_of(plan).draw(step)
        assert on_card.image.is_cuda and on_card.target.is_cuda
        torch.testing.assert_close(on_card.image.cpu(), on_cpu.image, atol=1e-3, rtol=0)
        assert (on_card.target.cpu() != on_cpu.target).float().mean() < 1e-2  # Ties may differ.


@pytest.mark.parametrize("name", NETWORKS)
def test_the_step_never_waits_for_the_card(name):
    plan, device = plan_of(f"network.name={name}"), choose_device("cuda")
    state, windows = state_of(plan, device), windows_of(plan, device)
    try:
        for step in range(2):
            torch.cuda.set_sync_debug_mode("error" if step else "default")  # The first one sets up.
            loss = compute_gradients(state, windows.draw(step))
            apply_gradients(state, 0.01)
            state.scaler.update()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert math.isfinite(loss.item()) or device.precision == torch.float16


@pytest.mark.parametrize("float16", [False, True])
def test_a_run_resumes_on_the_card_and_its_model_serves_on_the_cpu(project, monkeypatch, float16):
    if float16:
        older_card = replace(choose_device("cuda"), precision=torch.float16)
        monkeypatch.setattr("segnet.api.training.choose_device", lambda *_: older_card)
    for steps in (40, 100):
        folder = segnet.train(project, overrides=["device=cuda", f"training.steps={steps}"])
    scan, labels = make_case(99)
    masks = [segnet.Model.load(folder, [f"device={d}"]).predict(scan) for d in ("cuda", "cpu")]
    assert dice(masks[0], labels) > 0.9
    assert dice(*masks) > 0.98
