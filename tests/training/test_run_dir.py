"""The files of a run: none of the user's is replaced, and none that is locked ends the run."""

import json
from pathlib import Path

import pytest

from segnet.training.logs import Progress


def rows(folder="run"):
    return [row.split(",") for row in Path(folder, "metrics.csv").read_text().splitlines()[1:]]


@pytest.mark.parametrize("verb", ["check", "train"])
@pytest.mark.parametrize("name", ["metrics.csv", "model.json"])
def test_a_users_file_in_the_model_folder_is_refused_and_stays(cli, project, verb, name):
    Path("run").mkdir()
    Path("run", name).write_text("my own\n")
    result = cli(verb, "-c", project)
    assert result.exit_code == 2 and f"{name}\n" in result.stderr
    assert Path("run", name).read_text() == "my own\n"


@pytest.mark.parametrize("name", ["metrics.csv", "split.json"])
def test_an_edited_file_is_not_replaced_on_resuming(train, name):
    train()
    path = Path("run", name)
    edited = (
        path.read_text() + "my note"
        if name == "metrics.csv"
        else json.dumps({"training": ["Case00"], "validation": ["Case01"]})
    )
    path.write_text(edited)
    assert train("--set=training.steps=9").exit_code == 2
    assert path.read_text() == edited
    path.unlink()
    assert train("--set=training.steps=9").exit_code == 0


def test_a_row_that_a_kill_has_cut_stops_no_resuming(train):
    train()
    with Path("run/metrics.csv").open("a") as table:
        table.write("20,3.")
    assert train("--set=training.steps=9").exit_code == 0
    assert [row[0] for row in rows()] == ["8", "9"]


@pytest.fixture
def lock(monkeypatch):
    """As a spreadsheet on Windows holds metrics.csv: for so many attempts to write or move it."""
    left = []

    def guarded(method):
        def call(path, *more, **named):
            changes = method.__name__ == "rename" or more[:1] == ("a",)
            if path.name == "metrics.csv" and changes and left:
                left.pop()
                raise PermissionError(13, "Permission denied", str(path))
            return method(path, *more, **named)

        return call

    for name in ("open", "rename"):
        monkeypatch.setattr(Path, name, guarded(getattr(Path, name)))
    return lambda attempts: left.extend(range(attempts))


def test_rows_wait_while_the_table_is_locked(train, lock):
    lock(3)
    result = train("--set=training.validate_every=2")
    assert result.exit_code == 0 and result.stderr.count("is locked") == 1
    assert [row[0] for row in rows()] == ["2", "4", "6", "8"]


def test_a_table_that_stays_locked_costs_neither_the_model_nor_the_rows(train, lock):
    lock(99)
    assert train().exit_code == 0
    assert Path("run/model.json").exists() and "\n8," in Path("run/train.log").read_text()


def test_a_run_that_cannot_be_set_aside_stays_whole(train, lock):
    train()
    lock(1)
    result = train("--restart")
    assert result.exit_code == 2 and "close the program" in result.stderr
    assert "This run is finished" in train().stdout


def test_a_resumed_run_logs_the_losses_of_an_unbroken_one(train, monkeypatch):
    train("--set=model_dir=unbroken")
    with monkeypatch.context() as patched:
        patched.setenv("FAULT", "raise:6:6")
        train()
    train()
    assert [row[2] for row in rows()] == [row[2] for row in rows("unbroken")]


def test_an_earlier_validation_dice_is_shown_with_its_step():
    assert "validation Dice 0.206 at step 20 " in str(Progress(90, 0.5, 0.3, (20, 0.206), 9))
    assert "at step" not in str(Progress(20, 0.5, 0.3, (20, 0.206), 9))
