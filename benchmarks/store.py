"""Whether the cost of `infer` grows in proportion to the scans: 300 against 3,000 tiny ones.

The network is one multiplication a voxel, so that reading, writing and the records of the masks
are what is measured. All is CPU time on one thread. The second call finds every mask done.
"""

import argparse
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from torch import nn

import segnet
from benchmarks import generated, runs
from benchmarks.measuring import print_header, print_row, seconds_of

SMOKE = {"scans": [2, 4]}
_ANATOMY = replace(generated.TINY, size=(16, 16, 8))
_NETWORK = f"{__name__}.Pointwise"


class Pointwise(nn.Conv3d):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, kernel_size=1)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--scans", type=int, nargs="+", default=[300, 3000], metavar="N")


def run(options: argparse.Namespace, scratch: Path) -> None:
    overrides = ["device=cpu", "threads=1", f"network.name={_NETWORK}"]
    config = runs.write_config(
        scratch / "run",
        generated.write_cases(_ANATOMY, 5, scratch / "training"),
        {"spacing_mm": "file", "validation": 0},
        training={"steps": 200, "window_voxels": list(_ANATOMY.size)},
    )
    cases = generated.write_cases(_ANATOMY, max(options.scans), scratch / "scans")
    scans = [cases.scan(name) for name in cases.names]
    print_header("Scans", "CPU-seconds", "Times the first row", "Second call, CPU-seconds")
    with runs.errors_only():
        model = segnet.train(config, overrides=overrides)
        infer = partial(segnet.infer, model=model, overrides=overrides)
        infer(inputs=scans[0], output=scratch / "warm-up")  # Imports count for no row.
        times = []
        for count in sorted(set(options.scans)):
            call = partial(infer, inputs=scans[:count], output=scratch / f"masks-{count}")
            first, second = (seconds_of(call, time.process_time) for _ in range(2))
            times.append(first)
            print_row(f"{count:,}", f"{first:.1f}", f"{first / times[0]:.1f}", f"{second:.1f}")
