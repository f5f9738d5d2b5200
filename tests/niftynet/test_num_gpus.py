import json
import signal
from pathlib import Path

import pytest

from tests.processes import finish, posix_only, read_until, run, start
from tests.scans import write_cases

pytestmark = posix_only

INI = """\
[mr]
path_to_search = scans
filename_contains = Case, mhd
filename_not_contains = segmentation
spatial_window_size = (16, 16, 8)
[drawn]
path_to_search = scans
filename_contains = Case, _segmentation, mhd
[SYSTEM]
model_dir = ./run
num_gpus = 2
[NETWORK]
name = dense_vnet
normalisation = True
[TRAINING]
max_iter = 2
[SEGMENTATION]
image = mr
label = drawn
num_classes = 2
"""


@pytest.fixture
def words():
    write_cases(Path("scans"))
    Path("old.ini").write_text(INI)
    return "train", "-c", "old.ini", "--set", "device=cpu", "--set", "threads=1"


@pytest.mark.slow
def test_num_gpus_starts_that_many_ranks(words):
    result = run(*words)
    assert (result.returncode, result.stderr) == (0, "")
    assert json.loads(Path("run/model.json").read_text())["world_size"] == 2


@pytest.mark.slow
def test_a_mistake_keeps_its_one_block_and_its_status(words):
    result = run(*words, "--set", "data.validation=[Nobody]")
    assert result.returncode == 2
    assert result.stderr.startswith("Error: data.validation") and result.stderr.count("Error") == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SIGTERM", "SIGUSR1"])
def test_a_signal_reaches_the_ranks_and_keeps_its_status(words, name):
    process = start(*words, "--max_iter", "9999")
    read_until(process, "step 1 ")
    process.send_signal(getattr(signal, name))
    result = finish(process)
    assert result.returncode == 128 + getattr(signal, name)
    assert "Saved " in result.stderr and "To continue: net_segment train" in result.stderr
