"""Each benchmark runs for a moment. nnU-Net and TorchIO are not installed in CI."""

import csv
import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import PIL.Image
import pytest

from benchmarks.command import BENCHMARKS, main
from benchmarks.runs import CHECKOUT
from tests.scans import dice, write_cases

HELD_OUT = "Case00"  # RandomState(12345) shuffles five indices to 0, 4, 3, 1, 2.
PEERS = ("time-to-accuracy", "promise12", "scans", "--work=work", "--results=results.csv")


@pytest.fixture
def benchmark(capfd):
    """In this process, which has paid for the imports already."""

    def run(*words):
        with mock.patch.dict(os.environ, OMP_NUM_THREADS="1"):
            main(words)
        return capfd.readouterr().out

    return run


@pytest.fixture
def scans(tmp_path):
    write_cases(tmp_path / "scans")


def dice_of(mask):
    return dice(mask, f"scans/{HELD_OUT}_segmentation.mhd")


@pytest.mark.slow
@pytest.mark.parametrize("name", BENCHMARKS)
def test_each_benchmark_runs_for_a_moment_and_leaves_nothing_behind(benchmark, name):
    results = (CHECKOUT / "docs/time-to-accuracy.csv").read_bytes()
    assert re.search(r"\d", benchmark(name, "--smoke"))
    assert (CHECKOUT / "docs/time-to-accuracy.csv").read_bytes() == results
    assert not [path for path in Path().rglob("*") if path.is_file()]


def test_every_benchmark_is_in_the_table_the_help_and_the_manual():
    modules = (CHECKOUT / "benchmarks").glob("*.py")
    found = {path.stem for path in modules if "\ndef add_arguments(" in path.read_text()}
    assert found == {name.replace("-", "_") for name in BENCHMARKS}
    command = [sys.executable, "-m", "benchmarks", "--help"]
    listed = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, check=True)
    manual = (CHECKOUT / "docs/benchmarks.md").read_text()
    for name in BENCHMARKS:
        assert f"\n  {name} " in listed.stdout
        assert re.search(rf"python -m benchmarks {name}\s", manual)


@pytest.mark.slow
def test_accuracy_prints_the_dice_of_the_held_out_mask(benchmark, scans, capfd):
    call = ("accuracy", "promise12", "scans", "--folds=0", "--keep=kept", "--time=30s")
    printed = benchmark(*call, "--set=training.time=", "--set=training.steps=20")
    (mask,) = Path("kept").glob("**/validation/*.mhd")
    assert mask.stem == HELD_OUT
    assert dice_of(mask) > 0
    assert re.findall(r"Dice ([\d.]+)", printed) == [f"{dice_of(mask):.4f}"] * 2
    assert "20 steps" in printed
    assert any(Path("kept/fold_0/cache").iterdir())
    with pytest.raises(SystemExit, match="2"):
        benchmark(*call)
    assert "an earlier run" in capfd.readouterr().err


@pytest.mark.slow
def test_a_peer_is_scored_on_the_held_out_case_and_runs_once(benchmark, scans):
    call = (*PEERS, "--systems", "monai", "nnunet", "--times=1s")
    assert "nnU-Net is passed over" in benchmark(*call)
    assert "Runs to make: 0 of 1" in benchmark(*call)
    (row,) = csv.DictReader(Path("results.csv").read_text().splitlines())
    (mask,) = Path("work").glob("*/masks/*")
    assert mask.name == f"{HELD_OUT}.nii.gz"
    assert float(row["dice"]) == pytest.approx(dice_of(mask), abs=1e-4)


@pytest.mark.slow
def test_recipes_set_monai_beside_segnet_by_the_clock(benchmark, tmp_path):
    write_cases(tmp_path / "data/promise12")
    call = ("recipes", "data", "--tasks=promise12", "--folds=0", "--seeds=0", "--share=0.002")
    call += ("--clock", "--keep=kept", "--results=results.jsonl")
    benchmark(*call, "--name=segnet")
    printed = benchmark(*call, "--name=monai", "--monai")
    labels = f"data/promise12/{HELD_OUT}_segmentation.mhd"
    masks = (*Path("kept").glob("segnet*/**/validation/*.mhd"), *Path("kept").glob("*/masks/*"))
    ours, theirs = (dice(mask, labels) for mask in masks)
    assert f"| {theirs:.4f} | {theirs - ours:+.4f} |" in printed


def test_only_the_latest_results_of_the_same_setting_stand_side_by_side(benchmark, scans):
    Path("results.csv").write_text(
        "task,cases,fold,threads,system,budget_s,spent_s,steps,dice\n"
        "promise12,5,0,1,segnet,60,61.0,10,0.5\n"
        "promise12,5,0,1,segnet,60,61.0,1200,0.75\n"
        "promise12,5,0,1,nnunet,120,121.0,30,0.0\n"
        "promise12,5,1,1,segnet,60,61.0,10,0.1\n"
        "promise12,5,0,2,monai,60,61.0,10,0.2\n"
        "promise12,36,0,1,monai,60,61.0,10,0.3\n"
    )
    rows = "| segnet | 0.750 (1,200) |  |\n| MONAI UNet |  |  |\n| nnU-Net |  | 0.000 (30) |"
    assert rows in benchmark(*PEERS, "--systems")
    with PIL.Image.open("results.png") as picture:
        assert picture.format == "PNG"
