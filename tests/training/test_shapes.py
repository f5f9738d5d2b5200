"""Mistakes show when the network is built, and before any case is prepared."""

from pathlib import Path

import pytest
import torch

from segnet import UserError
from segnet.training.objective import deeply_supervised
from segnet.training.preflight.shapes import check_shapes
from segnet.training.preflight.trial import preflight
from tests.plans import CPU, patches_of, plan_of, step_of

HALVING = "network.name=tests.networks.Halving"


def refusal(*settings, patch=(16, 12, 8), **data):
    plan = plan_of(*settings, f"training.window_voxels={list(patch)}", **data)
    with pytest.raises(UserError) as caught:
        preflight(plan, CPU, None)
    return str(caught.value)


@pytest.mark.parametrize("network", ["Halving", "Peeking"])
def test_a_patch_names_the_layer_both_shapes_and_one_that_works(network):
    message = refusal(f"network.name=tests.networks.{network}", patch=(18, 12, 8))
    assert "cannot take 2 patches of 18 x 12 x 8 voxels" in message
    # 18 halves to 9, and then to 4, which doubles to 8.
    assert (
        "layer body.inner (_Skip) expects the shape (2, 4, 4, 6, 9) in its cat, "
        "and gets (2, 4, 4, 6, 8)"
    ) in message
    assert message.endswith("set training.window_voxels to [32, 16, 16], which works.")


def test_a_channel_count_names_the_layer_and_both_shapes():
    assert (
        "layer stem (Conv3d) expects the shape (2, 3, 8, 12, 16), with 3 channels, "
        "and gets (2, 1, 8, 12, 16)"
    ) in refusal(HALVING, "network.args.inputs=3")


def test_a_class_count_names_the_layer_and_both_shapes():
    message = refusal(HALVING, "network.args.outputs=5")
    assert "layer head (Conv3d) comes last" in message
    assert "returns (2, 5, 8, 12, 16), where a tensor shaped (2, 2, 8, 12, 16)" in message


def test_a_patch_that_is_too_small_is_refused():
    message = refusal("network.name=niftynet_dense_vnet", "training.batch_size=1", patch=(8, 8, 8))
    assert "cannot take 1 patch of 8 x 8 x 8 voxels" in message
    assert "(BatchNorm3d) gets the shape (1, 24, 1, 1, 1)" in message
    assert "set training.window_voxels to a size that it takes" in message


def test_a_built_in_network_is_checked_in_the_same_way():
    message = refusal("network.name=monai_vnet", patch=(30, 16, 16))
    assert "(UpTransition) expects the" in message
    assert message.endswith("[32, 16, 16], which works.")


def test_a_class_of_monais_is_checked_like_any_users():
    message = refusal("network.name=monai.networks.nets.SegResNet", patch=(20, 16, 9))
    assert "in its add" in message
    assert message.endswith("[32, 16, 16], which works.")


def test_only_a_network_that_cannot_run_on_meta_needs_a_real_step():
    assert check_shapes(plan_of(HALVING), None)
    assert not check_shapes(plan_of("network.name=tests.networks.Peeking"), None)


def test_a_bug_in_a_users_network_stays_its_own_error(monkeypatch):
    monkeypatch.setattr("tests.networks.Halving.forward", lambda self, image: image.misspelt)
    with pytest.raises(AttributeError, match="misspelt"):
        preflight(plan_of(HALVING), CPU, None)


def test_state_that_no_checkpoint_can_hold_is_refused(monkeypatch):
    monkeypatch.setattr("tests.networks.Halving.get_extra_state", lambda self: {"epoch": 1})
    assert "keeps state that is no tensor: _extra_state" in refusal(HALVING)


@pytest.mark.parametrize("verb", ["check", "train"])
def test_a_misfit_shows_before_any_case_is_prepared(cli, project, verb):
    result = cli(
        verb,
        "-c",
        project,
        "--set=cache_dir=cache",
        "--set",
        HALVING,
        "--set",
        "training.window_voxels=[18, 12, 8]",
    )
    assert result.exit_code == 2
    assert "layer body.inner" in result.stderr
    assert list(Path("cache").rglob("*.json")) and not list(Path("cache").rglob("*.safetensors"))


def test_a_network_that_cannot_run_on_meta_trains(train):
    result = train("--set", "network.name=tests.networks.Peeking")
    assert result.exit_code == 0
    assert "gets a trial step" in result.stdout


@pytest.mark.parametrize(
    ("settings", "head"),
    [
        (["network.name=tests.networks.Deep"], "side"),
        (
            [
                "network.name=monai_dynunet",
                "network.args.deep_supervision=true",
                "training.window_voxels=[32, 32, 16]",
            ],
            "deep_supervision_heads",
        ),
    ],
)
def test_auxiliary_logits_take_part_in_training(settings, head):
    plan = plan_of(*settings)
    assert check_shapes(plan, None)
    step = step_of(plan)
    assert step.compute_gradients(patches_of(plan).draw(0)).isfinite()
    assert all(weight.grad.any() for weight in getattr(step.state.network, head).parameters())


def test_each_auxiliary_output_counts_half_and_meets_the_labels_at_its_centres():
    target = torch.arange(9).view(1, 1, 1, 9)
    outputs = [torch.zeros(1, 2, 1, 1, size) for size in (9, 3)]
    total = deeply_supervised(lambda _, seen, w: (seen * w).sum(), outputs, target, target * 1.0)
    squares = 204, 1 + 16 + 49  # Of 0 to 8; of 1, 4 and 7.
    assert total.item() == pytest.approx((squares[0] + squares[1] / 2) / 1.5)
