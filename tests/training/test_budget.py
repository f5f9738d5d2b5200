import json
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from torch.optim.optimizer import register_optimizer_step_pre_hook

import segnet
from segnet.pipeline import runs
from segnet.runtime import probe


@pytest.fixture
def clock(monkeypatch):
    """Time passes only before the run and in its updates, by as much as the test says."""
    clock = SimpleNamespace(now=0.0, preparing=10.0, step=2.0, stalls=[], shares=[])

    def before_update(optimizer, *_):
        clock.now += clock.stalls.pop() if clock.stalls else clock.step
        clock.shares.append(optimizer.param_groups[0]["lr"] / optimizer.defaults["lr"])

    for kind in ("nominal", "measured"):
        monkeypatch.setattr(probe, f"{kind}_throughput", lambda device: 1e11)
    with register_optimizer_step_pre_hook(before_update):
        yield clock


@pytest.fixture
def train(project, clock):
    def run(*settings):
        base = [
            "training.steps=",
            "network.name=tests.networks.Faulty",
            "training.optimizer.name=adam",
        ]
        config, started = segnet.load_config(project, [*base, *settings]), clock.now
        clock.now += clock.preparing
        runs.train(config, restart=False, started=started, clock=lambda: clock.now)
        return json.loads(Path("run/model.json").read_text())["steps"]

    return run


def test_a_time_budget_covers_preparation_and_the_rate_follows_it(train, clock, caplog):
    assert train("training.time=50s") == 20
    assert clock.now == 50
    assert clock.shares[:3] == pytest.approx([0.1, 1, 1])
    assert clock.shares[-1] == pytest.approx(0.05 / 0.7)
    assert "over half" not in caplog.text


def test_time_before_the_call_counts_when_the_start_is_given(project):
    settings = ["training.steps=", "training.time=1h", "network.name=tests.networks.Small"]
    segnet.train(project, overrides=settings, started=time.monotonic() - 3600)
    assert json.loads(Path("run/model.json").read_text())["steps"] == 1


def test_a_step_that_would_end_late_does_not_start(train, clock):
    clock.step = 40
    assert train("training.time=2m") == 2


def test_one_slow_step_does_not_end_the_run(train, clock):
    clock.stalls = [21]
    assert train("training.time=50s") == 11


@pytest.mark.parametrize(("step", "validated"), [(0.5, True), (4, False)])
def test_validation_is_left_out_where_it_would_end_late(train, clock, step, validated):
    clock.step = step
    train("training.time=30s")
    assert Path("run/metrics.csv").read_text().endswith(",\n") != validated


@pytest.mark.parametrize(("steps", "taken"), [(5, 5), (500, 20)])
def test_with_both_budgets_the_first_to_end_counts(train, clock, steps, taken):
    assert train("training.time=50s", f"training.steps={steps}") == taken


@pytest.mark.parametrize(("preparing", "steps"), [(26, 12), (80, 1)])
def test_slow_preparation_gets_a_warning_and_still_a_model(train, clock, caplog, preparing, steps):
    clock.preparing = preparing
    assert train("training.time=50s") == steps
    assert "over half of the budget of 50s" in caplog.text


def test_time_already_spent_counts_after_a_failure(train, clock, monkeypatch):
    monkeypatch.setenv("FAULT", "raise:6:6")
    with pytest.raises(RuntimeError):
        train("training.time=50s")
    monkeypatch.delenv("FAULT")
    clock.now += 1000
    assert train("training.time=50s") == 15
    assert train("training.time=50s") == 15
    assert train("training.time=70s") == 20


@pytest.mark.parametrize(("raised", "warns"), [("51s", False), ("30m", True)])
def test_a_raised_budget_keeps_its_plan_and_warns_of_a_better_one(
    train, clock, caplog, raised, warns
):
    fine = "data.spacing_mm=[0.5, 0.5, 0.5]"  # So that no small budget's patch holds a scan.
    clock.step = 1000
    train("training.time=50s", fine)
    before = json.loads(Path("run/model.json").read_text())["model"]
    train(f"training.time={raised}", fine)
    assert ("a fresh run of this budget would get a better plan" in caplog.text) == warns
    assert json.loads(Path("run/model.json").read_text())["model"] == before


def test_checkpoints_follow_the_clock_and_only_the_last_are_kept(train, clock):
    train("training.time=50s", "training.save_every=12s")
    names = {file.stem for file in Path("run/checkpoints").iterdir()}
    assert names == {"step-12", "step-18", "step-20"}


def test_without_a_budget_one_is_chosen_and_named(train, clock, caplog):
    caplog.set_level("INFO")
    clock.step = 25
    assert train() == 4
    assert "Budget: 2m (set training.time or training.steps)" in caplog.text
