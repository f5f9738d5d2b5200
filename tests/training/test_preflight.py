"""An Apple GPU that aborts or hangs, and memory that runs out. The children are real processes."""

import os
import re
import shutil
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch

import segnet
from segnet import UserError
from segnet.runtime.devices import Device
from segnet.training.preflight.mps import try_in_child
from tests.plans import plan_of
from tests.processes import posix_only
from tests.runs import advised, assert_resumes_exactly, summary_of

FATAL = "network.name=tests.networks.Fatal"
APPLE = Device(torch.device("mps"), 1, "Apple GPU")


@pytest.fixture
def apple(monkeypatch):
    monkeypatch.setenv("PARENT", str(os.getpid()))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)


def trials():
    return len(Path("trials.txt").read_text())


@pytest.mark.slow
@posix_only
def test_auto_leaves_an_apple_gpu_that_aborts_for_the_cpu_and_remembers(train, apple):
    result = train("--set", FATAL, "--set", "device=auto")
    assert result.exit_code == 0
    assert "(Apple GPU) was killed by SIGABRT. The CPU takes its place." in result.stderr
    assert re.search(r'networks.py", line \d+ in __init__', Path("run/train.log").read_text())
    assert train("--set", FATAL, "--set", "model_dir=plain").exit_code == 0
    assert Path("run/model.json").read_text() == Path("plain/model.json").read_text()

    named = train("--set", FATAL, "--set", "device=mps", "--set", "model_dir=named")
    assert named.exit_code == 2
    assert "was killed by SIGABRT" in named.stderr and "Next: set device: cpu" in named.stderr
    assert Path(re.search("To try again, delete (.*)", named.stderr)[1]).is_file()
    assert trials() == 1


@pytest.mark.slow
@posix_only
def test_inference_leaves_an_apple_gpu_that_aborts_too(train, apple, caplog):
    train("--set", FATAL)
    assert segnet.Model.load("run", [FATAL]).predict("scans/Case00.mhd").GetSize() == (22, 18, 10)
    assert "was killed by SIGABRT. The CPU takes its place." in caplog.text


@pytest.mark.slow
def test_a_child_that_hangs_is_ended():
    with pytest.raises(UserError, match="hung for 1 second"):
        try_in_child(partial(time.sleep, 9999), APPLE, plan_of().model, [], seconds=1)


@pytest.mark.slow
def test_a_pass_is_remembered_for_that_device_those_versions_and_that_network(monkeypatch):
    def runs_again(device=APPLE, settings=()):
        Path("ran").unlink(missing_ok=True)
        work = partial(shutil.copy, __file__, "ran")
        try_in_child(work, device, plan_of(*settings).model, [])
        return Path("ran").exists()

    assert runs_again() and not runs_again()
    assert runs_again(replace(APPLE, name="Another card"))
    assert runs_again(settings=["network.name=monai_unet"])
    monkeypatch.setattr(torch, "__version__", "9.9")
    assert runs_again() and not runs_again()


@pytest.mark.slow
def test_a_childs_exception_comes_with_its_traceback():
    with pytest.raises(UserError, match=r"(?s)failed: invalid literal.*Traceback.*device: cpu"):
        try_in_child(partial(int, "x"), APPLE, plan_of().model, [])


def test_the_trial_finds_a_lack_of_memory_and_its_advice_leads_to_what_fits(train):
    greedy = ("--set", "network.name=tests.networks.Greedy")
    result = train(*greedy, "--set", "training.batch_size=8")
    assert result.exit_code == 2
    assert "not enough free memory for 8 patches" in result.stderr
    for _ in range(4):
        if result.exit_code:
            result = train(*greedy, *advised(result.stderr))
    assert result.exit_code == 0


def test_a_later_lack_of_memory_saves_stops_and_names_smaller_sizes(train, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setenv("FAULT", "memory:4:4")
        result = train()
    assert result.exit_code == 1
    assert summary_of(result).startswith("Error: training failed: there is not enough memory\n")
    assert "step-3.safetensors" in summary_of(result)
    assert_resumes_exactly(train, 3)
    assert train("--restart", *advised(summary_of(result))).exit_code == 0
