"""Several real processes on the CPU, started by torchrun."""

import json
import shutil
import signal
from pathlib import Path

import pytest

import segnet
from segnet.runtime.files import locked
from tests.processes import finish, posix_only, read_until, run, start
from tests.runs import EVERY_2, FAULTY, saved_steps, weights
from tests.scans import voxels

pytestmark = [posix_only, pytest.mark.slow]
WITNESS = ("--set", "network.name=tests.networks.Witness")
ENDLESS = ("--set", "training.steps=9999")


@pytest.fixture
def words(project):
    return "train", "-c", project, *FAULTY


def card():
    return json.loads(Path("run/model.json").read_text())


def test_ranks_draw_different_patches_share_weights_and_skip_together(words):
    result = run(*words, *WITNESS, ranks=2, FAULT="nan:3:3", FAULT_RANK="1")
    assert result.returncode == 0, result.stderr
    first, second = (
        list(zip(*map(str.split, Path(f"rank{n}.txt").read_text().splitlines()), strict=True))
        for n in range(2)
    )
    assert len(set(first[0] + second[0])) == 16
    assert first[1] == second[1]
    assert len(set(first[1])) == 7 and first[1][2] == first[1][3]
    assert (card()["steps"], card()["world_size"]) == (8, 2)
    assert result.stdout.count("The model is in") == result.stderr.count("1 step skipped") == 1
    assert Path("run/train.log").read_text().count("Device: cpu") == 1
    assert Path("prepared.txt").read_text() == "x" * 5
    assert len(Path("run/metrics.csv").read_text().splitlines()) == 2


@pytest.mark.parametrize("ranks", [2, 3])
def test_a_signal_to_one_rank_stops_all_and_the_run_resumes_exactly(words, ranks):
    words = (*words, "--set", "network.name=tests.networks.Odd")
    stopped = run(*words, ranks=ranks, FAULT=f"{signal.SIGUSR1}:3:3", FAULT_RANK="1")
    assert stopped.stderr.count("Stopped by SIGUSR1.") == 1
    assert f"To continue: torchrun --standalone --nproc-per-node={ranks} -m seg" in stopped.stderr
    assert saved_steps() == [3]
    assert "Resuming from step 3" in run(*words, ranks=ranks).stdout
    assert run(*words, "--set", "model_dir=unbroken", ranks=ranks).returncode == 0
    assert weights() == weights("unbroken")


def test_ranks_share_a_teacher_and_resume_its_round_exactly(words):
    for number in (3, 4):
        Path(f"scans/Case0{number}_segmentation.mhd").unlink()
    words = (*words, "--set=data.validation=[Case00]", "--set=data.unlabelled=use")
    stopped = run(*words, ranks=2, FAULT=f"{signal.SIGUSR1}:7:7", FAULT_RANK="1")
    assert stopped.stdout.count("Round 1 of 1: the model has labelled 1 scan") == 1
    assert "Resuming from step 7" in run(*words, ranks=2).stdout
    assert run(*words, "--set", "model_dir=unbroken", ranks=2).returncode == 0
    assert weights() == weights("unbroken")


@pytest.mark.parametrize(
    ("fault", "rank", "step", "message"),
    [
        ("9", "1", 5, "another process of this run has died"),
        ("raise", "1", 5, "injected fault (in rank 1)"),
        ("9", "0", 4, "another process of this run has died"),
    ],
)
def test_when_a_rank_dies_all_stop_and_fewer_can_resume(words, train, fault, rank, step, message):
    result = run(*words, *EVERY_2, ranks=2, FAULT=f"{fault}:6:6", FAULT_RANK=rank)
    assert result.returncode != 0
    assert f"Error: training failed: {message}" in result.stderr
    resumed = train()
    assert f"Resuming from step {step}\nIt had 2 ranks" in resumed.stdout
    assert (card()["steps"], card()["world_size"]) == (8, 1)


def test_more_ranks_can_resume_and_all_end_a_time_budget_at_one_step(words, train):
    train()
    timed = ("--set", "training.steps=", "--set", "training.time=20s")
    result = run(*words, *timed, ranks=2, FAULT="slow:1:9999", FAULT_RANK="1")
    assert result.returncode == 0, result.stderr
    assert "Resuming from step 8" in result.stdout
    assert card()["world_size"] == 2 and card()["steps"] > 8


@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_ranks_save_and_stop_when_torchrun_is_stopped_or_killed(words, name):
    process = start(*words, *ENDLESS, ranks=2, FAULT="slow:1:9999")
    read_until(process, "step 1 ")
    process.send_signal(getattr(signal, name))
    result = finish(process)  # It returns when the ranks have closed their output too.
    assert f"step-{saved_steps()[0]}.safetensors; training resumes" in result.stderr
    assert saved_steps()[0] < 9999


def test_a_refusal_is_told_once(words):
    Path("run").mkdir()
    with locked(Path("run")):
        result = run(*words, ranks=2)
    assert result.returncode != 0
    assert result.stderr.count("Error: another run is using") == 1
    assert "--- Summary" not in result.stderr and "has died" not in result.stderr


def test_infer_shares_its_cases_out_and_a_bad_one_stops_no_other(cli, trained):
    shutil.copytree(trained.parent / "scans", "in", ignore=shutil.ignore_patterns("*_seg*"))
    model = trained.parent / "run"
    alone = segnet.infer(model=model, inputs="in", output="alone", overrides=["threads=1"])
    Path("in/Bad.mha").write_text("no scan")
    call = ("infer", "--model", model, "in", "-o", "out", "--set", "threads=1")
    result = run(*call, ranks=2)
    assert result.stderr.count("Error: 1 of 6 cases cannot be used") == 1
    for mask in alone.values():
        assert result.stdout.count(f"  {mask.name}\n") == 1
        assert (voxels(f"out/{mask.name}") == voxels(mask)).all()
    Path("in/Bad.mha").unlink()
    assert cli(*call).exit_code == 0  # So every mask is known as segnet's own.


def test_ranks_take_the_steps_that_the_folds_agree_on(words):
    timed = ("--set=training.steps=30", "--set=training.time=10m")
    result = run(*words, *timed, "--set=data.validation={folds: 2}", ranks=2)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("which for all folds is 30 steps") == 2
    assert result.stdout.count("This is the plan of the other folds") == 1
