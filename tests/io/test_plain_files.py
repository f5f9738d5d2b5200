import errno
import sys
from pathlib import Path

import pytest

import segnet
from segnet import UserError
from segnet.runtime.files import (
    atomic_write,
    clear_leftovers,
    exclusive,
    locked,
    read_text,
    write_text,
)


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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_text_is_read_as_it_was_saved_however_short_or_mixed(encoding):
    texts = ["", "é: é\n", "Müller", "# coding: latin-1\nÄÖÜß €5 “x”", "case\nRenée\x1b[0m\0\n"]
    if encoding != "cp1252":
        texts += ["classes: {肝: 1}\n", "model_dir: run  # 肝脏 肿瘤\n", "a: 1 ℃, 86 µm, № 14 ✅"]
    for text in texts:
        Path("a.txt").write_bytes(text.encode(encoding))
        assert read_text(Path("a.txt")) == text


@pytest.mark.parametrize("data", [b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", bytes(range(256))])
@pytest.mark.parametrize("name", ["a.yaml", "a.ini"])
def test_a_file_that_is_no_text_is_no_config(name, data):
    Path(name).write_bytes(data)
    with pytest.raises(UserError, match=name):
        segnet.load_config(name)
