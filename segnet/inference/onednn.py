"""Fast convolutions for one window alone on a CPU."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


class OneDnnConvolutions(TorchFunctionMode):
    """For a batch of one, torch itself picks code that is up to five times slower."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is torch.conv3d and len(args) == 7:  # As `nn.Conv3d` calls it.
            image, weight, bias, stride, padding, dilation, groups = args
            is_plain = all(isinstance(own, tuple) for own in (stride, padding, dilation))
            if is_plain and image.ndim == 5 and image.dtype == weight.dtype == torch.float32:
                return torch.mkldnn_convolution(
                    image, weight, bias, padding, stride, dilation, groups
                )
        return func(*args, **(kwargs or {}))
