"""Disks that are full, read-only, or left in the middle of a write."""

import os
import shutil
import signal
from pathlib import Path
from types import SimpleNamespace

import filelock
import pytest

import segnet
from segnet.data.cache import default_folder
from tests.processes import posix_only, run
from tests.runs import EVERY_2, FAULTY, assert_resumes_exactly, saved_steps, summary_of

LIMITED = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))"


@posix_only
@pytest.mark.slow
def test_death_in_the_middle_of_a_save_leaves_the_last_checkpoint_and_no_litter(train, project):
    killed = run("train", "-c", project, *FAULTY, *EVERY_2, FAULT="fatal_limit:5:5")
    assert killed.returncode == -signal.SIGXFSZ
    (cut,) = Path("run/checkpoints").glob(".partial-*/step-6.safetensors")
    assert 0 < cut.stat().st_size < Path("run/checkpoints/step-4.safetensors").stat().st_size
    shutil.copytree(cut.parent, Path("run", cut.parent.name))
    assert not assert_resumes_exactly(train, 4, *EVERY_2).stderr
    assert not list(Path("run").rglob(".partial-*"))


def test_a_cut_cache_entry_is_cleared_but_another_runs_write_is_not(train):
    train()
    entry, other = sorted(default_folder().glob("*/*.safetensors"))[:2]
    cut, busy = (file.with_name(f".partial-{file.name}") for file in (entry, other))
    entry.rename(cut)
    busy.touch()
    with filelock.FileLock(default_folder() / "locks" / other.name[:3]):
        assert train().exit_code == 0
    assert entry.exists() and busy.exists() and not cut.exists()


@posix_only
@pytest.mark.slow
def test_a_disk_that_fills_up_stops_the_run_and_older_checkpoints_stay(train, project):
    result = run("train", "-c", project, *FAULTY, *EVERY_2, FAULT="limit:5:5")
    assert result.returncode == 1
    assert "larger than the system allows" in summary_of(result).splitlines()[0]
    assert "step-6.safetensors" in summary_of(result).splitlines()[0]
    assert saved_steps() == [4, 2]
    assert not list(Path("run").rglob(".partial-*"))
    assert_resumes_exactly(train, 4, *EVERY_2)


@posix_only
@pytest.mark.slow
def test_a_failed_save_does_not_hide_the_first_failure(project):
    result = run("train", "-c", project, *FAULTY, *EVERY_2, FAULT="limit+raise:4:4")
    assert summary_of(result).startswith("Error: training failed: injected fault\n")
    assert "saving failed too" in summary_of(result)
    assert "step-2.safetensors" in summary_of(result)
    assert "Logging error" not in result.stderr


@posix_only
@pytest.mark.slow
def test_a_size_limit_is_found_before_training(project):
    wide = ("--set", "network.args.width=64")
    limit = LIMITED.replace("2000", "500_000")  # The prepared cases fit, and a checkpoint does not.
    result = run("train", "-c", project, *FAULTY, *wide, before=limit, FAULT="raise:1:1")
    assert result.returncode == 2
    assert result.stderr.startswith("Error: there is no room in")


def test_too_little_free_space_is_found_before_training(train, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=12_500))
    result = train()
    assert result.exit_code == 2
    assert "its disk has 12.5 kB free" in result.stderr
    assert "Budget" not in result.stdout


@posix_only
def test_a_read_only_folder_is_found_before_training(project):
    config, train, user = segnet.load_config(project), segnet.train, os.geteuid()
    Path("run").mkdir(mode=0o555)
    os.seteuid(user or 65534)  # Root may write anywhere.
    try:
        with pytest.raises(segnet.UserError, match=r"cannot write into .*run: Permission denied"):
            train(config)
    finally:
        os.seteuid(user)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="no /dev/full")
def test_a_log_that_cannot_grow_gets_one_warning(train):
    Path("run").mkdir()
    Path("run/train.log").symlink_to("/dev/full")
    result = train()
    assert result.exit_code == 0
    assert result.stderr.endswith("train.log ends here: No space left on device.\n")
    assert len(result.stderr.splitlines()) == 1


@posix_only
@pytest.mark.slow
def test_no_cut_mask_is_left_under_its_final_name(trained):
    model, scan = trained.parent / "run", trained.parent / "scans/Case00.mhd"
    result = run("infer", "--model", model, scan, "-o", "out", "--format", "nii", before=LIMITED)
    assert result.returncode == 1
    assert "larger than the system allows" in summary_of(result)
    assert [path.name for path in Path("out").iterdir()] == [".segnet-masks.lock"]
