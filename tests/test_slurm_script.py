"""The script in the manual, with real ranks and with stand-ins for Slurm's three commands."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.processes import finish, posix_only, read_until
from tests.runs import saved_steps
from tests.scans import write_project

STAND_INS = {
    "srun": 'shift 2; echo $$ >step; exec "$@"',
    "scancel": 'kill -s "${1#--signal=}" "$(cat step)"',
    "scontrol": 'if [ "$1" = show ]; then echo localhost; else ls run/checkpoints >"$1-$2"; fi',
    # The system picks a free port, in place of the one that the script derives from the job.
    "torchrun": f'shift 5; exec "{sys.executable}" -m torch.distributed.run --standalone '
    '--local-addr=localhost --nproc-per-node=2 "$@"',
}


@pytest.mark.slow
@posix_only
def test_the_warning_signal_saves_the_run_and_then_requeues_it(tmp_path):
    write_project(tmp_path, steps=99999)
    manual = (Path(__file__).parent.parent / "docs/clusters.md").read_text()
    Path("job.sh").write_text(re.search(r"```bash\n(.*?)```", manual, re.DOTALL)[1])
    for name, text in STAND_INS.items():
        Path(name).write_text(f"#!/bin/sh\n{text}\n")
        Path(name).chmod(0o755)
    slurm = {"SLURM_JOB_ID": "7", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    job = subprocess.Popen(["bash", "job.sh"], env=os.environ | slurm, **pipes)
    read_until(job, "step 1 ")
    job.send_signal(signal.SIGUSR1)
    said = finish(job).stderr
    assert "Stopped by SIGTERM" in said and "UserWarning" not in said
    assert f"step-{saved_steps()[0]}.safetensors" in Path("requeue-7").read_text()
