"""Other patients, made up from one or two: a class's thickness, the texture, the surroundings.

A network learns so few cases by heart, and then misses a structure that differs in any of these.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from segnet.runtime.devices import Device
from segnet.stored.plan import AXES, AugmentationPlan
from segnet.transforms.blur import Blur, gaussian_blur
from segnet.transforms.preprocess import PreprocessedCase
from segnet.transforms.sampling import class_point
from segnet.volumes.geometry import Floats, Triple, apply_map

_SWOLLEN, _RETEXTURED, _TRANSPLANTED = 0.6, 0.5, 0.4  # Of the patches, at a `synthesis` of 1.
# Of the patch's side: the deviations of the blurs that give a swelling its reach, and a
# transplant its margin.
_SWELLING_SIGMA, _MARGIN_SIGMA = (0.04, 0.1), (0.025, 0.08)
_SWELLING = (-1, 2)  # Squared deviations. Beyond 2, the warp would fold.
_STEEPEST = 0.4  # The slope of a blurred edge, per deviation.
_LAYERS, _MOST_TEXTURE = (1, 2, 2, 2, 1), 0.6
_MARGIN_GAIN = 8  # All is kept where an eighth of the surroundings is drawn.


@dataclass(frozen=True)
class Swelling:
    """A warp that thickens or thins one class, at the cost of its neighbours."""

    target: int  # Of that class.
    blur: Blur
    to_mm: Tensor  # (3, blurred axes), from the blurred class's slopes.
    bound: float  # No shift is longer, in millimetres.

    def shifts(self, targets: Tensor) -> Tensor:
        """(3, z, y, x), from the patch's targets."""
        inside = self.blur.of((targets == self.target).float())
        slopes = torch.gradient(inside, dim=list(self.blur.matrices))
        shifts: Tensor = torch.tensordot(self.to_mm, torch.stack(slopes), 1)
        return shifts


@dataclass(frozen=True)
class Texture:
    """A blend with what a small random network makes of the scan (arXiv 2111.12525)."""

    channels: Sequence[int]
    layers: Sequence[tuple[Tensor, Tensor]]  # Weights and biases.
    share: float

    def of(self, image: Tensor) -> Tensor:
        """(channels, z, y, x), which is changed."""
        for channel in self.channels:
            own = made = image[channel][None]
            for number, (weights, bias) in enumerate(self.layers):
                made = functional.leaky_relu(made) if number else made
                made = functional.conv3d(made, weights, bias, padding="same")
            image[channel] = _like(own, own.lerp(_like(own, made), self.share))[0]
        return image


@dataclass(frozen=True)
class Transplant:
    """The structures and a margin round them, among the background of another patch."""

    margin: Blur
    offsets: Sequence[int]  # z, y, x. Or the other patch's structures would lie in the same place.

    def of(self, image: Tensor, targets: Tensor, other: Tensor, other_targets: Tensor) -> Tensor:
        """Only what is background in both patches changes, so the targets stay true."""
        other, other_targets = (
            own.roll(self.offsets, (-3, -2, -1)) for own in (other, other_targets)
        )
        drawn = ((targets != 0) | (other_targets != 0)).float()
        kept = (_MARGIN_GAIN * self.margin.of(drawn)).clamp(max=1).maximum(drawn)
        return other.lerp(image, kept)


def draw_swelling(
    how: AugmentationPlan,
    case: PreprocessedCase,
    where: Floats,
    patch: Triple,
    random: np.random.Generator,
    device: Device,
) -> Swelling | None:
    """`where` maps the patch's indices to millimetres."""
    if not _happens(how, _SWOLLEN, random) or (point := class_point(case, random)) is None:
        return None
    labels = case.labels
    # By a voxel, since where classes overlap a target is not a class's index.
    voxel = apply_map(labels.geometry.to_indices @ case.image.geometry.affine, point)
    target = labels.array[*np.rint(voxel[::-1]).astype(int)]
    axes, sigma = _axes_and_sigma(how, patch, random.uniform(*_SWELLING_SIGMA))
    to_mm = random.uniform(*_SWELLING) * sigma**2 * where[:3, axes]
    return Swelling(
        int(target),
        gaussian_blur(patch, axes, sigma, device),
        device.send(to_mm.astype(np.float32)),
        float(np.linalg.norm(to_mm)) * _STEEPEST / sigma,
    )


def draw_texture(
    how: AugmentationPlan, random: np.random.Generator, device: Device
) -> Texture | None:
    if not how.uneven_channels or not _happens(how, _RETEXTURED, random):
        return None
    layers = []
    for before, after in pairwise(_LAYERS):
        side = random.choice([1, 3])
        kernel = [side if axis in how.fine_axes else 1 for axis in AXES[::-1]]
        weights = random.standard_normal((after, before, *kernel), np.float32)
        layers.append(
            (device.send(weights), device.send(random.standard_normal(after, np.float32)))
        )
    return Texture(how.uneven_channels, layers, random.uniform(0, _MOST_TEXTURE))


def draw_transplant(
    how: AugmentationPlan, patch: Triple, random: np.random.Generator, device: Device
) -> Transplant | None:
    if not _happens(how, _TRANSPLANTED, random):
        return None
    axes, sigma = _axes_and_sigma(how, patch, random.uniform(*_MARGIN_SIGMA))
    return Transplant(
        gaussian_blur(patch, axes, sigma, device), random.integers(patch[::-1]).tolist()
    )


def _axes_and_sigma(how: AugmentationPlan, patch: Triple, share: float) -> tuple[list[int], float]:
    """The fine axes, and that share of the patch's shortest side along them."""
    axes = [AXES.index(axis) for axis in how.fine_axes]
    return axes, share * min(patch[axis] for axis in axes)


def _happens(how: AugmentationPlan, share: float, random: np.random.Generator) -> bool:
    return bool(how.synthesis and how.fine_axes) and random.random() < how.synthesis * share


def _like(model: Tensor, values: Tensor) -> Tensor:
    """With its mean and deviation."""
    return (values - values.mean()) * (model.std() / values.std().clamp(min=1e-6)) + model.mean()
