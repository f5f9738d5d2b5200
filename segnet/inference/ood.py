"""Out-of-distribution warnings: telling when a scan is far from the training scans."""

import math

import numpy as np

from segnet.stored.plan import ModelPlan, TrainingRanges
from segnet.text import format_shape
from segnet.volumes.geometry import Geometry
from segnet.volumes.volume import Image

_FAR = 2  # A factor beyond the training scans' own range.
_PERCENTILES = (0.5, 99.5)  # As in `TrainingRanges`.
_SAMPLES = 2**18
_AIR_HU = -1024  # What is lower only marks the outside of a CT's circle.


def differences_from_training(reoriented: Image, plan: ModelPlan) -> list[str]:
    """Each goes on from "the scan is unlike the training scans:"."""
    if plan.training_ranges is None:
        return []
    found = _of_grid(reoriented.geometry, plan, plan.training_ranges)
    step = math.ceil(math.sqrt(reoriented.array[0].size / _SAMPLES))
    names = [name for name, count in plan.channels.items() for _ in range(count)]
    for number, channel in enumerate(reoriented.array):
        low, high = np.percentile(channel[:, ::step, ::step].astype(float), _PERCENTILES)
        lows, highs, how = (
            plan.training_ranges.lows[number],
            plan.training_ranges.highs[number],
            plan.preprocessing,
        )
        rescaled = how.normalisation.whiten or how.normalisation.histogram
        absolute = number in (how.normalisation.fixed or ()) or not rescaled
        hint = _other_kind(low, high, lows, highs)
        if hint or (absolute and _other_scale(low, high, lows, highs)):
            own = f"the values of '{names[number]}'" if len(plan.channels) > 1 else "its values"
            theirs = f"theirs from {lows[0]:g} to {highs[1]:g}"
            found.append(f"{own} run from {low:.4g} to {high:.4g}, {theirs}{hint}")
    return list(dict.fromkeys(found))


def _of_grid(grid: Geometry, plan: ModelPlan, trained: TrainingRanges) -> list[str]:
    # A 2D network takes each slice alone, however many there are and however far apart.
    judged = np.array(plan.window_voxels) > 1
    found = []
    for what, own, ranges in (
        ("its voxels measure", np.array(grid.spacing_mm), trained.spacing_mm),
        ("its field of view is", grid.extent_mm, trained.extent_mm),
    ):
        least, most = np.array(ranges).T
        if (judged & ((own * _FAR < least) | (own > most * _FAR))).any():
            theirs = " to ".join(dict.fromkeys([format_shape(least), format_shape(most)]))
            found.append(f"{what} {format_shape(own)} mm, theirs {theirs} mm")
    return found


def _other_kind(low: float, high: float, lows: tuple[float, ...], highs: tuple[float, ...]) -> str:
    """MR has no scale, so only a sign tells it from CT: much of a CT lies far below 0."""
    if low < min(-50, -0.15 * (high - low), 4 * lows[0]):
        return " (is it a CT?)" if lows[0] > _AIR_HU / 4 else ""
    all_ct = lows[1] < min(_AIR_HU / 2, -0.15 * (highs[1] - lows[1]))
    return " (is it no CT, or not in Hounsfield units?)" if all_ct and low > -10 else ""


def _other_scale(
    low: float, high: float, lows: tuple[float, ...], highs: tuple[float, ...]
) -> bool:
    """The bright end varies more: with bone, contrast agent and metal."""
    low, least, most = (max(value, _AIR_HU) for value in (low, *lows))
    span = highs[1] - least
    near = least - span / 3 <= low <= most + span / 3
    return not (near and highs[0] - span / 2 <= high <= highs[1] + span)
