from pathlib import Path

import pytest

from segnet import UserError
from segnet.runtime.own_files import replacing, write_keeping_others


def test_a_file_of_a_fixed_name_is_replaced_if_it_is_segnets_and_else_renamed():
    path = Path("list.csv")
    path.write_text("mine")
    write_keeping_others(path, "first")
    write_keeping_others(path, "second")
    path.write_text("edited")
    write_keeping_others(path, "third")
    assert {file.name: file.read_text() for file in Path().glob("list*")} == {
        "list.csv": "third",
        "list.old.csv": "mine",
        "list.old2.csv": "edited",
    }


def test_a_file_that_appears_while_the_new_ones_are_made_stays():
    files = replacing(Path("out"), {"a.csv": None, "b.csv": None})
    with pytest.raises(UserError, match=r"b\.csv is not segnet's"), files as staged:
        (staged / "a.csv").write_text("new")
        (staged / "b.csv").write_text("new")
        Path("out/b.csv").write_text("mine")
    assert [(file.name, file.read_text()) for file in Path("out").iterdir()] == [("b.csv", "mine")]
