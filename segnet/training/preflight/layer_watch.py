"""Following a forward pass, to say at which layer a shape did not fit."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import batchnorm, conv
from torch.overrides import TorchFunctionMode

from segnet.errors import UserError, first_line
from segnet.text import plural

Shape = tuple[int, ...]
_SHAPE_WORDS = re.compile(r"size|shape|dimension|channel|divisible|multiple|element", re.I)
_JOINS = re.compile(r"_*[ir]?(cat|concat|concatenate|stack|add|sub|mul|div|truediv|where)_*")


@dataclass(frozen=True)
class Misfit:
    layer: str
    finding: str  # With the expected and the actual shape, where the layer has one.
    remedy: str = ""  # Empty if another patch might cure it.


class _WrongChannels(Exception):
    pass


class LayerWatch(TorchFunctionMode):
    """Knows the layer that is running, and the operands of the operation that failed."""

    def __init__(self) -> None:
        super().__init__()
        self._open: list[tuple[str, Shape]] = []
        self._last_with_weights = "the network"
        self._operation = ""
        self._operands: list[Shape] = []

    @contextmanager
    def watching(self, network: nn.Module) -> Iterator[None]:
        self._open.clear()
        with ExitStack() as hooks:
            for name, layer in network.named_modules():
                if not isinstance(layer, torch.jit.ScriptModule):  # These take no hooks.
                    title = f"layer {name}" if name else "the network's own forward"
                    title += f" ({type(layer).__name__})"
                    hooks.enter_context(layer.register_forward_pre_hook(partial(self._in, title)))
                    hooks.enter_context(layer.register_forward_hook(self._out))
            with self:
                yield

    def misfit(self, error: Exception) -> Misfit | None:
        """None if the error is not about a shape."""
        if not self._open:  # The network has returned, and its logits were refused.
            if isinstance(error, UserError):
                return Misfit(self._last_with_weights, f"comes last, and {error.what}")
            return None
        layer, given = self._open[-1]
        if isinstance(error, _WrongChannels):
            return Misfit(layer, str(error), "correct network.args, or the layer's channels.")
        if not isinstance(error, AssertionError) and not _SHAPE_WORDS.search(str(error)):
            return None
        if _JOINS.fullmatch(self._operation) and len(set(self._operands)) > 1:
            return Misfit(layer, self._unequal_operands())
        return Misfit(layer, f"gets the shape {given}, and says: {first_line(error)}")

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        self._operation = ""
        try:
            return func(*args, **(kwargs or {}))
        except Exception:
            self._operation, self._operands = getattr(func, "__name__", ""), _shapes(args)
            raise

    def _unequal_operands(self) -> str:
        first, name = self._operands[0], self._operation.strip("_")
        joined = 2 if "cat" in name else 0  # Channels may differ there.
        other = next((s for s in self._operands if s[joined:] != first[joined:]), self._operands[1])
        expected = other[:joined] + first[joined:]
        return f"expects the shape {expected} in its {name}, and gets {other}"

    def _in(self, title: str, layer: nn.Module, inputs: Sequence[Any]) -> None:
        given = next(iter(_shapes(inputs)), ())
        self._open.append((title, given))
        wanted = _channels_of(layer)
        if wanted and len(given) == 5 and given[1] != wanted:  # `meta` lets some of these pass.
            raise _WrongChannels(
                f"expects the shape {(given[0], wanted, *given[2:])}, with "
                f"{plural(wanted, 'channel')}, and gets {given}"
            )

    def _out(self, layer: nn.Module, _inputs: object, _output: object) -> None:
        title, _ = self._open.pop()
        if isinstance(layer, conv._ConvNd | nn.Linear):
            self._last_with_weights = title


def _channels_of(layer: nn.Module) -> int:
    """0 where any number will do, or where a subclass may have its own idea."""
    if not type(layer).__module__.startswith("torch.nn"):
        return 0
    if isinstance(layer, conv._ConvNd):
        return layer.in_channels
    if isinstance(layer, batchnorm._NormBase) and (layer.affine or layer.track_running_stats):
        return layer.num_features
    return layer.num_channels if isinstance(layer, nn.GroupNorm) and layer.affine else 0


def _shapes(values: Sequence[Any]) -> list[Shape]:
    flat = [v for value in values for v in (value if isinstance(value, list | tuple) else [value])]
    return [tuple(value.shape) for value in flat if isinstance(value, Tensor)]
