"""One of the processes that `train` starts for several GPUs."""

import pickle
import sys
from pathlib import Path

import typer

import segnet
from segnet.cli.console import reporting


def _train(job: Path) -> None:
    config, restart, add_cases, started = pickle.loads(job.read_bytes())
    with reporting(debug=False):
        segnet.train(config, restart=restart, add_cases=add_cases, started=started)


if __name__ == "__main__":
    try:
        _train(Path(sys.argv.pop()))
    except typer.Exit as ending:
        sys.exit(ending.exit_code)
