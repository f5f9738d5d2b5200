"""The networks that can be named, and the windows that each takes."""

import importlib
import inspect
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from segnet.config.plan import Level, ModelPlan, Triple
from segnet.devices import Device
from segnet.errors import UserError, did_you_mean
from segnet.model import highres, published_unets
from segnet.model.deepmedic import DeepMedic
from segnet.model.dense_vnet import DenseVNet
from segnet.model.unet import LeanUNet
from segnet.volumes.geometry import as_triple

Levels = Sequence[Level]
_STYLE = "activation, width"  # What the networks that are made of blocks take as **style.
_USERS_MULTIPLE = 16  # Suits four halvings, as most networks have.


@dataclass(frozen=True)
class _Kind:
    path: str
    arguments: Callable[[Levels], dict[str, Any]] = lambda levels: {}
    multiple: int | None = None  # Of each side of a window. None: the product of the strides.
    flattens: bool = False  # It is told which sides of the window are 1, and is then 2D.
    rim: int = 0  # The most voxels at each end of a side that get no scores.
    least: int = 1  # Of a side that is not flat.
    only_flat: bool = False


def _unet_arguments(levels: Levels) -> dict[str, Any]:
    return {
        "channels": [level.width for level in levels],
        "strides": [level.stride[::-1] for level in levels[1:]],
    }


def _dynunet_arguments(levels: Levels) -> dict[str, Any]:
    unet = _unet_arguments(levels)
    return {
        "kernel_size": [level.kernel[::-1] for level in levels],
        "strides": [(1, 1, 1), *unet["strides"]],
        "upsample_kernel_size": unet["strides"],
        "filters": unet["channels"],
    }


def _path_of(network: type) -> str:
    return f"{network.__module__}.{network.__name__}"


def _of_blocks(network: type, multiple: int = 1, **limits: Any) -> _Kind:
    return _Kind(_path_of(network), multiple=multiple, flattens=True, **limits)


# Named by path, since MONAI takes seconds to import.
_KINDS = {
    "unet": _Kind(_path_of(LeanUNet), lambda levels: {"levels": levels}, 1),
    "monai_unet": _Kind(
        "monai.networks.nets.UNet", lambda levels: _unet_arguments(levels) | {"num_res_units": 2}
    ),
    "monai_dynunet": _Kind("monai.networks.nets.DynUNet", _dynunet_arguments),
    "monai_segresnet": _Kind("monai.networks.nets.SegResNet", multiple=8),
    "monai_vnet": _Kind("monai.networks.nets.VNet", multiple=16),
    "monai_highresnet": _Kind("monai.networks.nets.HighResNet", multiple=1),
    "monai_attentionunet": _Kind("monai.networks.nets.AttentionUnet", _unet_arguments),
    "niftynet_toynet": _of_blocks(highres.ToyNet),
    "niftynet_highres3dnet": _of_blocks(highres.HighRes3DNet),
    "niftynet_highres3dnet_small": _of_blocks(highres.HighRes3DNetSmall, 2),
    "niftynet_highres3dnet_large": _of_blocks(highres.HighRes3DNetLarge),
    "niftynet_dense_vnet": _of_blocks(DenseVNet, 8),
    "niftynet_unet": _of_blocks(published_unets.UNet3D, 8),
    "niftynet_unet_2d": _of_blocks(published_unets.UNet2D, rim=92, least=188, only_flat=True),
    "niftynet_nonewnet": _of_blocks(published_unets.NoNewNet, 16),
    "niftynet_vnet": _of_blocks(published_unets.VNet, 16),
    "niftynet_deepmedic": _of_blocks(DeepMedic, 3, rim=24, least=51),
    "niftynet_scalenet": _of_blocks(highres.ScaleNet),
    "niftynet_holisticnet": _of_blocks(highres.HolisticNet),
}


def is_built_in(name: str) -> bool:
    return name in _KINDS


def side_multiple(name: str, args: Mapping[str, Any]) -> int | None:
    """What the planner makes each side of a window a multiple of; None to follow its strides."""
    if not is_built_in(name):
        return _USERS_MULTIPLE
    strides = args.get("strides")
    if isinstance(strides, list) and all(isinstance(stride, int) for stride in strides):
        return math.prod(strides)
    return 1 if strides else _KINDS[name].multiple  # `check_shapes` judges strides per axis.


def unscored_rim(name: str) -> int:
    return _KINDS[name].rim if is_built_in(name) else 0


def is_only_2d(name: str) -> bool:
    return is_built_in(name) and _KINDS[name].only_flat


def fitted_window(
    name: str, args: Mapping[str, Any], window: Sequence[int], levels: Levels = ()
) -> Triple:
    """The next window upwards that the network takes. A side of 1 stays."""
    multiple = side_multiple(name, args)
    units = (multiple,) * 3 if multiple else stride_product(levels)
    least = _KINDS[name].least if is_built_in(name) else 1
    sides = (side if side == 1 else max(side, least) for side in window)
    return as_triple(
        [1 if s == 1 else math.ceil(s / u) * u for s, u in zip(sides, units, strict=True)]
    )


