"""Taking stored numbers as an image or as labels, and telling when they are no labels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from segnet.errors import UserError
from segnet.io.raw import RawVolume
from segnet.text import plural
from segnet.volumes.notices import warn
from segnet.volumes.volume import Image, LabelMap, drawn_part, label_type

_LEAST_RAMP_VALUES = 3  # A true class can be one voxel thin; several at once are not.
_WHITE = 255


class NotLabels(UserError):
    """An image, given in place of a label map."""


def as_image(stored: RawVolume, name: object) -> Image:
    if stored.array.dtype.kind == "c":
        raise UserError(f"{name} holds complex numbers", remedy="export their magnitude.")
    with np.errstate(over="ignore"):  # What float32 cannot hold counts as not finite.
        array = np.require(stored.array, np.float32, ["C", "W", "E"])
    planes = array.reshape(-1, *array.shape[2:])  # One at a time, so that no volume is allocated.
    if stored.array.dtype.kind == "f" and not all(np.isfinite(one).all() for one in planes):
        if not (finite := np.isfinite(array)).any():
            raise UserError(f"{name} holds no finite voxel", remedy="export the scan again.")
        unusable = plural(int(finite.size - finite.sum()), "voxel")
        warn("voxels that are NaN or infinite count as background", f"{name} ({unusable})")
        for channel, usable in zip(array, finite, strict=True):
            channel[~usable] = channel[usable].min() if usable.any() else 0
    return Image(array, stored.geometry)


def as_label_map(stored: RawVolume, name: object) -> LabelMap:
    if len(stored.array) != 1:
        raise NotLabels(
            f"{name} has {len(stored.array)} channels, and a label map must have one",
            remedy="export it with one whole number per voxel, or with a file per structure.",
        )
    array = stored.array[0]
    if array.dtype.kind in "fc":
        if unusable := int(array.size - np.isfinite(array).sum()):
            raise UserError(
                f"{name} has {plural(unusable, 'voxel')} with NaN or infinity for a label",
                remedy="set them to 0, or to the value of data.ignore_label.",
            )
        rounded = np.rint(array.real)
        # Some writers store 1 as 0.9999999998, and nibabel as the nearest step of its scale.
        noise = max(1e-3, min(1e-6 * float(np.abs(rounded).max()), 0.1))
        noise += stored.step / 2 if stored.step < 0.5 else 0
        if (broken := np.abs(array - rounded) > noise).any():
            count, example = plural(int(broken.sum()), "voxel"), array[broken][0]
            raise _refusal(
                array.real, name, f"{count} hold no whole numbers, such as {example:.7g}"
            )
        array = rounded
    lowest, highest = array.min(), array.max()
    if max(-float(lowest), float(highest)) >= 2**63:
        raise _refusal(array, name, "its values are too large for any integer type")
    return LabelMap(np.require(array, label_type(lowest, highest), ["W", "E"]), stored.geometry)


def check_drawn(labels: LabelMap, name: object) -> None:
    """Refuse integers that were measured or interpolated, and not drawn.

    A drawn value fills regions. One of the others lies mostly on ramps: between a lower and a
    higher neighbour.
    """
    drawn = drawn_part(labels, margin=1).array
    on_ramp = np.zeros(drawn.shape, bool)
    for axis in range(3):
        along, marks = np.moveaxis(drawn, axis, 0), np.moveaxis(on_ramp, axis, 0)
        rises, falls = along[1:] > along[:-1], along[1:] < along[:-1]
        marks[1:-1] |= (rises[1:] & rises[:-1]) | (falls[1:] & falls[:-1])
    ramp_values, on_ramps = np.unique(drawn[on_ramp], return_counts=True)
    if not len(ramp_values):
        return
    values, voxels = np.unique(drawn[drawn != 0], return_counts=True)
    totals = dict(zip(values.tolist(), voxels.tolist(), strict=True))
    shares = on_ramps / [totals.get(value, np.inf) for value in ramp_values.tolist()]
    ramps = (shares > 0.5).sum()
    only_greys = values[-1] == _WHITE and ramps == len(values) - 1 > 1  # Of a black and white mask.
    if only_greys or ramps >= max(_LEAST_RAMP_VALUES, len(values) / 3):
        raise _refusal(
            labels.array, name, f"it has {len(values) + 1:,} values that fill no regions"
        )
    if thin := ramp_values[(shares > 0.9) & (on_ramps >= 10)].tolist():
        warn(
            "a value lies only along the edges of others, as if the label map was interpolated",
            f"{name} ({thin[0]})",
        )


def _refusal(array: NDArray[Any], name: object, finding: str) -> UserError:
    if _is_image(array):
        return NotLabels(
            f"{name} is an image, and no label map: {finding}",
            remedy="point data.labels at the drawn masks; are images and labels swapped?",
        )
    return UserError(
        f"{name} is a mask that was blurred by interpolation: {finding}",
        remedy="give the label map as it was drawn, or resample it by nearest neighbour. If each "
        "value is meant, list them in data.classes.",
    )


def _is_image(array: NDArray[Any]) -> bool:
    """In a blurred mask, middling values are few, and lie on slopes. It only picks the wording.

    The limits part the MR and CT scans that were at hand from their masks, blurred in four ways.
    """
    low, high = float(array.min()), float(array.max())
    base = 0.0 if -0.5 * high < low < 0 else low  # Cubic interpolation ripples below 0.
    bright = array[array > base + 0.02 * (high - base)]
    span = float(np.percentile(bright, 99)) - base if bright.size else 0.0
    middling = (array > base + 0.2 * span) & (array < base + 0.7 * span)
    inner = array[..., 1:-1]
    dips = (inner < array[..., 2:]) & (inner < array[..., :-2]) & middling[..., 1:-1]
    share = middling.mean()
    return bool(share > 0.35 or (share > 0.05 and dips.sum() > 0.11 * middling.sum()))
