"""Building a network by its name, and the patches that each takes."""

import importlib
import inspect
import math
import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from segnet.errors import UserError
from segnet.labels.scheme import LabelScheme
from segnet.registry import NETWORKS, NetworkSpec
from segnet.stored.plan import Level, ModelPlan
from segnet.text import did_you_mean
from segnet.volumes.geometry import Triple, as_triple

Levels = Sequence[Level]
_STYLE = "activation, width"  # What the networks that are made of blocks take as **style.
_USERS_MULTIPLE = 16  # Suits four halvings, as most networks have.


def is_built_in(name: str) -> bool:
    return name in NETWORKS


def _spec(name: str) -> NetworkSpec:
    return NETWORKS.get(name) or NetworkSpec(name, multiple=_USERS_MULTIPLE)


def side_multiple(name: str, args: Mapping[str, Any]) -> int | None:
    """What the planner makes each side of a patch a multiple of; None to follow its strides."""
    if not is_built_in(name):
        return _USERS_MULTIPLE
    strides = args.get("strides")
    if isinstance(strides, list) and all(isinstance(stride, int) for stride in strides):
        return math.prod(strides)
    return 1 if strides else _spec(name).multiple  # `check_shapes` judges strides per axis.


def output_margin(name: str) -> int:
    """The most voxels at each end of a side that get no logits."""
    return _spec(name).margin


def is_only_2d(name: str) -> bool:
    return _spec(name).only_2d


def is_local(name: str) -> bool:
    return _spec(name).local


def fitted_patch(
    name: str, args: Mapping[str, Any], patch: Sequence[int], levels: Levels = ()
) -> Triple:
    """The next patch upwards that the network takes. A side of 1 stays."""
    multiple = side_multiple(name, args)
    units = (multiple,) * 3 if multiple else stride_product(levels)
    least = _spec(name).least_side
    sides = (side if side == 1 else max(side, least) for side in patch)
    return as_triple(
        [1 if s == 1 else math.ceil(s / u) * u for s, u in zip(sides, units, strict=True)]
    )


def stride_product(levels: Levels) -> Triple:
    return as_triple([math.prod(level.stride[axis] for level in levels) for axis in range(3)])


def build_network(plan: ModelPlan, code_dir: Path | None = None) -> nn.Module:
    """A user's class is sought in `code_dir`, in the working directory, and among the packages."""
    name = plan.network.name
    spec = _spec(name)
    folders = [] if is_built_in(name) else [str(f) for f in (code_dir, Path.cwd()) if f]
    factory = _imported(spec.path, folders)
    channels, classes = sum(plan.channels.values()), LabelScheme(plan.classes).num_outputs
    sizes = {"spatial_dims": 3, "in_channels": channels}
    sizes |= {"out_channels": classes, "num_classes": classes}
    signature = inspect.signature(factory)
    arguments: dict[str, Any] = {key: n for key, n in sizes.items() if key in signature.parameters}
    if spec.takes_flat_axes:
        arguments["flat"] = tuple(side == 1 for side in plan.window_voxels[::-1])
    if spec.from_levels:
        arguments |= pkgutil.resolve_name(spec.from_levels)(plan.network.levels)
    arguments |= plan.network.args
    try:
        network = factory(**arguments)
    except (TypeError, ValueError) as error:
        names = [
            _STYLE if spec.takes_flat_axes and n == "style" else n for n in signature.parameters
        ]
        raise UserError(
            f"the network {name} cannot be built: {error}",
            details=[f"it takes: {', '.join(names)}"],
            remedy="correct network.args. segnet itself fills in_channels, out_channels (or "
            "num_classes) and spatial_dims.",
        ) from error
    if not isinstance(network, nn.Module):
        raise UserError(f"{name} gives no torch.nn.Module", remedy="correct network.name.")
    return network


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


def check_trusted(plan: ModelPlan, named: str) -> None:
    """A model may come from anyone, so a class of its own must be named by the caller too."""
    if not is_built_in(name := plan.network.name) and named != name:
        raise UserError(
            f"the model uses the class {name}, and segnet imports no code unless you name it",
            remedy=f"if you trust that code, add --set network.name={name}",
        )


def load_weights(network: nn.Module, weights: Mapping[str, Tensor], source: Path) -> None:
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise UserError(
            f"the weights in {source} do not fit the network's class as it is now",
            details=[line.strip()[:300] for line in str(error).splitlines()[1:]],
            remedy="use the class as it was in training, or train again with --restart.",
        ) from error
