"""Calling a function in a process of its own, which native code is free to kill."""

import faulthandler
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from segnet.errors import UserError, first_line
from segnet.text import plural

_SPARE_SECONDS = 30  # For a child too stuck even to notice that its time is up.


@dataclass(frozen=True)
class ChildFailure:
    """Of a child that failed."""

    what: str  # Such as "was killed by SIGABRT".
    output: str  # All that it printed, and its Python stack.
    crashed: bool = True  # It died or hung, and did not merely raise.


def call_in_child(work: Callable[[], None], seconds: int) -> ChildFailure | None:
    """None if all went well. A `UserError` is raised again here."""
    environment = {name: value for name, value in os.environ.items() if name != "RANK"}
    environment["PYTHONPATH"] = os.pathsep.join(entry or str(Path.cwd()) for entry in sys.path)
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as printed:
        job, answer = Path(folder, "job"), Path(folder, "answer")
        job.write_bytes(pickle.dumps(work))
        command = [sys.executable, "-P", "-m", __name__, str(job), str(answer), str(seconds)]
        try:
            status = subprocess.call(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=printed,
                stderr=printed,
                timeout=seconds + _SPARE_SECONDS,
            )
        except subprocess.TimeoutExpired:
            status = None
        printed.seek(0)
        output = printed.read().decode(errors="replace")
        if not answer.exists():
            return ChildFailure(_ending(status, output, seconds), output)
        result = pickle.loads(answer.read_bytes())
    if isinstance(result, UserError):
        raise result
    return None if result is None else ChildFailure(f"failed: {result}", output, crashed=False)


def _ending(status: int | None, output: str, seconds: int) -> str:
    if status is None or "Timeout (" in output:
        return f"hung for {plural(seconds, 'second')}"
    if -status in set(signal.Signals):
        return f"was killed by {signal.Signals(-status).name}"
    return f"ended its process with status {status}"


def _serve(job: Path, answer: Path, seconds: int) -> None:
    faulthandler.enable()
    faulthandler.dump_traceback_later(seconds, exit=True)  # Also if the parent is gone by then.
    result: UserError | str | None = None
    try:
        pickle.loads(job.read_bytes())()
    except UserError as error:
        result = error
    except Exception as error:  # noqa: BLE001  The parent tells it.
        traceback.print_exc()
        result = first_line(error)
    answer.write_bytes(pickle.dumps(result))
    sys.stderr.flush()
    os._exit(0)  # Shutting torch down takes a second of the budget.


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
