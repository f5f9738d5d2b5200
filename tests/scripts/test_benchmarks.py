"""The benchmarks' bookkeeping, on generated scans. nnU-Net and TorchIO are not installed in CI."""

import csv
import re
from pathlib import Path

import PIL.Image
import pytest

from tests.scans import dice, write_cases

pytestmark = pytest.mark.slow

HELD_OUT = "Case00"  # RandomState(12345) shuffles five indices to 0, 4, 3, 1, 2.
PEERS = ("benchmark-peers", "scans", "--task=promise12", "--work=work")
FILES = ("--results=results.csv", "--plot=plot.png")


@pytest.fixture(autouse=True)
def _scans(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    write_cases(tmp_path / "scans")


def dice_of(mask):
    return dice(mask, f"scans/{HELD_OUT}_segmentation.mhd")


def test_accuracy_prints_the_dice_of_the_held_out_mask(script):
    call = ("benchmark-accuracy", "promise12", "scans", "--folds=0", "--keep=kept")
    printed = script(*call, "--set=training.steps=20")
    (mask,) = Path("kept").glob("**/validation/*.mhd")
    assert mask.stem == HELD_OUT
    assert dice_of(mask) > 0
    assert re.findall(r"Dice ([\d.]+)", printed) == [f"{dice_of(mask):.4f}"] * 2
    assert "20 steps" in printed
    assert "an earlier run" in script(*call, status=2)


def test_a_peer_is_scored_on_the_held_out_case_and_runs_once(script):
    call = (*PEERS, *FILES, "--systems=monai", "--times=2s")
    script(*call)
    assert "Runs to make: 0 of 1" in script(*call)
    (row,) = csv.DictReader(Path("results.csv").read_text().splitlines())
    (mask,) = Path("work").glob("*/masks/*")
    assert mask.name == f"{HELD_OUT}.nii.gz"
    assert float(row["dice"]) == pytest.approx(dice_of(mask), abs=1e-4)


def test_only_the_latest_results_of_the_same_setting_stand_side_by_side(script):
    Path("results.csv").write_text(
        "task,cases,fold,threads,system,budget_s,spent_s,steps,dice\n"
        "promise12,5,0,1,segnet,60,61.0,10,0.5\n"
        "promise12,5,0,1,segnet,60,61.0,1200,0.75\n"
        "promise12,5,0,1,nnunet,120,121.0,30,0.0\n"
        "promise12,5,1,1,segnet,60,61.0,10,0.1\n"
        "promise12,5,0,2,monai,60,61.0,10,0.2\n"
        "promise12,36,0,1,monai,60,61.0,10,0.3\n"
    )
    printed = script(*PEERS, *FILES, "--systems")
    assert (
        "| segnet | 0.750 (1,200) |  |\n| MONAI UNet |  |  |\n| nnU-Net |  | 0.000 (30) |"
        in printed
    )
    with PIL.Image.open("plot.png") as picture:
        assert picture.format == "PNG"


def test_a_folder_of_another_task_is_refused(script):
    assert "matches 0 label maps" in script("benchmark-accuracy", "hippocampus", "scans", status=1)
