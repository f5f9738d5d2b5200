import os
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from segnet.devices import choose_device


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def have(cuda_major=None, mps=False, can_augment=True):
        card = SimpleNamespace(name="Card", major=cuda_major, total_memory=2**34)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda_major is not None)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
        monkeypatch.setattr("segnet.devices._mps_can_augment", lambda: can_augment)

    monkeypatch.setenv("PATH", str(tmp_path))
    return have


@pytest.mark.parametrize(
    ("cuda", "mps", "where", "precision", "layout"),
    [
        (9, True, "cuda:0", torch.bfloat16, torch.channels_last_3d),
        (7, False, "cuda:0", torch.float16, torch.channels_last_3d),
        (6, False, "cuda:0", torch.float16, torch.contiguous_format),
        (None, True, "mps", torch.float32, torch.contiguous_format),
        (None, False, "cpu", torch.float32, torch.channels_last_3d),
    ],
)
def test_auto_takes_cuda_then_mps_then_the_cpu(
    machine, caplog, cuda, mps, where, precision, layout
):
    machine(cuda, mps)
    device = choose_device("auto")
    assert (str(device.where), device.precision, device.layout) == (where, precision, layout)
    assert not caplog.text


def test_an_apple_gpu_that_torch_cannot_resample_on_gives_way_to_the_cpu(machine, caplog):
    machine(mps=True, can_augment=False)
    assert choose_device("auto").where.type == "cpu"
    assert "cannot resample in 3D on MPS" in caplog.text


@pytest.mark.skipif(os.name == "nt", reason="the stand-in for nvidia-smi is a shell script")
@pytest.mark.parametrize(("status", "warns"), [(0, True), (9, False)])
def test_a_card_that_torch_cannot_use_gets_a_warning(machine, tmp_path, caplog, status, warns):
    machine()
    program = tmp_path / "nvidia-smi"
    program.write_text(f"#!/bin/sh\necho NVIDIA A100\nexit {status}\n")
    program.chmod(0o755)
    assert choose_device("auto").where.type == "cpu"
    assert ("nvidia-smi finds NVIDIA A100, but torch" in caplog.text) == warns


@pytest.mark.filterwarnings("error")
def test_a_read_only_view_is_sent_as_a_copy():
    array = np.arange(24, dtype=np.int16).reshape(2, 3, 4)[:, ::-1, 1:]
    array.flags.writeable = False
    sent = choose_device("cpu").send(array)
    assert sent.is_contiguous() and sent.tolist() == array.tolist()
