"""Time and memory for checking and preprocessing a data set, and ten times its cases.

Each figure comes from a process of its own, after its imports. It needs Linux, for the memory that
a process itself holds.
"""

import argparse
import threading
from pathlib import Path

import nibabel
import numpy as np

import segnet
from benchmarks import arguments, runs
from benchmarks.measuring import in_new_process, memory_bytes, print_header, print_row, seconds_of
from benchmarks.tasks import Cases

SMOKE = {"copies": [1]}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_cases(parser, ["hippocampus", "heart", "neck"])  # Those in NIfTI.
    parser.add_argument("--copies", type=int, nargs="+", default=[1, 10], help="default: 1 10")


def run(options: argparse.Namespace, scratch: Path) -> None:
    source = arguments.cases_of(options, scratch)
    print_header("Cases", "First run", "Cached", "Peak memory of the process's own")
    for copies in dict.fromkeys(options.copies):
        cases = _write_copies(source, copies, scratch / f"{copies}")
        config = runs.write_config(cases.folder / "run", cases, device="cpu")
        (first, peak), (cached, _) = (in_new_process(_measure, config) for _ in range(2))
        print_row(f"{len(cases.names):,}", f"{first:.1f} s", f"{cached:.1f} s", f"{peak:.0f} MB")


def _write_copies(source: Cases, copies: int, folder: Path) -> Cases:
    """Each copy differs in one voxel, since equal scans would share an entry of the cache."""
    origins = {f"{copy}_{name}": (copy, name) for name in source.names for copy in range(copies)}
    target = Cases(source.task, folder, tuple(sorted(origins)))
    for name, (copy, original) in origins.items():
        for path in (target.scan(name), target.labels(name)):
            path.parent.mkdir(parents=True, exist_ok=True)
        image = nibabel.Nifti1Image.from_filename(source.scan(original))
        voxels = np.asarray(image.dataobj)
        voxels[0, 0, 0] = copy
        nibabel.Nifti1Image(voxels, None, image.header).to_filename(target.scan(name))
        target.labels(name).symlink_to(source.labels(original))
    return target


def _measure(config: Path) -> tuple[float, float]:
    """Seconds, and megabytes without mapped files, which the system drops when it needs room."""
    import torch._dynamo  # noqa: F401  torch imports it when the first optimiser is made.

    samples, done = [memory_bytes("RssAnon")], threading.Event()

    def watch() -> None:
        while not done.wait(0.02):
            samples.append(memory_bytes("RssAnon"))

    threading.Thread(target=watch, daemon=True).start()
    seconds = seconds_of(lambda: segnet.check(config))
    done.set()
    return seconds, max(samples) / 1e6
