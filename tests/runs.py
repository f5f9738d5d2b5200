"""Short runs of a network that fails on request; see `Faulty` in networks.py."""

import re
from pathlib import Path

from segnet.training.checkpoint import newest_checkpoint
from segnet.training.run_dir import RunDir

FAULTY = ("--set", "network.name=tests.networks.Faulty", "--set", "training.steps=8")
EVERY_2 = ("--set", "training.save_every=2")


def weights(folder="run"):
    return Path(folder, "weights.safetensors").read_bytes()


def saved_steps():
    return RunDir(Path("run")).checkpoint_steps()


def summary_of(result):
    return result.stderr.partition("--- Summary ---\n")[2]


def advised(message):
    patch, batch = re.search(r"window_voxels: (\[.*?\]) and \S+_size: (\d+)", message).groups()
    return f"--set=training.window_voxels={patch}", f"--set=training.batch_size={batch}"


def assert_resumes_exactly(train, step, *more):
    result = train(*more)
    assert result.exit_code == 0, result.output
    assert f"Resuming from step {step}\n" in result.stdout
    assert train(*more, "--set", "model_dir=unbroken").exit_code == 0
    assert weights() == weights("unbroken")
    return result


def newest(folder="run"):
    return newest_checkpoint(RunDir(Path(folder)))
