import errno
import json
import re
import shutil
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
from torch.optim.optimizer import register_optimizer_step_pre_hook

from segnet.transforms import loader
from tests.processes import finish, posix_only, read_until, run, start
from tests.runs import (
    EVERY_2,
    FAULTY,
    assert_resumes_exactly,
    newest,
    saved_steps,
    summary_of,
    weights,
)
from tests.scans import edit_voxels, write_cases


@pytest.mark.parametrize("optimizer", ["muon", "adam", "sgd"])
def test_a_failure_at_step_n_is_saved_and_the_same_command_continues(train, monkeypatch, optimizer):
    setting = ("--set", f"training.optimizer.name={optimizer}")
    with monkeypatch.context() as patched:
        patched.setenv("FAULT", "raise:6:6")
        result = train(*setting)
    assert result.exit_code == 1
    summary = summary_of(result)
    assert "training failed: injected fault" in summary
    assert f"Saved {Path.cwd() / 'run/checkpoints/step-5.safetensors'}" in summary
    assert "injected fault" in Path("run/train.log").read_text()
    assert not Path("run/model.json").exists()
    assert_resumes_exactly(train, 5, *setting)


def test_a_failure_in_the_loading_thread_names_its_case_and_is_saved(train, monkeypatch):
    place, seen = loader.place_patch, []

    def fail_in_step_4(case, *more):
        seen.append(case.name)
        if len(seen) == 7:
            raise OSError(errno.EIO, "Input/output error")
        return place(case, *more)

    with monkeypatch.context() as patched:
        patched.setattr(loader, "place_patch", fail_in_step_4)
        result = train()
    assert result.exit_code == 1
    assert summary_of(result).startswith("Error: training failed: Input/output error\n")
    assert f"while loading a patch of {seen[6]}." in summary_of(result)
    assert not [thread for thread in threading.enumerate() if "segnet" in thread.name]
    assert_resumes_exactly(train, 3)


@pytest.fixture
def hang_up():
    """The tests themselves may run under nohup."""
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, before)


@posix_only
def test_under_nohup_a_hang_up_stops_nothing(train, monkeypatch, hang_up):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    monkeypatch.setenv("FAULT", f"{signal.SIGHUP}:3:3")
    assert train().exit_code == 0


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1"])
def test_a_signal_lets_the_step_end_and_saves_it(train, monkeypatch, hang_up, name):
    number = getattr(signal, name)
    before = signal.getsignal(number)
    with monkeypatch.context() as patched:
        patched.setenv("FAULT", f"{number}:3:3")
        result = train()
    assert result.exit_code == 128 + number
    assert f"Stopped by {name}" in result.stderr
    assert "step-3.safetensors" in result.stderr
    assert signal.getsignal(number) == before
    assert_resumes_exactly(train, 3)


@posix_only
def test_a_signal_before_training_stops_at_once(train, monkeypatch):
    monkeypatch.setenv("FAULT_WHEN_BUILT", str(signal.SIGUSR1))
    result = train()
    assert result.exit_code == 128 + signal.SIGUSR1
    assert result.stderr.startswith("Stopped by SIGUSR1.")


