"""Masks, tables and reports of segnet 0.1.

It wrote released_project/ by train, infer with probabilities, evaluate, and then
`infer --model run scans/Case00.nii.gz -o out --format mhd --set data.series=x`.
"""

import shutil
from pathlib import Path

import pytest

import segnet
from tests.exports import save
from tests.hooked import HOOKED
from tests.scans import make_case
from tests.tables import table

CONFIG = ("-c", "config.yaml")


@pytest.fixture(autouse=True)
def _released():
    shutil.copytree(Path(__file__).parent / "released_project", ".", dirs_exist_ok=True)


def test_its_masks_keep_their_rows_and_are_replaced_as_segnets_own(cli):
    call = ("infer", "--model", "run", "--set", HOOKED, "-o", "out", "--format", "mhd")
    (old,) = table("out/volumes.csv")
    assert cli(*call, "scans/Case01.nii.gz").exit_code == 0
    assert table("out/volumes.csv")[0] == old | {"note": "", "confidence": ""}
    assert cli(*call, "scans/Case00.nii.gz", "--set", "data.series=x").exit_code == 0
    assert cli("infer", *CONFIG, "--set", "inference.probabilities=true").exit_code == 0
    assert [row["case"] for row in table("out/volumes.csv")] == ["Case00", "Case01"]
    assert not list(Path().rglob("volumes.*.csv"))


def test_its_masks_are_scored_and_its_tables_are_not_lost():
    before = Path("run/evaluation/validation/cases.csv").read_text().replace("Case02", "my note")
    Path("run/evaluation/validation/cases.csv").write_text(before)
    assert segnet.evaluate("config.yaml")["sets"]["held_out"]["mean_dice"] == 1
    assert Path("run/evaluation/validation/cases.old.csv").read_text() == before
    assert "Training cases: 2" in Path("run/evaluation/validation/report.html").read_text()


def test_its_table_with_a_users_column_stays_in_place(cli):
    path = Path("run/evaluation/validation/summary.csv")
    path.write_text(path.read_text().replace("held_out\n", "held_out,looks fine\n", 1))
    assert "summary.csv is not segnet's" in cli("evaluate", *CONFIG).stderr


def test_its_masks_of_an_older_model_are_not_scored(cli):
    assert cli("train", *CONFIG, "--set", "training.steps=3").exit_code == 0
    assert "nothing shows that the mask is from the present" in cli("evaluate", *CONFIG).stderr


def test_its_masks_of_an_older_scan_are_not_scored(cli):
    save(make_case(7)[0], Path("scans/Case02.nii.gz"))
    assert "its scan is not the one" in cli("evaluate", *CONFIG).stderr


@pytest.mark.parametrize("verb", ["train", "infer", "evaluate"])
def test_its_hidden_slices_go_when_the_run_is_next_written_to(cli, verb):
    Path("run/old-runs/1").mkdir(parents=True)
    hidden = [Path("run/.report.json"), Path(shutil.copy("run/.report.json", "run/old-runs/1"))]
    assert "data:image/jpeg" in hidden[0].read_text()
    result = cli(verb, *CONFIG)
    assert result.exit_code == 0 and "holds pictures of patients" in result.stderr
    for path in hidden:
        assert "data:image" not in path.read_text() and "Training cases" in path.read_text()
