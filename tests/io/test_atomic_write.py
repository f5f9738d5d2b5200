import errno
import sys
from pathlib import Path

import pytest

from segnet import UserError
from segnet.runtime.files import atomic_write, clear_leftovers, exclusive, locked, write_text


def names(folder="."):
    return sorted(path.name for path in Path(folder).iterdir())


def test_a_write_clears_what_killed_writers_left_in_its_folder():
    Path("out/.partial-1").mkdir(parents=True)
    for name in (".partial-1/a.nii", ".partial-1.lock", ".partial-2.lock", "mine.txt"):
        Path("out", name).touch()
    write_text(Path("out/a.txt"), "whole")
    assert names("out") == ["a.txt", "mine.txt"]


def test_a_write_in_progress_is_not_cleared():
    with atomic_write(Path("out/a.txt")) as staged:
        staged.write_text("whole")
        clear_leftovers(Path("out"))
    assert names("out") == ["a.txt"] and Path("out/a.txt").read_text() == "whole"


@pytest.mark.skipif(sys.platform == "win32", reason="it has no flock")
def test_a_disk_without_locks_takes_files_but_no_run(monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", flock)
    with atomic_write(Path("out/a.txt")) as staged:
        staged.write_text("whole")
        clear_leftovers(Path("out"))
    assert names("out") == ["a.txt"]
    for lock in (locked(Path("out")), exclusive(Path("out/b.lock"))):
        with pytest.raises(UserError, match="a disk that has file locks"), lock:
            pass
