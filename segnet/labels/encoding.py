"""The way from class indices to a network's targets, and from its logits back.

A network has one output for each class. Classes that exclude one another form a layer, and compete
with the background in a softmax. Mostly all do. Where some overlap there are several layers, and a
voxel has a winner in each; a class that is alone in its layer gets a sigmoid that way.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from segnet.volumes.volume import label_type

if TYPE_CHECKING:
    from torch import Tensor

Indices = NDArray[np.integer[Any]]
_Targets = TypeVar("_Targets", "Tensor", Indices)

MOST_BITS = 63  # Of a target, in all layers together.
_LOG_OF_NOTHING = -1e4  # Its exp is 0, and unlike infinity it can be multiplied by 0.
_LEAST_PROBABILITY = 1e-12
_LEAST_REST = 1e-6  # One less a sum is no more exact than this, in float32.


@dataclass(frozen=True)
class Layer:
    """A target is one integer, in which each layer has some bits for the place of its class."""

    indices: tuple[int, ...]  # Of the background and its classes, by their places.
    first_bit: int = 0

    @property
    def ignored(self) -> int:
        """The place that marks a voxel where this layer is not known."""
        return len(self.indices)

    @property
    def bits(self) -> int:
        return self.ignored.bit_length()

    def places_of(self, indices: Sequence[int]) -> tuple[int, ...]:
        return tuple(place for place, index in enumerate(self.indices) if index in indices)


@dataclass(frozen=True)
class Encoding:
    """With one layer, a target is the class's index."""

    layers: tuple[Layer, ...]

    @classmethod
    def of(cls, layers: Sequence[Sequence[int]]) -> "Encoding":
        """From the indices in each layer, without the background's."""
        made, bit = [], 0
        for indices in layers:
            made.append(Layer((0, *indices), bit))
            bit += made[-1].bits
        return cls(tuple(made))

    @property
    def is_layered(self) -> bool:
        return len(self.layers) > 1

    @property
    def bits(self) -> int:
        return sum(layer.bits for layer in self.layers)

    # Targets

    def target(self, places: Sequence[int]) -> int:
        return sum(p << layer.first_bit for p, layer in zip(places, self.layers, strict=True))

    @property
    def ignored_target(self) -> int:
        return self.target([layer.ignored for layer in self.layers])

    def targets(self, places: Sequence[Indices]) -> Indices:
        """From an array of places for each layer."""
        if not self.is_layered:
            return places[0]
        found = np.zeros(places[0].shape, label_type(0, 2**self.bits - 1))
        for own, layer in zip(places, self.layers, strict=True):
            found |= own.astype(found.dtype) << layer.first_bit
        return found

    def places(self, targets: _Targets, layer: Layer) -> _Targets:
        return (targets >> layer.first_bit) & (2**layer.bits - 1) if self.is_layered else targets

    def holds(self, targets: Indices, index: int) -> NDArray[np.bool_]:
        """Where a class is. The background is where no layer has one."""
        if not index:
            return np.equal(targets, 0)
        layer = next(layer for layer in self.layers if index in layer.indices)
        return np.equal(self.places(targets, layer), layer.indices.index(index))

    # Logits and probabilities

    def split(self, values: "Tensor", dim: int = 1) -> list["Tensor"]:
        """For each layer, the background's values and its classes', such as their logits."""
        if not self.is_layered:
            return [values]
        import torch

        each = values.unbind(dim)
        return [torch.stack([each[n] for n in layer.indices], dim) for layer in self.layers]

    def activate(self, logits: "Tensor", dim: int = 1) -> "Tensor":
        """The probability of each class. The background has the least that any layer gives it."""
        if not self.is_layered:
            return logits.softmax(dim)
        import torch

        parts = [own.softmax(dim).unbind(dim) for own in self.split(logits, dim)]
        return self._joined(reduce(torch.minimum, (own[0] for own in parts)), parts, dim)

    def by_layer(self, probabilities: "Tensor", dim: int = 0) -> list["Tensor"]:
        """For each layer, probabilities that add up to 1."""
        if not self.is_layered:
            return [probabilities]
        import torch

        parts = (own.narrow(dim, 1, own.shape[dim] - 1) for own in self.split(probabilities, dim))
        return [torch.cat([(1 - own.sum(dim, True)).clamp(min=0), own], dim) for own in parts]

    def logits(self, probabilities: "Tensor", dim: int = 0) -> "Tensor":
        """Some that `activate` turns into these probabilities."""
        if not self.is_layered:
            return probabilities.clamp(min=_LEAST_PROBABILITY).log_()
        logs = [own.clamp(min=_LEAST_REST).log() for own in self.by_layer(probabilities, dim)]
        return self.joined_logits(logs, dim)

    def joined_logits(self, logs: Sequence["Tensor"], dim: int) -> "Tensor":
        """From those of each layer, which come to share a background of 0."""
        parts = [(own - own.narrow(dim, 0, 1)).unbind(dim) for own in logs]
        return self._joined(parts[0][0], parts, dim)

    def _joined(
        self, background: "Tensor", parts: Sequence[Sequence["Tensor"]], dim: int
    ) -> "Tensor":
        import torch

        found = {
            index: values
            for layer, own in zip(self.layers, parts, strict=True)
            for index, values in zip(layer.indices, own, strict=True)
        }
        return torch.stack([background, *(found[index] for index in range(1, len(found)))], dim)


