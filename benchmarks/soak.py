"""Kill a run at random moments, and compare its weights with those of an unbroken run.

It runs in the active Python, on the CPU, and takes up to 20 minutes or so.
"""

import argparse
import random
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from benchmarks import runs
from benchmarks.tasks import TASKS, Cases
from segnet.demos.phantom import write_phantoms
from segnet.runtime.files import checksum
from segnet.training.run_dir import RunDir

SMOKE = {"kills": 2, "seed": 1, "cases": 5}
_STEPS_PER_KILL = 8
_SHARE_IN_SETUP = 0.15


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="of the moments")
    parser.add_argument("--cases", type=int, default=8, help="how many phantoms are generated")


def run(options: argparse.Namespace, scratch: Path) -> None:
    write_phantoms(scratch / "scans", range(options.cases))
    cases = Cases.find(TASKS["promise12"], scratch / "scans")  # Phantoms are named likewise.
    steps, unbroken, killed = (
        options.kills * _STEPS_PER_KILL,
        scratch / "unbroken",
        scratch / "killed",
    )
    training = {"steps": steps, "save_every": 1, "window_voxels": [32, 32, 8]}
    for folder in (unbroken, killed):
        runs.write_config(folder, cases, device="cpu", threads=1, training=training)
    _kill_often(
        killed, options.kills, steps, _run_to_the_end(unbroken), random.Random(options.seed)
    )
    _run_to_the_end(killed)
    sums = {checksum(RunDir(folder / "model").weights_file) for folder in (unbroken, killed)}
    if len(sums) > 1:
        sys.exit("Failed: the weights differ from the unbroken run's.")
    if litter := _partial_files(killed):
        sys.exit(f"Failed: {litter} was left behind.")
    print(f"The weights are equal, byte for byte (SHA-256 {sums.pop()[:16]}...)")


def _start(folder: Path) -> subprocess.Popen[str]:
    command = [sys.executable, "-m", "segnet", "train", "-c", str(folder / "config.yaml")]
    return subprocess.Popen(
        command, cwd=runs.CHECKOUT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def _reach(process: subprocess.Popen[str], start_of_line: str) -> float:
    """Wait for that line. A warning would mean that a kill had damaged something."""
    began, said = time.monotonic(), ""
    for line in process.stdout or ():
        said += line
        if line.startswith("Warning:"):
            break
        if line.startswith(start_of_line):
            return time.monotonic() - began
    process.kill()
    sys.exit(f"Failed: expected '{start_of_line}' and no warning, but the run said:\n{said}")


def _run_to_the_end(folder: Path) -> tuple[float, float]:
    """Seconds of setting up, and of training."""
    with _start(folder) as process:
        _reach(process, "Device:")
        seconds = _reach(process, "Budget:"), _reach(process, "The model is in")
    if process.returncode:
        sys.exit(f"Failed: the run ended with status {process.returncode}.")
    return seconds


def _saved_step(folder: Path) -> int:
    return max(RunDir(folder / "model").checkpoint_steps(), default=0)


def _partial_files(folder: Path) -> set[Path]:
    return set((folder / "model").rglob(".partial-*"))


def _kill_once(folder: Path, after_line: str, seconds: float) -> str:
    """Returns where the kill landed."""
    litter = _partial_files(folder)
    with _start(folder) as process:
        _reach(process, after_line)
        time.sleep(seconds)
        if process.poll() is not None:
            sys.exit(
                f"Failed: the run ended before it was killed:\n{''.join(process.stdout or ())}"
            )
        process.kill()
        trains = after_line == "Budget:" or "Budget:" in "".join(process.stdout or ())
    if _partial_files(folder) - litter:
        return "inside a write"
    return "elsewhere in training" if trains else "while setting up"


def _kill_often(
    folder: Path, kills: int, steps: int, seconds: tuple[float, float], chance: random.Random
) -> None:
    """`seconds` are those that an unbroken run took to set up, and to train."""
    setting_up, training = seconds
    places, resumed_from = Counter[str](), set[int]()
    for number in range(kills):
        meets_empty_cache = number < min(3, kills // 2)
        if meets_empty_cache or chance.random() < _SHARE_IN_SETUP:
            place = _kill_once(folder, "Device:", chance.uniform(0, setting_up))
        else:  # On average, the steps that are left last for the kills that are left.
            share = (steps - _saved_step(folder)) / steps / (kills - number + 5)
            place = _kill_once(folder, "Budget:", chance.uniform(0, 2 * share * training))
        places[place] += 1
        resumed_from.add(_saved_step(folder))
        print(f"Kill {number + 1}: {place}; step {_saved_step(folder)} is saved", flush=True)
    print(f"{kills} kills in {steps} steps: {', '.join(f'{n} {p}' for p, n in places.items())}")
    print(f"The run started from {len(resumed_from)} different steps")
