"""What is saved comes back as it was, and what is damaged never does."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import segnet
from segnet.model.model_dir import ModelDir
from segnet.stored.format import FORMAT
from segnet.training import checkpoint
from tests.runs import assert_resumes_exactly, newest, saved_steps


def test_text_in_any_script_comes_back(train, cli, monkeypatch):
    Path("снимки").mkdir()
    for file in Path("scans").iterdir():
        data = file.read_bytes()
        named = data.replace(b"Case", "患者 é".encode()) if file.suffix == ".mhd" else data
        Path("снимки", file.name.replace("Case", "患者 é")).write_bytes(named)
    names = ["data.images=снимки/{case}.mhd", "data.labels=снимки/{case}_segmentation.mhd"]
    names = [f"--set={text}" for text in (*names, "model_dir=μοντέλο", "data.classes.كبد=1")]
    with monkeypatch.context() as patched:
        patched.setenv("FAULT", "raise:4:4")
        assert "患者 é0" in train(*names).stderr
    assert "Resuming from step 3" in train(*names).stdout
    assert "患者 é00" in newest("μοντέλο").run.checksums
    assert list(ModelDir(Path("μοντέλο")).card().model.classes) == ["background", "كبد"]
    assert "كبد" in Path("μοντέλο/train.log").read_text("utf-8")


@pytest.mark.parametrize("network", ["Odd", "Threshold", "Frozen"])
def test_scalars_empty_values_and_networks_with_nothing_to_learn_come_back(
    train, monkeypatch, network
):
    name = f"network.name=tests.networks.{network}"
    with monkeypatch.context() as patched:
        patched.setenv("FAULT", "raise:4:4")
        assert train("--set", name).exit_code == 1
    assert_resumes_exactly(train, 3, "--set", name)
    assert segnet.Model.load("run", [name]).predict("scans/Case00.mhd").GetSize() == (22, 18, 10)


def test_an_optimiser_with_no_state_yet_comes_back(train, monkeypatch):
    every = ("--set", "training.save_every=1", "--set", "training.keep_checkpoints=9")
    monkeypatch.setenv("FAULT", "nan:1:1")
    train(*every)
    shutil.move("run", "unbroken")
    Path("run/checkpoints").mkdir(parents=True)
    shutil.copy("unbroken/checkpoints/step-1.safetensors", "run/checkpoints")
    saved = newest().tensors
    assert not [name for name in saved if name.startswith("optimizer")]
    monkeypatch.delenv("FAULT")
    assert_resumes_exactly(train, 1, *every)


def test_no_flipped_bit_in_a_checkpoint_goes_unnoticed(train):
    train("--set", "network.args.width=1")
    path = Path("run/checkpoints/step-8.safetensors")
    whole, data = newest(), path.read_bytes()
    for place in [*range(8), *range(8, len(data), 23)]:
        flipped = bytearray(data)
        flipped[place] ^= 1 << place % 8
        path.write_bytes(flipped)
        with pytest.raises(segnet.UserError, match=r"every checkpoint .* is damaged"):
            newest()
    path.write_bytes(data)
    loaded = newest()
    assert all(torch.equal(loaded.tensors[name], kept) for name, kept in whole.tensors.items())


def test_a_damaged_checkpoint_does_not_count_among_those_that_are_kept(train):
    train("--set", "training.save_every=3")
    Path("run/checkpoints/step-8.safetensors").write_bytes(b"")
    train("--set", "training.steps=9", "--set", "training.keep_checkpoints=2")
    assert saved_steps() == [9, 6]
    assert Path("run/checkpoints/damaged-step-8.safetensors").exists()


def test_a_newer_checkpoint_is_refused_and_left_alone(train, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(checkpoint, "FORMAT", FORMAT + 1)
        train()
    result = train()
    assert result.exit_code == 2
    assert f"step-8.safetensors has format {FORMAT + 1}, and this segnet reads" in result.stderr
    assert saved_steps() == [8]


def test_neither_checkpoint_nor_model_imports_a_class_that_the_user_did_not_name(
    cli, train, project
):
    train()
    result = cli("train", "-c", project)
    assert result.exit_code == 2
    assert "set network.name: tests.networks.Faulty" in result.stderr
    Path("run/planted.py").write_text("open('ran', 'w')")
    card = json.loads(Path("run/model.json").read_text())
    card["model"]["network"]["name"] = "run.planted.Net"
    Path("run/model.json").write_text(json.dumps(card))
    with pytest.raises(segnet.UserError, match="imports no code unless you name it"):
        segnet.Model.load("run")
    assert not Path("ran").exists()
