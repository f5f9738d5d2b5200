"""Real processes of segnet. Each costs seconds, so most tests call the `cli` fixture instead."""

import os
import subprocess
import sys

import pytest

posix_only = pytest.mark.skipif(os.name == "nt", reason="POSIX signals and limits")
_STUCK_SECONDS = 600  # Only so that a hang fails the test; nothing is timed.


def start(*words, ranks=None, before="", **environment):
    """`ranks` goes through torchrun. `before` is Python that runs ahead of the command."""
    program = ["-c", f"{before}\nfrom segnet.cli.commands import main\nmain()"]
    if ranks:
        torchrun = ["torch.distributed.run", "--standalone", "--local-addr=localhost"]
        program = ["-m", *torchrun, f"--nproc-per-node={ranks}", "-m", "segnet"]
    return subprocess.Popen(
        [sys.executable, *program, *map(str, words)],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
    )


def finish(process):
    with process:
        try:
            printed = process.communicate(timeout=_STUCK_SECONDS)
        finally:
            process.terminate()
    return subprocess.CompletedProcess(process.args, process.returncode, *printed)


def run(*words, **options):
    return finish(start(*words, **options))


def read_until(process, text):
    assert any(text in line for line in process.stdout), process.stderr.read()
