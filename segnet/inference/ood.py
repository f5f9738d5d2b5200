"""Out-of-distribution scans: how a scan differs from those that a model trained on."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from segnet.data.modality import PERCENTILES, guess_modality, sampled_values
from segnet.stored.plan import Modality, ModelPlan, Range, TrainingRanges
from segnet.text import format_shape, join_some
from segnet.volumes.geometry import Floats, Geometry
from segnet.volumes.volume import Image

# Factors beyond the training scans' own range.
_FAR, _TOO_FAR, _OTHER_UNIT = 2, 4, 50
_AIR_HU = -1024  # What is lower only marks the outside of a CT's circle.
_FAT_HU, _WATER_IF_SHIFTED = -50, 900
_DISTINCT = {"CT", "MR", "PT", "NM", "US"}  # Other tags, such as CR and DX, can mean the same.


@dataclass(frozen=True)
class Difference:
    text: str  # It goes on from "the scan is unlike the training scans:".
    is_fatal: bool = False  # The mask can only be wrong.


@dataclass(frozen=True)
class _TrainedChannel:
    modality: Modality
    lows: Range
    highs: Range
    keeps_scale: bool


def differences_from_training(
    reoriented: Image, plan: ModelPlan, tags: Sequence[str | None] = ()
) -> list[Difference]:
    """`tags` has any DICOM Modality of each file, in the order of `plan.channels`."""
    if (trained := plan.training_ranges) is None:
        return []
    found = list(_of_grid(reoriented.geometry, plan, trained))
    reorients = plan.preprocessing.orientation != "file"
    if trained.needs_orientation and reorients and not reoriented.geometry.orientation_known:
        text = "its header does not say how it lies, and the model tells left from right"
        found.append(Difference(text, is_fatal=True))
    tag_of = dict(zip(plan.channels, tags, strict=False))
    how = plan.preprocessing.normalisation
    names = [name for name, count in plan.channels.items() for _ in range(count)]
    for number, (name, values) in enumerate(zip(names, sampled_values(reoriented), strict=True)):
        channel = _TrainedChannel(
            trained.modalities[number],
            trained.lows[number],
            trained.highs[number],
            number in (how.fixed or ()) or not (how.whiten or how.histogram),
        )
        tag, known = tag_of.get(name), trained.dicom_modalities.get(name, ())
        subject = f"'{name}'" if len(plan.channels) > 1 else "it"
        if own := _of_tag(subject, tag, known, channel) or _of_values(
            subject, values, tag, channel
        ):
            found.append(own)
    return list(dict.fromkeys(found))


def spacing_to_assume(reoriented: Geometry, plan: ModelPlan) -> tuple[float, ...] | None:
    """If only one side has real millimetres, a voxel is taken for one of the training scans'."""
    trained = plan.training_ranges
    if trained is None or (trained.spacing_known and reoriented.spacing_known):
        return None
    assumed = tuple(
        own if least <= own <= most else float(f"{math.sqrt(least * most):.3g}")
        for own, (least, most) in zip(reoriented.spacing_mm, trained.spacing_mm, strict=True)
    )
    return None if assumed == reoriented.spacing_mm else assumed


def _of_grid(grid: Geometry, plan: ModelPlan, trained: TrainingRanges) -> Iterator[Difference]:
    # A 2D network takes each slice alone, however many there are and however far apart.
    judged = np.array(plan.window_voxels) > 1
    if not judged.any():
        return

    def beyond(own: Floats, ranges: Sequence[Range]) -> Floats:
        """By what factor each judged axis exceeds the range; under 1 if it falls short."""
        least, most = np.array(ranges).T
        factors: Floats = (own / own.clip(least, most))[judged]
        return factors

    def said(what: str, own: Floats, ranges: Sequence[Range]) -> str:
        theirs = " to ".join(dict.fromkeys(map(format_shape, np.array(ranges).T)))
        return f"{what} {format_shape(own)} mm, theirs {theirs} mm"

    spacing_mm = np.array(grid.acquired_mm)
    spacing, extent = (
        beyond(spacing_mm, trained.spacing_mm),
        beyond(grid.extent_mm, trained.extent_mm),
    )
    # Thick slices, fine voxels and a wide view are each sound alone. In a wrong header, spacing
    # and extent are off together. Only a model that resamples acts on either.
    too_large = (np.minimum(spacing, extent) > _TOO_FAR).any() or (spacing > _TOO_FAR).all()
    too_small = (np.maximum(spacing, extent) < 1 / _TOO_FAR).any()
    fatal = bool(too_large or too_small) and plan.preprocessing.spacing_mm is not None
    varied = any(least < most for least, most in trained.spacing_mm)
    if varied and not grid.spacing_known and (spacing_mm != 1).any():
        yield Difference(said("it has no spacing and is taken for", spacing_mm, trained.spacing_mm))
    if (np.abs(np.log(spacing)) > np.log(_FAR)).any():
        yield Difference(said("its voxels measure", spacing_mm, trained.spacing_mm), fatal)
    if (np.abs(np.log(extent)) > np.log(_FAR)).any():
        yield Difference(said("its field of view is", grid.extent_mm, trained.extent_mm))


def _of_tag(
    subject: str, tag: str | None, known: Sequence[str], trained: _TrainedChannel
) -> Difference | None:
    held_air = trained.modality == "ct" and trained.lows[1] < _AIR_HU / 2
    theirs = set(known) or ({"CT"} if held_air else set())
    if theirs and tag not in theirs and {tag, *theirs} <= _DISTINCT:
        text = f"DICOM says that {subject} is {tag}, and they were {join_some(sorted(theirs))}"
        return Difference(text, is_fatal=True)
    return None


def _of_values(
    subject: str, values: Floats, tag: str | None, trained: _TrainedChannel
) -> Difference | None:
    low, high = np.percentile(values, PERCENTILES)
    (least, most), span = trained.lows, high - low
    text = f"{subject} has values from {low:.4g} to {high:.4g}, theirs from {least:g} to "
    text += f"{trained.highs[1]:g}"
    is_ct = guess_modality(values) == "ct" and tag in (None, "CT")
    if trained.modality == "ct" and most <= _FAT_HU and low > most / 4 and not is_ct:
        may_be_a_crop = tag == "CT" and high < _WATER_IF_SHIFTED
        return Difference(f"{text} (is it no CT, or not in Hounsfield units?)", not may_be_a_crop)
    if trained.modality != "ct" and least > _AIR_HU / 4:
        if is_ct and low < _AIR_HU / 2:
            return Difference(f"{text} (it is a CT, and they were not)", is_fatal=True)
        if tag != "MR" and low < min(_FAT_HU, -0.15 * span, 4 * least):
            return Difference(f"{text} (is it a CT?)")
    if not trained.keeps_scale:
        return None
    widest, narrowest = trained.highs[1] - least, trained.highs[0] - most
    in_other_unit = 0 < _OTHER_UNIT * widest < span or 0 < _OTHER_UNIT * span < narrowest
    if in_other_unit and trained.modality != "ct":
        return Difference(f"{text} (is it in another unit?)", is_fatal=True)
    return Difference(text) if _other_scale(low, high, trained) else None


def _other_scale(low: float, high: float, trained: _TrainedChannel) -> bool:
    """The bright end varies more: with bone, contrast agent and metal."""
    low, least, most = (max(value, _AIR_HU) for value in (low, *trained.lows))
    span = trained.highs[1] - least
    near = least - span / 3 <= low <= most + span / 3
    return not (near and trained.highs[0] - span / 2 <= high <= trained.highs[1] + span)
