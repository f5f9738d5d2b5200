"""Inference in the precision that a model needs."""

from contextlib import nullcontext
from dataclasses import replace

import torch
from torch import Tensor, nn

from segnet.inference.onednn import OneDnnConvolutions
from segnet.model.wrapper import NetworkWrapper
from segnet.runtime.devices import Device
from segnet.stored.plan import ModelPlan
from segnet.stored.run import Precision


class InferenceNetwork(NetworkWrapper):
    """It runs in the device's half precision only if it trained in that, and while that holds."""

    def __init__(
        self, network: nn.Module, plan: ModelPlan, device: Device, trained_in: Precision | None
    ) -> None:
        in_float32 = replace(device, precision=torch.float32)
        self._in_float32 = NetworkWrapper(network, plan, in_float32)
        suits = trained_in == precision_name(device)
        super().__init__(network, plan, device if suits else in_float32)

    def __call__(self, image: Tensor) -> Tensor:
        is_lone = image.is_cpu and len(image) == 1 and self.device.precision == torch.float32
        with (
            OneDnnConvolutions()
            if is_lone and torch.backends.mkldnn.is_available()
            else nullcontext()
        ):
            logits = super().__call__(image)
        if self.device.precision == torch.float32 or logits.sum().isfinite():
            return logits
        return self._in_float32(image)


def precision_name(device: Device) -> Precision:
    names: dict[torch.dtype, Precision] = {torch.bfloat16: "bfloat16", torch.float16: "float16"}
    return names.get(device.precision, "float32")
