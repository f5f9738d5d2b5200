"""A network on its device, with its output checked."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from segnet.errors import UserError
from segnet.labels.scheme import LabelScheme
from segnet.model.networks import is_built_in
from segnet.runtime.devices import Device
from segnet.stored.plan import ModelPlan
from segnet.volumes.geometry import Triple


class NetworkWrapper:
    """A network on a device: images in, checked float32 logits out."""

    def __init__(self, network: nn.Module, plan: ModelPlan, device: Device) -> None:
        # A user's network may call `view`, which needs the ordinary layout.
        self._layout = device.layout if is_built_in(plan.network.name) else torch.preserve_format
        self._name, self.scheme = plan.network.name, LabelScheme.of_model(plan)
        self.device = device
        self._declared_shape = getattr(network, "output_shape", None)
        self.auxiliary_falloff: float = getattr(network, "auxiliary_falloff", 0.5)  # nnU-Net's.
        self.network = network.to(device.where)
        if self._layout == torch.channels_last_3d:
            self.network.to(memory_format=self._layout)  # type: ignore[call-overload]

    def __call__(self, image: Tensor) -> Tensor:
        return self.outputs(image)[0]

    def output_shape(self, shape: Sequence[int]) -> Triple:
        """z, y, x. A network that scores only the middle of a patch has this method too."""
        z, y, x = self._declared_shape(tuple(shape)) if self._declared_shape else shape
        return int(z), int(y), int(x)  # Without NumPy, at which torch.compile would break off.

    def outputs(self, image: Tensor) -> list[Tensor]:
        """The logits, and then any auxiliary ones, which may be coarser."""
        with self.device.autocast():
            result = self.network(image.to(memory_format=self._layout))
        if isinstance(result, Tensor) and result.ndim == 6:  # As MONAI's DynUNet stacks them.
            result = result.unbind(1)
        outputs = list(result) if isinstance(result, list | tuple) and result else [result]
        for depth, logits in enumerate(outputs):
            self._check(logits, image, auxiliary=depth > 0)
        return [out.to(torch.float32, memory_format=torch.contiguous_format) for out in outputs]

    def _check(self, logits: object, image: Tensor, auxiliary: bool) -> None:
        any_size = auxiliary and isinstance(logits, Tensor) and logits.shape[2:]
        sides = any_size if any_size and len(any_size) == 3 else self.output_shape(image.shape[2:])
        expected = (len(image), self.scheme.num_outputs, *sides)
        if not isinstance(logits, Tensor) or logits.shape != expected:
            given = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            kind = " as auxiliary logits" if auxiliary else ""
            raise UserError(
                f"the network returns {given}{kind}, where a tensor shaped {expected} is expected",
                remedy=f"make {self._name} return one logit per class and voxel; segnet passes it "
                "the number of classes as out_channels or num_classes.",
            )


def centre_crop(values: Tensor, shape: Sequence[int]) -> Tensor:
    """The middle of the last three axes."""
    for axis, side in zip((-3, -2, -1), shape, strict=True):
        values = values.narrow(axis, (values.shape[axis] - side) // 2, side)
    return values
