"""Accelerators that abort or hang, and memory that runs out. The children are real processes."""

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
from segnet.training.preflight import mps as verdicts
from tests.plans import CPU, plan_of
from tests.processes import posix_only
from tests.runs import advised, assert_resumes_exactly, summary_of

FATAL = "network.name=tests.networks.Fatal"
CARD = Device(torch.device("cuda", 0), 1, "Card", 16)


@pytest.fixture
def apple(monkeypatch):
    monkeypatch.setenv("PARENT", str(os.getpid()))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)


def trials():
    return len(Path("trials.txt").read_text())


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


@posix_only
def test_inference_leaves_an_apple_gpu_that_aborts_too(train, apple, caplog):
    train("--set", FATAL)
    assert segnet.Model.load("run", [FATAL]).predict("scans/Case00.mhd").GetSize() == (22, 18, 10)
    assert "was killed by SIGABRT. The CPU takes its place." in caplog.text


@posix_only
def test_a_cuda_card_that_aborts_is_an_error_even_under_auto(monkeypatch):
    def work(device):
        verdicts.try_apart(os.abort, device, plan_of().model, [])

    monkeypatch.setattr(verdicts, "choose_device", lambda *_: CARD)
    with pytest.raises(UserError, match=r"(?s)killed by SIGABRT.*Next: set device: cpu"):
        verdicts.on_working_device("auto", 1, work)
    assert not list(Path("home").rglob("*.txt"))  # The card may be well tomorrow.


def test_a_child_that_hangs_is_ended(monkeypatch):
    monkeypatch.setattr(verdicts, "PATIENCE_SECONDS", 1)
    with pytest.raises(UserError, match="hung for 1 second"):
        verdicts.try_apart(partial(time.sleep, 9999), CARD, plan_of().model, [])


def test_a_pass_is_remembered_for_that_device_those_versions_and_that_network(monkeypatch):
    def runs_again(device=CARD, settings=()):
        Path("ran").unlink(missing_ok=True)
        work = partial(shutil.copy, __file__, "ran")
        verdicts.try_apart(work, device, plan_of(*settings).model, [])
        return Path("ran").exists()

    assert runs_again() and not runs_again()
    assert runs_again(replace(CARD, name="Another card"))
    assert runs_again(settings=["network.name=monai_unet"])
    monkeypatch.setattr(torch, "__version__", "9.9")
    assert runs_again() and not runs_again()


def test_a_childs_exception_comes_with_its_traceback():
    with pytest.raises(UserError, match=r"(?s)failed: invalid literal.*Traceback.*device: cpu"):
        verdicts.try_apart(partial(int, "x"), replace(CPU, name="Card"), plan_of().model, [])


def test_the_trial_finds_a_lack_of_memory_and_names_what_fits(train):
    greedy = ("--set", "network.name=tests.networks.Greedy")
    result = train(*greedy, "--set", "training.batch_size=8")
    assert result.exit_code == 2
    assert "not enough free memory for 8 patches" in result.stderr
    assert train(*greedy, *advised(result.stderr)).exit_code == 0


def test_a_later_lack_of_memory_saves_stops_and_names_what_fits(train, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setenv("FAULT", "memory:4:4")
        result = train()
    assert result.exit_code == 1
    assert summary_of(result).startswith("Error: training failed: there is not enough memory\n")
    assert "step-3.safetensors" in summary_of(result)
    assert_resumes_exactly(train, 3)
    assert train("--restart", *advised(summary_of(result))).exit_code == 0
