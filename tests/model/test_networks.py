from pathlib import Path

import pytest
import torch

import segnet
from segnet import UserError
from segnet.model.networks import build_network
from segnet.model.niftynet.dense_vnet import DenseVNet
from segnet.model.wrapper import NetworkWrapper
from segnet.registry import NETWORKS
from tests.plans import CPU, plan_of
from tests.scans import assert_same_grid, make_case

SLOW = {"monai_vnet", *(n for n in NETWORKS if n.startswith("niftynet_"))} - {"niftynet_toynet"}
LARGE = [pytest.param(n, marks=pytest.mark.slow) if n in SLOW else n for n in NETWORKS]


@pytest.mark.parametrize("name", LARGE)
def test_every_network_trains_is_saved_and_segments(project, name):
    narrow = ["network.args.width=0.05"] if name.startswith("niftynet_") else []
    folder = segnet.train(project, overrides=[f"network.name={name}", "training.steps=1", *narrow])
    scan = make_case(9)[0]
    assert_same_grid(segnet.Model.load(folder, ["device=cpu"]).predict(scan), scan)


@pytest.mark.parametrize("patch", [(17, 30, 5), (9, 8, 1), (33, 1, 12)])
def test_the_lean_unet_takes_any_patch(patch):
    plan = plan_of(f"training.window_voxels={list(patch)}").model
    logits = NetworkWrapper(build_network(plan), plan, CPU)(torch.zeros(2, 1, *patch[::-1]))
    assert logits.shape == (2, 2, *patch[::-1])


def test_dense_vnet_has_as_many_parameters_as_niftynets():
    assert sum(weight.numel() for weight in DenseVNet(1, 2).parameters()) == 866_978


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["network.name=nowhere.Net"], "No module named 'nowhere'"),
        (["network.name=tests.networks.Smal"], "Did you mean 'Small'"),
        (["network.name=tests.networks.Small", "network.args.wdth=2"], "it takes: .* width"),
        (["network.name=tests.networks.Shrinking"], r"returns \(2, 2, \d+, \d+, 14\)"),
        (["network.name=monai_vnet", "network.args.act=none"], "monai_vnet cannot be built"),
    ],
)
def test_a_network_that_does_not_fit_is_the_users_mistake(project, settings, message):
    with pytest.raises(UserError, match=message):
        segnet.train(project, overrides=[*settings, "training.window_voxels=[16, 16, 16]"])
    assert not Path("run/checkpoints").exists()  # So the corrected config needs no --restart.


def test_a_users_class_is_found_beside_the_config_but_imported_only_when_named(
    cli, project, monkeypatch
):
    Path("beside_config.py").write_text("from tests.networks import Small as Net\n")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    named = ("--set", "network.name=beside_config.Net")
    assert cli("train", "-c", project, *named, "--set", "network.args.width=3").exit_code == 0
    call = ("infer", "--model", "../run", "../scans/Case00.mhd", "-o", "out")
    refused = cli(*call)
    assert refused.exit_code == 2
    assert "--set network.name=beside_config.Net" in refused.stderr
    assert cli(*call, *named).exit_code == 0


def test_the_planned_patch_follows_the_users_strides(project):
    textbook = "network.args={channels: [2, 2, 2, 2], strides: [2, 2, 2]}"
    assert segnet.train(project, overrides=["network.name=monai_unet", textbook]).is_dir()
