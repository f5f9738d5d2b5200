"""The table of benchmarks, and the command that runs one.

A benchmark is a module of this package with its row's name, and has:

- `add_arguments(parser)`;
- `SMOKE`, the defaults that `--smoke` puts in place of the usual ones;
- `run(options, scratch)`, which prints its figures. `scratch` is an empty folder.
"""

import argparse
import importlib
import tempfile
from collections.abc import Sequence
from pathlib import Path

from segnet.errors import UserError

BENCHMARKS = {
    "accuracy": "cross-validated Dice on a real task, within a time budget",
    "recipes": "a recipe on all six tasks at equal work, with paired differences",
    "time-to-accuracy": "Dice beside nnU-Net and MONAI, on the same fold, cores and budget",
    "fine-tuning": "five cases of a new scanner: fine-tuning against training from scratch",
    "planner": "Dice on generated kinds of data that the real tasks lack",
    "inference": "seconds a case beside MONAI, and memory for a large scan",
    "confidence": "how well a model's estimate of its Dice follows the true one, and its cost",
    "store": "the cost of infer for 300 and 3,000 tiny scans",
    "patches": "training patches per second, beside MONAI and TorchIO",
    "cases": "time and memory for checking and preprocessing a data set",
    "dicom": "checking DICOM beside SimpleITK's reading, and a series with 40 structures",
    "review-speed": "opening a large scan in the review page, its slices and its brush",
    "review-corrector": "the outline left to redraw, as a simulated person accepts cases",
    "metrics": "Dice and surface distances, beside MONAI's",
    "gpu": "training speed and memory on a card, beside a MONAI loop",
    "niftynet-step": "CPU-seconds a step of a NiftyNet config",
    "niftynet-configs": "whether NiftyNet configs convert, and their actions run",
    "soak": "whether a run that is killed a hundred times ends with the same weights",
}


def main(words: Sequence[str]) -> None:
    rows = "\n".join(f"  {name:<18}{about}" for name, about in BENCHMARKS.items())
    chooser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        usage="%(prog)s NAME [--help] [--smoke] ...",
        description=f"Run one benchmark. docs/benchmarks.md has the results.\n\n{rows}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    chooser.add_argument("name", choices=BENCHMARKS, metavar="NAME", help="one of the above")
    name = chooser.parse_args(words[:1]).name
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
    if parser.parse_args(words[1:]).smoke:
        parser.set_defaults(**benchmark.SMOKE)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            benchmark.run(parser.parse_args(words[1:]), Path(scratch).resolve())
        except UserError as error:
            parser.exit(2, f"Error: {error}\n")