@dataclass(frozen=True)
class LayerBatch:
    """One layer's part of a batch. It is like a batch whose classes do not overlap."""

    layer: Layer
    logits: "Tensor"
    places: "Tensor"
    weight: "Tensor | None"
    drawn: "Tensor | None"


def layer_batches(
    encoding: Encoding,
    logits: "Tensor",
    target: "Tensor",
    weight: "Tensor | None",
    drawn: "Tensor | None",
) -> list[LayerBatch]:
    """A batch that may hold ignored voxels has a `weight`."""
    all_drawn = [None] * len(encoding.layers) if drawn is None else encoding.split(drawn)
    parts = []
    for layer, own, is_drawn in zip(
        encoding.layers, encoding.split(logits), all_drawn, strict=True
    ):
        places, known = encoding.places(target, layer), weight
        if weight is not None and encoding.is_layered:
            known = weight * (places != layer.ignored)
        parts.append(LayerBatch(layer, own, places, known, is_drawn))
    return parts


# Inside one layer


def one_hot(places: "Tensor", count: int) -> "Tensor":
    """With the classes as dimension 1.

    Unlike torch's, this never waits for the device and makes no int64 copy per class.
    """
    import torch

    each = torch.arange(count, device=places.device)
    return (places[:, None] == each.view(-1, *[1] * (places.ndim - 1))).float()


def marginal(probabilities: "Tensor", drawn: "Tensor") -> "Tensor":
    """A class that was not drawn gives its probability to the background (arXiv 2007.03868).

    `drawn` is (patches, classes), and true for the background and all that a target holds.
    """
    import torch

    drawn = drawn.view(*drawn.shape, *[1] * (probabilities.ndim - 2))
    background = probabilities[:, :1] + (probabilities * ~drawn).sum(1, keepdim=True)
    return torch.cat([background, (probabilities * drawn)[:, 1:]], 1)


def log_marginal(logs: "Tensor", drawn: "Tensor") -> "Tensor":
    """`marginal`, from logarithms to logarithms."""
    import torch

    drawn = drawn.view(*drawn.shape, *[1] * (logs.ndim - 2))[:, 1:]
    parts = torch.cat([logs[:, :1], logs[:, 1:].masked_fill(drawn, -torch.inf)], 1)
    others = logs[:, 1:].masked_fill(~drawn, _LOG_OF_NOTHING)
    return torch.cat([parts.logsumexp(1, keepdim=True), others], 1)


def decode(probabilities: "Tensor", places: Indices) -> None:
    """Fill `places` with each voxel's first class of the highest probability.

    The classes are dimension 0.
    """
    if probabilities.is_cpu:
        values = probabilities.numpy()
        best = values.max(axis=0)
        # Class by class, this is several times faster than either library's argmax.
        places[...] = 0
        behind = np.ones(best.shape, bool)
        for one in values[:-1]:
            behind &= one != best
            places += behind
    else:
        highest, winners = probabilities.max(dim=0)
        best, places[...] = highest.cpu().numpy(), winners.short().cpu().numpy()
    if not np.isfinite(best).all():  # The argmax of NaN would pass for a class.
        raise FloatingPointError("the network gives logits that are not finite")
