import json
from pathlib import Path
from types import SimpleNamespace

import pytest

import segnet
from segnet.api import one_run, run_setup, training
from segnet.runtime import probe
from segnet.training import loop as driver


@pytest.fixture
def clock(monkeypatch):
    """Time passes only in preparation and in steps, by as much as the test says."""
    clock = SimpleNamespace(now=0.0, preparing=10.0, step=2.0, stalls=[], shares=[])
    prepare_cases, apply_gradients = run_setup.prepare_cases, driver.apply_gradients

    def prepare(*arguments):
        clock.now += clock.preparing
        return prepare_cases(*arguments)

    def apply(state, share):
        clock.now += clock.stalls.pop() if clock.stalls else clock.step
        clock.shares.append(share)
        apply_gradients(state, share)

    for module in (training, one_run):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(probe, "throughput", lambda device: 1e11)
    monkeypatch.setattr(run_setup, "prepare_cases", prepare)
    monkeypatch.setattr(driver, "apply_gradients", apply)
    return clock


def train(project, *settings, **arguments):
    base = ["training.steps=", "network.name=tests.networks.Faulty"]
    segnet.train(project, overrides=[*base, *settings], **arguments)
    return json.loads(Path("run/model.json").read_text())["steps"]


def test_a_time_budget_covers_preparation_and_the_rate_follows_it(project, clock, caplog):
    assert train(project, "training.time=50s") == 20
    assert clock.now == 50
    assert clock.shares[:3] == [0.1, 1, 1]
    assert clock.shares[-1] == pytest.approx(0.05 / 0.7)
    assert "over half" not in caplog.text


def test_time_before_the_call_counts_when_the_start_is_given(project, clock):
    assert train(project, "training.time=50s", started=-20) == 10


def test_a_step_that_would_end_late_does_not_start(project, clock):
    clock.step = 40
    assert train(project, "training.time=2m") == 2


def test_one_slow_step_does_not_end_the_run(project, clock):
    clock.stalls = [21]
    assert train(project, "training.time=50s") == 11


@pytest.mark.parametrize(("step", "validated"), [(0.5, True), (4, False)])
def test_validation_is_left_out_where_it_would_end_late(project, clock, step, validated):
    clock.step = step
    train(project, "training.time=30s")
    assert Path("run/metrics.csv").read_text().endswith(",\n") != validated


@pytest.mark.parametrize(("steps", "taken"), [(5, 5), (500, 20)])
def test_with_both_budgets_the_first_to_end_counts(project, clock, steps, taken):
    assert train(project, "training.time=50s", f"training.steps={steps}") == taken


@pytest.mark.parametrize(("preparing", "steps"), [(26, 12), (80, 1)])
def test_slow_preparation_gets_a_warning_and_still_a_model(
    project, clock, caplog, preparing, steps
):
    clock.preparing = preparing
    assert train(project, "training.time=50s") == steps
    assert "over half of the budget of 50s" in caplog.text


def test_time_already_spent_counts_after_a_failure(project, clock, monkeypatch):
    monkeypatch.setenv("FAULT", "raise:6:6")
    with pytest.raises(RuntimeError):
        train(project, "training.time=50s")
    monkeypatch.delenv("FAULT")
    clock.now += 1000
    assert train(project, "training.time=50s") == 15
    assert train(project, "training.time=50s") == 15
    assert train(project, "training.time=70s") == 20


@pytest.mark.parametrize(("raised", "warns"), [("51s", False), ("30m", True)])
def test_a_raised_budget_keeps_its_plan_and_warns_of_a_better_one(
    project, clock, caplog, raised, warns
):
    fine = "data.spacing_mm=[0.5, 0.5, 0.5]"  # So that no small budget's patch holds a scan.
    clock.step = 1000
    train(project, "training.time=50s", fine)
    before = json.loads(Path("run/model.json").read_text())["model"]
    train(project, f"training.time={raised}", fine)
    assert ("a fresh run of this budget would get a better plan" in caplog.text) == warns
    assert json.loads(Path("run/model.json").read_text())["model"] == before


def test_checkpoints_follow_the_clock_and_only_the_last_are_kept(project, clock):
    train(project, "training.time=50s", "training.save_every=12s")
    names = {file.stem for file in Path("run/checkpoints").iterdir()}
    assert names == {"step-12", "step-18", "step-20"}


def test_without_a_budget_one_is_chosen_and_named(project, clock, caplog):
    caplog.set_level("INFO")
    clock.step = 25
    assert train(project) == 4
    assert "Budget: 2m (set training.time or training.steps)" in caplog.text
