import errno
import signal
import sys
from pathlib import Path

import pytest

from segnet.cli.failures import describe
from segnet.errors import stage
from tests.processes import finish, posix_only, read_until, run, start
from tests.runs import FAULTY, summary_of


def told(error, debug=False):
    try:
        with stage("training"):
            raise error
    except Exception as caught:  # noqa: BLE001
        return describe(caught, debug)


def test_a_failure_is_told_in_layers_and_ends_with_the_command(cli, monkeypatch, project):
    words = ["train", "-c", "config.yaml", *FAULTY, "--set", "model_dir=my run"]
    monkeypatch.setattr(sys, "argv", ["net_segment", *words, "--restart"])
    monkeypatch.setenv("FAULT", "library:3:3")
    result = cli(*words, "--restart")
    assert result.exit_code == 1
    _, _, library, _, own, _, summary = result.stderr.split("---")
    assert "functional.py" in library and "ValueError: " in library and "loop.py" not in library
    assert "loop.py" in own and "networks.py" in own and "functional.py" not in own
    lines = summary.strip().splitlines()
    assert lines[0].startswith("Error: training failed: Expected more than 1 value per channel")
    assert lines[1].startswith("It happened in your code, at ") and "networks.py" in lines[1]
    assert "step 2" in summary and "Case0" in summary and "step-2.safetensors" in summary
    assert lines[-1] == (  # Without --restart, which would set aside what was just saved.
        f"To continue: net_segment train -c config.yaml {' '.join(FAULTY)} --set 'model_dir=my run'"
    )
    assert "ValueError" not in summary and "Traceback" not in summary


def test_restart_stays_in_the_command_until_it_has_happened(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["net_segment", "train", "--restart"])
    assert told(RuntimeError("early")).endswith("To continue: net_segment train --restart\n")


def test_native_frames_are_cut_down_unless_asked_for():
    frames = "".join(f"\nframe #{number}: c10::Error in libc10.so" for number in range(60))
    short, whole = (told(RuntimeError(f"bad kernel{frames}"), debug) for debug in (False, True))
    assert "frame #59" in whole and "frame #10" not in short
    assert "c10" not in short.partition("--- Summary ---")[2]


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (OSError(errno.ENOSPC, "No space left on device", "a.txt"), "the disk is full (a.txt)"),
        (MemoryError(), "there is not enough memory"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), "there is not enough memory"),
        (RuntimeError("CUDA error: device-side assert"), "the graphics card or its driver"),
        (KeyError("liver"), "'liver' was looked up and not found"),
    ],
)
def test_the_summary_speaks_plainly(error, words):
    assert f"--- Summary ---\nError: training failed: {words}" in told(error)


@posix_only
@pytest.mark.slow
def test_a_native_crash_leaves_its_python_stack_in_the_log(project):
    result = run("train", "-c", project, *FAULTY, FAULT="crash:3:3")
    assert result.returncode == -signal.SIGSEGV
    stack = Path("run/train.log").read_text().partition("Segmentation fault")[2]
    assert "networks.py" in stack and "loop.py" in stack
    assert not summary_of(result)


@posix_only
@pytest.mark.slow
def test_a_run_outlives_the_reader_of_its_output(project):
    process = start("train", "-c", project, *FAULTY)
    read_until(process, "Device:")
    process.stdout.close()
    process.stdout = None
    assert finish(process).returncode == 0
    assert "The model is in" in Path("run/train.log").read_text()
