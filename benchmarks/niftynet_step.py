"""CPU-seconds for a training step of an INI config on PROMISE12, and the share spent on data.

On one thread, with the patches drawn in turn and not ahead, so that none of their cost is hidden.
"""

import argparse
import contextlib
import time
from pathlib import Path

from benchmarks import arguments, runs

SMOKE = {"steps": 1}
# Those of the challenge's first release, which NiftyNet's configs name, and of today's.
_FULL, _EMPTY = (
    ("TrainingData_Part1", "training_data"),
    ("TrainingData_Part2", "TrainingData_Part3"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_cases(parser, ["promise12"])
    parser.add_argument("--config", type=Path, default=runs.EXAMPLE_INI, help="an INI file")
    parser.add_argument("--steps", type=int, default=20)


def run(options: argparse.Namespace, scratch: Path) -> None:
    cases, config = arguments.cases_of(options, scratch), options.config.resolve()
    data = scratch / "data/PROMISE12"
    for name in _EMPTY:
        (data / name).mkdir(parents=True)
    for name in _FULL:
        (data / name).symlink_to(cases.folder)
    overrides = ["--model_dir=model", f"cache_dir={scratch / 'cache'}", "device=cpu", "threads=1"]
    began = time.process_time()
    with contextlib.chdir(scratch), runs.before_first_step(config, overrides) as setup:
        count, seconds = len(setup.loader.cases), time.process_time() - began
        print(f"Checking and preprocessing, for {count} training cases: {seconds:.1f} s")
        runs.print_share_of_data(setup, options.steps)
