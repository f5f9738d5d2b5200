"""Spatial augmentation: random rotation, scaling and flipping as one matrix."""

from collections.abc import Collection

import numpy as np

from segnet.stored.plan import AXES, AugmentationPlan
from segnet.volumes.geometry import Floats

NO_AUGMENTATION = AugmentationPlan(
    rotation={},
    scaling={},
    scale_axes_together=True,
    probability=0,
    flip=(),
    intensity_scale=(1, 1),
    intensity_shift=(0, 0),
)


def draw_affine(
    plan: AugmentationPlan, random: np.random.Generator, flat: Collection[int] = ()
) -> Floats:
    """A 3 x 3 map from millimetres in the patch to millimetres in the scan.

    It is the inverse of what happens to the anatomy: a factor above 1 makes it look larger, and
    a positive angle turns it by the right-hand rule. A scan that is `flat` along an axis turns only
    about that.
    """
    flips = [-1.0 if axis in plan.flip and random.random() < 0.5 else 1.0 for axis in AXES]
    anatomy = np.diag(flips)
    if random.random() < plan.probability:
        shares = random.random(1 if plan.scale_axes_together else 3)
        factors = np.ones(3)
        for axis, (low, high) in plan.scaling.items():
            number = AXES.index(axis)
            factors[number] = low + (high - low) * shares[number % len(shares)]
        anatomy = np.diag(factors) @ anatomy
        for axis, span in sorted(plan.rotation.items()):
            if set(flat) <= {AXES.index(axis)}:
                anatomy = _rotation(AXES.index(axis), random.uniform(*span)) @ anatomy
    return np.linalg.inv(anatomy).astype(np.float64)


def _rotation(axis: int, degrees: float) -> Floats:
    first, second = (axis + 1) % 3, (axis + 2) % 3
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    matrix = np.eye(3)
    matrix[first, first] = matrix[second, second] = cosine
    matrix[second, first], matrix[first, second] = sine, -sine
    return matrix
