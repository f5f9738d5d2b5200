"""The table of benchmarks, and the command that runs one.

A benchmark is a module of this package with its row's name, and has:

- `add_arguments(parser)`;
- `SMOKE`, the defaults that `--smoke` puts in place of the usual ones;
- `run(options, scratch)`, which prints its figures. `scratch` is an empty folder.
"""

import argparse
import importlib
import sys
import tempfile
from pathlib import Path

from segnet.errors import UserError

BENCHMARKS = {
    "gpu": "training speed and memory on a card, beside a MONAI loop",
    "step": "milliseconds a training step: eager, as CUDA graphs, and compiled",
}


def main() -> None:
    rows = "\n".join(f"  {name:<16}{about}" for name, about in BENCHMARKS.items())
    chooser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        usage="%(prog)s NAME [--help] [--smoke] ...",
        description=f"Run one benchmark. docs/benchmarks.md has the results.\n\n{rows}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    chooser.add_argument("name", choices=BENCHMARKS, metavar="NAME", help="one of the above")
    name = chooser.parse_args(sys.argv[1:2]).name
    benchmark = importlib.import_module(f"benchmarks.{name.replace('-', '_')}")

    parser = argparse.ArgumentParser(
        prog=f"{chooser.prog} {name}",
        description=benchmark.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--smoke", action="store_true", help="run for a moment on tiny scans, to see that it works"
    )
    benchmark.add_arguments(parser)
    if parser.parse_args(sys.argv[2:]).smoke:
        parser.set_defaults(**benchmark.SMOKE)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            benchmark.run(parser.parse_args(sys.argv[2:]), Path(scratch))
        except UserError as error:
            parser.exit(2, f"Error: {error}\n")
