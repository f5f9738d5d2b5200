"""The cost of DICOM: checking series beside SimpleITK's bare reading, and a large RTSTRUCT.

Each figure comes from a process of its own, after its imports, with an empty cache and one thread.
Checking is all that `segnet.check` does with the cases before it plans: it reads each series and
its labels, and measures them. It needs Linux, for the peak of memory.
"""

import argparse
import importlib
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import yaml

import segnet
from benchmarks import runs
from benchmarks.measuring import in_new_process, memory_bytes, print_header, print_row, seconds_of
from segnet.data.case import Case
from segnet.data.labels import ReadOptions
from segnet.data.load import read_case
from segnet.io.formats import FORMATS
from segnet.pipeline.loading import open_project
from segnet.pipeline.training_data import load_data
from segnet.text import format_shape
from segnet.volumes.geometry import Geometry, as_triple
from tests.contours import clinic_structures, write_rtstruct
from tests.exports import slice_of

SMOKE = {"size": [32, 32, 6], "structures": 4}
_GENERATED_CASES = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", nargs="?", type=Path, help="CASE/image/ and CASE/mask.nii.gz; else generated"
    )
    parser.add_argument("--size", type=int, nargs=3, default=[512, 512, 300], metavar="N")
    parser.add_argument("--structures", type=int, default=40)
    parser.add_argument("--intercept", type=int, default=0, help="of the generated series")


def run(options: argparse.Namespace, scratch: Path) -> None:
    grid = Geometry(as_triple(options.size), (0.98, 0.98, 2.0))
    data = (
        options.data.resolve()
        if options.data
        else _write_cases(scratch / "cases", grid, options.intercept)
    )
    folders = sorted(data.glob("*/image"))
    files = sum(1 for folder in folders for _ in folder.iterdir())
    config = _write_config(scratch / "checked", data, "mask.nii.gz")
    bare, checking = in_new_process(_read_bare, folders), in_new_process(_check, config)
    print_header("Series", "Files", "SimpleITK, CPU-seconds", "Checking, CPU-seconds", "Ratio")
    print_row(
        len(folders), f"{files:,}", f"{bare:.2f}", f"{checking:.2f}", f"{checking / bare:.1f}"
    )

    structures = clinic_structures(grid, options.structures)
    case = scratch / "large/case"
    write_rtstruct(case / "RS.dcm", _write_series(case / "image", grid, 0), structures)
    names = list(structures)
    classes = {name: value for value, name in enumerate(names, start=1)}
    config = _write_config(
        scratch / "read", case.parent, "RS.dcm", classes=classes, priority=names[1:]
    )
    seconds, cpu_seconds, peak = in_new_process(_read_large, config, case)
    print()
    print_header("Voxels", "Structures", "Seconds", "CPU-seconds", "Peak memory")
    cells = f"{seconds:.1f}", f"{cpu_seconds:.1f}", f"{peak / 1e9:.2f} GB"
    print_row(format_shape(grid.size), len(names), *cells)


def _write_config(folder: Path, data: Path, labels: str, **more: object) -> Path:
    paths = {"images": str(data / "{case}/image"), "labels": str(data / "{case}" / labels)}
    settings = {"model_dir": "model", "cache_dir": "cache", "threads": 1, "data": paths | more}
    folder.mkdir()
    (config := folder / "config.yaml").write_text(yaml.safe_dump(settings))
    return config


def _write_cases(folder: Path, grid: Geometry, intercept: int) -> Path:
    """The label is a box, a third as long as the scan along each axis."""
    box = np.zeros(grid.shape, np.uint8)
    box[tuple(slice(side // 3, 2 * side // 3) for side in grid.shape)] = 1
    for number in range(_GENERATED_CASES):
        _write_series(folder / f"case{number}/image", grid, number, intercept)
        labels = sitk.GetImageFromArray(box)
        labels.SetSpacing(grid.spacing_mm)
        sitk.WriteImage(labels, folder / f"case{number}/mask.nii.gz")
    return folder


def _write_series(folder: Path, grid: Geometry, seed: int, intercept: int = 0) -> list[Path]:
    folder.mkdir(parents=True)
    random, files = np.random.default_rng(seed), []
    for z in range(grid.size[2]):
        plane = sitk.GetImageFromArray(random.integers(1000, size=(1, *grid.shape[1:]), dtype="i2"))
        plane.SetSpacing(grid.spacing_mm)
        plane.SetOrigin((0, 0, z * grid.spacing_mm[2]))
        tags = slice_of(plane, 0)
        tags.SeriesInstanceUID, tags.SOPInstanceUID = f"1.2.{seed}", f"1.2.{seed}.{z}"
        tags.PatientID, tags.RescaleSlope, tags.RescaleIntercept = f"P{seed}", 1, intercept
        files.append(folder / f"{z:04}.dcm")
        tags.save_as(files[-1], enforce_file_format=True)
    return files


def _read_bare(folders: Sequence[Path]) -> float:
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    began = time.process_time()
    for folder in folders:
        sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
    return time.process_time() - began


def _check(config: Path) -> float:
    _import_readers()
    with runs.errors_only():
        project = open_project(segnet.load_config(config))
        return seconds_of(lambda: load_data(project, None), time.process_time)


def _read_large(config: Path, folder: Path) -> tuple[float, float, int]:
    """The peak is that of the whole process, with torch."""
    _import_readers()
    reading = ReadOptions.of(segnet.load_config(config).data)
    case, began = Case("case", {"image": folder / "image"}, folder / "RS.dcm"), time.process_time()
    with runs.errors_only():
        seconds = seconds_of(lambda: read_case(case, reading))
    return seconds, time.process_time() - began, memory_bytes("VmHWM")


def _import_readers() -> None:
    for row in FORMATS:
        importlib.import_module(row.module)
