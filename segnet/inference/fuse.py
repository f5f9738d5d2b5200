"""Rewriting a trained network so that it gives the same logits in fewer passes over memory."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from segnet.model.unet import LeanUNet


def fuse_batch_norm(network: nn.Module) -> None:
    """Merge each batch norm into the convolution just before it. It cannot train afterwards.

    Only for built-in networks: a user's `forward` may reach between the layers of a sequence.
    """
    for sequence in [m for m in network.modules() if type(m).forward is nn.Sequential.forward]:
        layers = list(sequence.named_children())
        for (name, layer), (next_name, follower) in pairwise(layers):
            holder, norm_name, norm = _first_layer(sequence, next_name, follower)
            transposed = isinstance(layer, nn.ConvTranspose3d) and layer.groups == 1
            convolves = isinstance(layer, nn.Conv3d) or transposed
            if convolves and isinstance(norm, nn.BatchNorm3d) and norm.track_running_stats:
                setattr(sequence, name, fuse_conv_bn_eval(layer, norm, transposed))  # type: ignore[type-var]
                setattr(holder, norm_name, nn.Identity())
    if isinstance(network, LeanUNet):
        network.head = _Head(network.head)  # type: ignore[assignment]


def _first_layer(
    holder: nn.Module, name: str, layer: nn.Module
) -> tuple[nn.Module, str, nn.Module]:
    """MONAI keeps norm and activation in a sequence of their own."""
    if isinstance(layer, nn.Sequential) and type(layer).forward is nn.Sequential.forward and layer:
        return _first_layer(layer, *next(layer.named_children()))
    return holder, name, layer


class _Head(nn.Module):
    """A convolution of one voxel, as a product that leaves each class's logits together.

    The convolution leaves them channels-last, and undoing that costs more than the softmax.
    """

    def __init__(self, convolution: nn.Conv3d) -> None:
        super().__init__()
        self.weight = nn.Parameter(convolution.weight.flatten(1))
        self.bias = convolution.bias

    def forward(self, features: Tensor) -> Tensor:
        logits = torch.bmm(self.weight.expand(len(features), -1, -1), features.flatten(2))
        if self.bias is not None:
            logits += self.bias[:, None]
        return logits.unflatten(2, features.shape[2:])  # type: ignore[no-any-return]
