import io
import os
import pickle
import threading
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from segnet import UserError
from segnet.runtime.devices import Device, choose_device
from segnet.runtime.launch import launch_ranks
from tests.plans import CPU, patches_of, plan_of


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def have(cuda_major=None, mps=False):
        card = SimpleNamespace(name="Card", major=cuda_major, total_memory=2**34)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda_major is not None)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)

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


def test_a_card_that_cannot_start_is_an_error_that_offers_the_cpu(machine, monkeypatch):
    def broken(_index):
        raise RuntimeError("CUDA driver initialization failed")

    machine(cuda_major=9)
    monkeypatch.setattr(torch.cuda, "get_device_properties", broken)
    with pytest.raises(UserError, match=r"initialization failed\nNext: set device: cpu"):
        choose_device("auto")


def test_each_rank_takes_its_own_card_and_its_share_of_the_cores(machine, monkeypatch):
    machine(cuda_major=9)
    place = {"RANK": 3, "WORLD_SIZE": 4, "LOCAL_RANK": 1, "LOCAL_WORLD_SIZE": 2}
    for name, value in (place | {"MASTER_ADDR": "localhost"}).items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr("joblib.cpu_count", lambda **_: 12)
    with pytest.raises(UserError, match="2 ranks on this machine need a card each, and have 1 c"):
        choose_device("auto")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert (str(choose_device("auto").where), choose_device("auto").threads) == ("cuda:1", 6)
    with pytest.raises(UserError, match="have only cuda:0"):
        choose_device("cuda:0")
    machine(mps=True)
    assert choose_device("auto").where.type == "cpu"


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


def test_a_pickled_device_needs_no_module_of_the_users():
    class Strict(pickle.Unpickler):
        def find_class(self, module, name):
            assert module in ("torch", "segnet.runtime.devices") and "." not in name
            return super().find_class(module, name)

    device = choose_device("cpu")
    assert Strict(io.BytesIO(pickle.dumps(device))).load() == device


def test_only_the_calling_thread_touches_an_apple_gpu():
    threads = set()

    class Watched(Device):
        def send(self, array):
            threads.add(threading.current_thread())
            return CPU.send(array)

    loader = patches_of(plan_of(), Watched(torch.device("mps"), threads=4))
    with closing(loader.stream(3)) as batches:
        assert torch.equal(next(batches).image, patches_of(plan_of()).draw(3).image)
    assert threads == {threading.current_thread()}


def test_ranks_are_refused_where_torch_was_built_without_them(monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_available", lambda: False)
    with pytest.raises(UserError, match="cannot work in several processes"):
        launch_ranks(2, "segnet.cli.rank", ())