def test_a_second_ctrl_c_stops_at_once_and_damages_nothing(train, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setenv("FAULT", f"{signal.SIGINT}+{signal.SIGINT}+raise:4:4")
        result = train(*EVERY_2)
    assert result.exit_code == 130
    assert "since you asked to stop at once" in result.stderr
    assert_resumes_exactly(train, 2, *EVERY_2)


@posix_only
def test_a_run_that_is_stopped_at_every_step_ends_like_an_unbroken_one(train, monkeypatch):
    faults = ["raise:2:2", f"{signal.SIGTERM}:1:1", "library:2:2", f"{signal.SIGINT}:1:1"] * 2
    for step, fault in enumerate(faults[:7], start=1):
        with monkeypatch.context() as patched:
            patched.setenv("FAULT", fault)
            assert f"step-{step}.safetensors" in train().stderr
    assert_resumes_exactly(train, 7)


def test_a_signal_in_the_last_step_leaves_a_finished_model(train, monkeypatch):
    monkeypatch.setenv("FAULT", f"{signal.SIGINT}:8:8")
    assert train().exit_code == 130
    assert json.loads(Path("run/model.json").read_text())["steps"] == 8


@posix_only
@pytest.mark.slow
def test_a_second_run_is_refused_but_a_killed_one_leaves_no_lock(train, project):
    endless = ("--set", "training.steps=9999")
    first = start("train", "-c", project, *FAULTY, *endless, FAULT="slow:1:9999")
    read_until(first, "step 1 ")
    refused = train()
    first.kill()
    assert finish(first).returncode == -signal.SIGKILL
    assert refused.exit_code == 2
    assert "another run is using" in refused.stderr
    assert train().exit_code == 0


@posix_only
@pytest.mark.slow
def test_a_killed_process_leaves_a_checkpoint(train, project):
    killed = run("train", "-c", project, *FAULTY, *EVERY_2, FAULT="9:6:6")
    assert killed.returncode == -signal.SIGKILL
    assert_resumes_exactly(train, 4, *EVERY_2)


def test_a_half_applied_update_is_never_saved(train):
    every = ("--set", "training.save_every=2")
    updates = iter(range(7))  # Each step has two optimisers, so the fourth step's second fails.

    def fail_in_step_4(*_):
        if next(updates, None) is None:
            raise RuntimeError("injected fault")

    with register_optimizer_step_pre_hook(fail_in_step_4):
        result = train(*every)
    assert "in the middle of an update" in result.stderr
    assert saved_steps() == [2]
    assert_resumes_exactly(train, 2, *every)


def test_a_step_that_is_not_finite_is_skipped_and_counted(train, monkeypatch):
    monkeypatch.setenv("FAULT", "nan:3:4")
    result = train()
    assert result.exit_code == 0
    assert re.search(r"Warning: step 3 is skipped.*\(Case0\d, Case0\d\)", result.stderr)
    assert "Warning: 2 steps skipped" in result.stderr


def test_a_finite_loss_with_gradients_that_are_not_is_skipped_too(train, monkeypatch):
    monkeypatch.setenv("FAULT", "gradient:3:3")
    result = train()
    assert result.exit_code == 0
    assert "Warning: 1 step skipped" in result.stderr


def test_a_loss_that_stays_not_finite_stops_the_run(train, monkeypatch):
    monkeypatch.setenv("FAULT", "nan:3:99")
    result = train("--set", "training.steps=50")
    assert result.exit_code == 1
    assert "not finite in 20 steps in a row, from step 3 to 22" in summary_of(result)
    assert re.search(r"  step 3: Case0\d, Case0\d\n  step 4: Case", summary_of(result))
    kept = newest().tensors
    assert kept["network/layers.1.num_batches_tracked"] == 2
    assert all(tensor.isfinite().all() for tensor in kept.values())


@pytest.mark.parametrize("steps", [5, 30])
def test_a_diverged_run_never_ends_with_a_model(train, steps):
    wild = ("--set", "training.optimizer={name: sgd, learning_rate: 1e30}")
    for _ in range(2):
        result = train(*wild, "--set", f"training.steps={steps}")
        assert result.exit_code == 1
        assert "Lower the learning rate, and train again with --restart" in result.stderr
    assert not Path("run/model.json").exists()


def test_a_model_that_training_has_passed_gets_a_warning(cli, project, train, monkeypatch):
    train()
    monkeypatch.setenv("FAULT", "raise:3:3")
    train("--set", "training.steps=20")
    assert (
        "model of step 8. Training has reached step 10"
        in cli("infer", "-c", project, *FAULTY).stderr
    )


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped bit", "flipped bit in the header"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(train, damage):
    every = ("--set", "training.save_every=3")
    train(*every)
    file = Path("run/checkpoints/step-8.safetensors")
    data = bytearray(file.read_bytes())
    if "flipped" in damage:
        data[data.index(b"training_seconds") if "header" in damage else -9] ^= 1
    file.write_bytes({"empty": b"", "cut": data[:-100]}.get(damage, data))
    assert "step-8.safetensors is damaged" in assert_resumes_exactly(train, 6, *every).stderr


def test_a_finished_run_does_nothing_until_its_budget_is_raised(train):
    train()
    before = [file.stat().st_mtime_ns for file in Path("run").glob("[mw]*")]
    assert "This run is finished" in train().stdout
    assert [file.stat().st_mtime_ns for file in Path("run").glob("[mw]*")] == before
    raised = train("--set", "training.steps=25").stdout
    assert "Resuming from step 8" in raised
    assert "rises from 8 steps to 25 steps" in raised
    assert "goes back to 97% of its peak" in raised  # (1 - 8 / 25) / 0.7
    assert json.loads(Path("run/model.json").read_text())["steps"] == 25
    rows = Path("run/metrics.csv").read_text().splitlines()
    assert [row.partition(",")[0] for row in rows] == ["step", "8", "20", "25"]


def test_changed_settings_are_refused_but_a_planned_value_may_be_written_out(train):
    train()
    refused = train("--set", "training.batch_size=3", "--set", "augmentation.flip=[]")
    assert refused.exit_code == 2
    assert "training.batch_size was 2, and is now 3" in refused.stderr
    assert "augmentation.flip was [x], and is now []" in refused.stderr
    assert "--restart" in refused.stderr
    assert train("--set", "augmentation.flip=[x]", "--set", "inference.mirror=true").exit_code == 0


def test_keys_that_are_left_out_on_resuming_keep_their_frozen_meaning(train, monkeypatch):
    for number in range(5):
        edit_voxels(f"scans/Case0{number}_segmentation.mhd", np.s_[:3, 6:12, 8:14], 2)
    given = ("--set", "data.classes={second: 2, first: 1}", "--set", "data.orientation=RAS")
    train(*given, "--set", "model_dir=unbroken")
    with monkeypatch.context() as patched:
        patched.setenv("FAULT", "raise:4:4")
        train(*given)
    assert "Resuming from step 3" in train().stdout
    assert weights() == weights("unbroken")


def test_changed_data_is_refused_but_moved_data_is_not(train):
    train()
    shutil.copytree("scans", "moved")
    moved = [
        f"--set=data.{k}=moved/{{case}}{v}.mhd"
        for k, v in (("images", ""), ("labels", "_segmentation"))
    ]
    assert train(*moved).exit_code == 0
    edit_voxels("scans/Case01_segmentation.mhd", np.s_[0, 0, 0], 1)
    edit_voxels("scans/Case02.mhd", np.s_[0, 0, 0], 1)
    assert "changed: Case01, Case02" in train().stderr
    write_cases(Path("moved"), count=1, first=5)
    assert "new: Case05" in train(*moved).stderr


def test_restart_sets_the_run_aside_and_leaves_the_users_files(train):
    train()
    before = weights()
    Path("run/notes.txt").touch()
    assert train("--restart", "--set", "data.labels=typo/{case}.mhd").exit_code == 2
    assert weights() == before
    result = train("--restart", "--set", "seed=1")
    assert "Resuming" not in result.stdout
    assert weights("run/old-runs/1") == before != weights()
    assert Path("run/notes.txt").exists()


def test_a_model_without_checkpoints_is_not_written_over(train):
    train()
    shutil.rmtree("run/checkpoints")
    result = train("--set", "seed=1")
    assert result.exit_code == 2
    assert "holds a model, but no checkpoint" in result.stderr


@pytest.mark.slow
def test_five_folds_that_start_at_once_all_run_and_prepare_each_case_once(train, project):
    witness = ("--set", "network.name=tests.networks.Witness", "--set", "data.spacing_mm=[1, 1, 2]")
    folds = [(f"--set=model_dir=fold{n}", f"--set=data.validation=[Case0{n}]") for n in range(5)]
    started = [start("train", "-c", project, *FAULTY, *witness, *fold) for fold in folds]
    assert [(ended.returncode, ended.stderr) for ended in map(finish, started)] == [(0, "")] * 5
    assert Path("prepared.txt").read_text() == "x" * 5
    train(*witness[2:], folds[3][1], "--set", "cache_dir=own")
    assert weights("fold3") == weights() != weights("fold4")
