import json

import pytest
import torch
from torch import nn

from segnet import UserError
from segnet.model.networks import build_network, fitted_patch
from segnet.model.niftynet.blocks import ACTIVATIONS, Blocks
from segnet.model.wrapper import NetworkWrapper, centre_crop
from segnet.registry import NETWORKS
from segnet.training.preflight.shapes import META, check_shapes
from segnet.transforms.loader import Batch
from tests.plans import CPU, plan_of, step_of

NAMES = [name for name in NETWORKS if name.startswith("niftynet_")]
# The patches are as small as each network allows; two of them shrink theirs.
PATCHS = {"niftynet_unet_2d": [220, 220, 1], "niftynet_deepmedic": [69, 69, 1]}


def plan_for(name, patch, *settings, channels=1):
    sides = f"training.window_voxels={list(patch)}"
    return plan_of(f"network.name={name}", sides, *settings, channels={"image": channels})


def on_meta(name, patch, channels=1):
    plan = plan_for(name, patch, channels=channels).model
    with torch.device("meta"):
        network = build_network(plan).eval()
        logits = NetworkWrapper(network, plan, META)(torch.empty(2, channels, *patch[::-1]))
    return sum(weight.numel() for weight in network.parameters()), list(logits.shape[:1:-1])


def test_there_are_twelve():
    assert len(NAMES) == 12


def test_parameters_and_shapes_are_niftynets(shared):
    for known in json.loads((shared / "niftynet/expected/networks.json").read_text()):
        name, patch = f"niftynet_{known['name']}", [*known["input_spatial"], 1][:3]
        if name == "niftynet_unet":  # It keeps the 88 voxels that NiftyNet throws away.
            assert on_meta(name, patch) == (19_072_292, patch)
        elif "error" in known:
            with pytest.raises(UserError, match="which works"):
                check_shapes(plan_for(name, patch), None)
        else:
            parameters = known["trainable_parameters"] - 18 * (name == "niftynet_holisticnet")
            shape = [*known["output_spatial"], 1][:3]
            assert on_meta(name, patch, known["channels"]) == (parameters, shape), name


@pytest.mark.parametrize("name", NAMES)
def test_any_axis_may_be_the_flat_one(name):
    for patch in ([1, 30, 45], [30, 1, 45]):
        fitted = fitted_patch(name, {}, patch)
        _, shape = on_meta(name, fitted, channels=2)
        assert [side == 1 for side in shape] == [side == 1 for side in patch]


@pytest.mark.parametrize("name", NAMES)
def test_scores_can_be_negative_and_repeat_at_inference(name):
    dropout = ["network.args.dropout=0.5"] * name.endswith(("dense_vnet", "large"))
    patch = PATCHS.get(name, [32, 16, 1])
    plan = plan_for(name, patch, "network.args.width=0.1", *dropout).model
    torch.manual_seed(0)
    scorer, image = NetworkWrapper(build_network(plan), plan, CPU), torch.randn(2, 1, *patch[::-1])
    outputs = scorer.outputs(image)
    assert outputs[-1].min() < 0
    assert torch.equal(scorer(image), outputs[0]) != bool(dropout)
    scorer.network.eval()
    assert torch.equal(scorer(image), scorer(image))


@pytest.mark.parametrize(("height", "kernel", "dilation"), [(8, 3, 1), (11, 5, 1), (13, 3, 4)])
def test_a_single_patch_is_convolved_as_in_a_batch(height, kernel, dilation):
    torch.manual_seed(0)
    conv, image = Blocks().conv(3, 4, kernel, dilation=dilation), torch.randn(2, 3, 5, height, 7)
    torch.testing.assert_close(conv(image[:1]), conv(image)[:1], atol=1e-5, rtol=0)


def test_activations_start_as_niftynets_do():
    below_zero = torch.full((1, 3, 1), -1.0)
    assert ACTIVATIONS["leakyrelu"](3)(below_zero).unique().item() == pytest.approx(-0.02)
    prelu = ACTIVATIONS["prelu"](3)
    assert isinstance(prelu, nn.PReLU) and prelu.weight.tolist() == [0, 0, 0]
    with pytest.raises(UserError, match="Did you mean 'prelu'"):
        build_network(plan_for("niftynet_toynet", [8, 8, 8], "network.args.activation=preul").model)


def test_the_smallest_patches_of_the_shrinking_networks():
    assert fitted_patch("niftynet_deepmedic", {}, [9, 51, 52]) == (51, 51, 54)
    assert fitted_patch("niftynet_unet_2d", {}, [9, 256, 1]) == (188, 256, 1)


def test_a_shrinking_network_is_planned_with_room_and_padding():
    plan = plan_of("network.name=niftynet_deepmedic").model
    assert min(plan.window_voxels) > 48 and plan.preprocessing.padding.voxels == (24, 24, 24)


def blobs(patch, generator):
    """Smooth noise, drawn where it is positive, and hidden in finer noise."""
    coarse = torch.randn(2, 1, *(max(side // 8, 1) for side in patch[::-1]), generator=generator)
    target = nn.functional.interpolate(coarse, patch[::-1], mode="trilinear")[:, 0] > 0
    image = target[:, None] + 0.3 * torch.randn(2, 1, *patch[::-1], generator=generator)
    return Batch(2 * image - 1, target.long())


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_each_network_learns(name):
    patch = PATCHS.get(name, [32, 16, 16] if "nonew" in name else [16, 16, 16])
    width = 0.08 if name.endswith(("unet_2d", "holisticnet")) else 0.25
    rate = "training.optimizer={name: adam, learning_rate: 0.01}"
    plan = plan_for(name, patch, f"network.args.width={width}", rate, "training.loss=niftynet_dice")
    step, generator = step_of(plan), torch.Generator().manual_seed(0)
    for _ in range(50):
        step.compute_gradients(blobs(patch, generator))
        step.apply_gradients(1)
    step.state.network.eval()
    unseen = blobs(patch, generator)
    found = step.state.model(unseen.image).argmax(dim=1)
    assert (found == centre_crop(unseen.target, found.shape[1:])).float().mean() > 0.85
