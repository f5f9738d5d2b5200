"""Intensity augmentation: gain, contrast, sharpness and noise, as of another scanner."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from segnet.runtime.devices import Device
from segnet.stored.plan import AXES, AugmentationPlan, BiasFieldPlan
from segnet.transforms.blur import Blur, gaussian_blur
from segnet.transforms.fields import Field, draw_bias, shares_of_patch
from segnet.volumes.geometry import Triple

# At full strength: the share of the patches that each change meets, and its greatest size.
_UNEVEN, _LOG_GAIN = 0.5, 0.2
_GAMMA, _LOG_GAMMA = 0.5, 0.4
_BLURRED, _SIGMA_VOXELS = 0.2, 1.0
_COARSE, _COARSEST = 0.2, 2.0
_NOISY, _DEVIATION = 0.2, 0.2
_NOISE_VALUES = 65521  # They repeat over a larger patch. A prime, so that no rows line up.


@dataclass(frozen=True)
class IntensityAugmentation:
    channels: Sequence[int]  # Those that `gain` and `gamma` change.
    gain: Field | None
    gamma: float | None
    blur: Blur
    noise: Tensor | None

    def of(self, image: Tensor) -> Tensor:
        """(channels, z, y, x), which is changed."""
        gains = self.gain.values().exp() if self.gain else None
        for number, channel in enumerate(self.channels if self.gain or self.gamma else ()):
            darkest = image[channel].min()  # Stands for no signal, which neither changes.
            signal = image[channel] - darkest
            if gains is not None:
                signal *= gains[number]
            if self.gamma:
                bent = signal**self.gamma
                signal = bent * (signal.mean() / bent.mean().clamp(min=1e-6))
            image[channel] = signal + darkest
        image = self.blur.of(image)
        if self.noise is not None:
            repeats = -(-image.numel() // len(self.noise))
            image = image + self.noise.repeat(repeats)[: image.numel()].view(image.shape)
        return image


def draw_intensity_augmentation(
    how: AugmentationPlan, patch: Triple, random: np.random.Generator, device: Device
) -> IntensityAugmentation:
    def drawn(share: float, low: float, high: float) -> float:
        return how.strength * random.uniform(low, high) if random.random() < share else 0.0

    channels, gain = how.uneven_channels, None
    if channels and not how.bias_field and (size := drawn(_UNEVEN, _LOG_GAIN, _LOG_GAIN)):
        field = BiasFieldPlan(coefficients=(-size, size), order=2)
        gain = draw_bias(field, len(channels), shares_of_patch(patch), random, device)
    log_gamma = drawn(_GAMMA, -_LOG_GAMMA, _LOG_GAMMA)
    sigma = coarser = deviation = 0.0
    if how.degrades:
        sigma, coarser = drawn(_BLURRED, 0.3, _SIGMA_VOXELS), drawn(_COARSE, 0, _COARSEST - 1)
        deviation = drawn(_NOISY, 0, _DEVIATION)
    axes = [AXES.index(axis) for axis in how.fine_axes] if sigma or coarser else []
    noise = deviation * random.standard_normal(_NOISE_VALUES, np.float32) if deviation else None
    return IntensityAugmentation(
        channels,
        gain,
        float(np.exp(log_gamma)) if log_gamma else None,
        gaussian_blur(patch, axes, sigma, device, 1 + coarser),
        None if noise is None else device.send(noise),
    )


def draw_intensity(
    plan: AugmentationPlan, channels: int, random: np.random.Generator
) -> NDArray[np.float32]:
    """A scale and a shift for each channel, shaped (2, channels, 1, 1, 1)."""
    spans = (plan.intensity_scale, plan.intensity_shift)
    return np.array([random.uniform(*span, (channels, 1, 1, 1)) for span in spans], np.float32)
