"""Rewriting a trained network so that it gives the same logits in fewer passes over memory."""

from itertools import pairwise

from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval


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


def _first_layer(
    holder: nn.Module, name: str, layer: nn.Module
) -> tuple[nn.Module, str, nn.Module]:
    """MONAI keeps norm and activation in a sequence of their own."""
    if isinstance(layer, nn.Sequential) and type(layer).forward is nn.Sequential.forward and layer:
        return _first_layer(layer, *next(layer.named_children()))
    return holder, name, layer