def stride_product(levels: Levels) -> Triple:
    return as_triple([math.prod(level.stride[axis] for level in levels) for axis in range(3)])


def build_network(plan: ModelPlan, folder: Path | None = None) -> nn.Module:
    """A user's class is sought in `folder`, in the working directory, and among the packages."""
    name = plan.network.name
    kind = _KINDS.get(name, _Kind(name))
    folders = [] if is_built_in(name) else [str(f) for f in (folder, Path.cwd()) if f]
    factory = _imported(kind.path, folders)
    channels, classes = sum(plan.channels.values()), len(plan.classes)
    sizes = {"spatial_dims": 3, "in_channels": channels}
    sizes |= {"out_channels": classes, "num_classes": classes}
    signature = inspect.signature(factory)
    arguments: dict[str, Any] = {key: n for key, n in sizes.items() if key in signature.parameters}
    if kind.flattens:
        arguments["flat"] = tuple(side == 1 for side in plan.window_voxels[::-1])
    arguments |= kind.arguments(plan.network.levels) | plan.network.args
    try:
        network = factory(**arguments)
    except (TypeError, ValueError) as error:
        names = [_STYLE if kind.flattens and n == "style" else n for n in signature.parameters]
        raise UserError(
            f"the network {name} cannot be built: {error}",
            details=[f"it takes: {', '.join(names)}"],
            remedy="correct network.args. segnet itself fills in_channels, out_channels (or "
            "num_classes) and spatial_dims.",
        ) from error
    if not isinstance(network, nn.Module):
        raise UserError(f"{name} gives no torch.nn.Module", remedy="correct network.name.")
    return network


class Scorer:
    """A network on a device: images in, checked float32 scores out."""

    def __init__(self, network: nn.Module, plan: ModelPlan, device: Device) -> None:
        # A user's network may call `view`, which needs the ordinary layout.
        self._layout = device.layout if is_built_in(plan.network.name) else torch.preserve_format
        self._name, self.classes = plan.network.name, len(plan.classes)
        self.device = device
        self._declared_shape = getattr(network, "output_shape", None)
        self.auxiliary_falloff: float = getattr(network, "auxiliary_falloff", 0.5)  # nnU-Net's.
        self.network = network.to(device.where)
        if self._layout == torch.channels_last_3d:
            self.network.to(memory_format=self._layout)  # type: ignore[call-overload]

    def __call__(self, image: Tensor) -> Tensor:
        return self.outputs(image)[0]

    def output_shape(self, shape: Sequence[int]) -> Triple:
        """z, y, x. A network that scores only the middle of a window has this method too."""
        z, y, x = self._declared_shape(tuple(shape)) if self._declared_shape else shape
        return int(z), int(y), int(x)  # Without NumPy, at which torch.compile would break off.

    def outputs(self, image: Tensor) -> list[Tensor]:
        """The scores, and then any auxiliary ones, which may be coarser."""
        with self.device.autocast():
            result = self.network(image.to(memory_format=self._layout))
        if isinstance(result, Tensor) and result.ndim == 6:  # As MONAI's DynUNet stacks them.
            result = result.unbind(1)
        outputs = list(result) if isinstance(result, list | tuple) and result else [result]
        for depth, scores in enumerate(outputs):
            self._check(scores, image, auxiliary=depth > 0)
        return [out.to(torch.float32, memory_format=torch.contiguous_format) for out in outputs]

    def _check(self, scores: object, image: Tensor, auxiliary: bool) -> None:
        any_size = auxiliary and isinstance(scores, Tensor) and scores.shape[2:]
        sides = any_size if any_size and len(any_size) == 3 else self.output_shape(image.shape[2:])
        expected = (len(image), self.classes, *sides)
        if not isinstance(scores, Tensor) or scores.shape != expected:
            given = tuple(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__
            raise UserError(
                f"the network returns {given}{' as auxiliary scores' * auxiliary}, where a tensor "
                f"shaped {expected} is expected",
                remedy=f"make {self._name} return one score per class and voxel; segnet passes it "
                "the number of classes as out_channels or num_classes.",
            )


def _imported(path: str, folders: Sequence[str]) -> Callable[..., object]:
    module_name, _, name = path.rpartition(".")
    # They stay on the path, since the class may import its neighbours at any time.
    sys.path += [folder for folder in folders if folder not in sys.path]
    importlib.invalidate_caches()
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise UserError(
            f"network.name: {path} cannot be imported: {error}",
            remedy="put the module beside the config or in network.folder, or install it.",
        ) from error
    factory: Callable[..., object] | None = getattr(module, name, None)
    if factory is None or not callable(factory):
        hint = did_you_mean(name, dir(module))
        raise UserError(f"network.name: {module_name} has no class {name}.{hint}")
    return factory
