"""From a scan to a mask on the scan's own grid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from segnet.cases.classes import Classes
from segnet.config.plan import ModelPlan, Triple
from segnet.config.schema import Inference
from segnet.errors import UserError
from segnet.inference.sliding import probabilities
from segnet.model.networks import Scorer, fitted_window, unscored_rim
from segnet.transforms.padding import rim_voxels
from segnet.transforms.preparation import prepare, working_grid
from segnet.volumes.geometry import as_triple
from segnet.volumes.orientation import oriented, oriented_like
from segnet.volumes.resampling import resized_slabs
from segnet.volumes.volume import Image, LabelMap, Volume, content_checksum, label_type


@dataclass(frozen=True)
class Prediction:
    mask: LabelMap  # With the label values of the training data.
    probabilities: Image | None  # A channel for each class, if `inference.probabilities` asks.


@dataclass(frozen=True)
class Segmenter:
    plan: ModelPlan
    scorer: Scorer  # In evaluation mode.
    options: Inference
    training_checksums: frozenset[str]
    partners: tuple["Segmenter", ...] = ()  # The other models of an ensemble.

    def segment(self, scan: Image) -> LabelMap:
        return self.predict(scan).mask

    def predict(self, scan: Image) -> Prediction:
        upright = oriented(scan, self.plan.preparation.orientation)
        kind, winners, kept = label_type(0, len(self.plan.classes)), [], []
        with torch.inference_mode():
            # Probabilities, not labels, go back to the scan's grid: outlines stay smooth.
            for slab in resized_slabs(self._averaged(upright), upright.geometry.size):
                winners.append(slab.max(dim=0).indices.numpy().astype(kind))
                kept += [slab.numpy()] * self.options.probabilities
        indices = LabelMap(np.concatenate(winners), upright.geometry)
        if self.options.largest_component:
            indices = largest_components(indices)
        mask = Classes(self.plan.classes).to_values(_as_stored(indices, scan))
        whole = Image(np.concatenate(kept, axis=1), upright.geometry) if kept else None
        return Prediction(mask, whole and _as_stored(whole, scan))

    def window_for(self, size: Sequence[int]) -> Triple:
        """The window that is asked for, but no smaller than in training, nor larger than needed."""
        plan, network = self.plan, self.plan.network
        if self.options.window_voxels is None or plan.preparation.size_voxels:
            return plan.window_voxels
        needed, trained = np.add(size, 2 * unscored_rim(network.name)), np.array(plan.window_voxels)
        wanted = np.array(self.options.window_voxels)
        sides = np.minimum(np.where(wanted, wanted, needed), needed)
        fitted = fitted_window(network.name, network.args, sides.tolist(), network.levels)
        return as_triple(np.where((trained == 1) | (sides <= trained), trained, fitted))

    def _averaged(self, upright: Image) -> Tensor:
        found = self._probabilities(upright)
        for partner in self.partners:  # Each has planned its own spacing.
            theirs = resized_slabs(partner._probabilities(upright), as_triple(found.shape[:0:-1]))
            found += torch.cat(list(theirs), dim=1)
        found /= 1 + len(self.partners)
        if not found.isfinite().all():  # The argmax of NaN would pass for background.
            raise FloatingPointError("the network gives scores that are not finite")
        return found

    def _probabilities(self, upright: Image) -> Tensor:
        """Over the scan's field of view, at the network's spacing."""
        how, options = self.plan.preparation, self.options
        image = torch.from_numpy(prepare(upright, how).array)
        size = working_grid(upright.geometry, how).size
        rim, window = rim_voxels(size, how.padding), self.window_for(size)
        mirror = self.plan.mirror_axes if options.mirror else ()
        if not (how.size_voxels and rim.any()):
            return probabilities(image, self.scorer, window, options.overlap, mirror, rim)
        found = probabilities(image, self.scorer, window, options.overlap, mirror)
        found = torch.cat(list(resized_slabs(found, as_triple(rim.sum(axis=1) + size))), dim=1)
        return found[:, *map(slice, rim[::-1, 0], (rim[:, 0] + size)[::-1])].contiguous()

    def trained_on(self, scan: Image) -> bool:
        upright = oriented(scan, self.plan.preparation.orientation)
        return content_checksum(upright) in self.training_checksums


def ensemble(members: Sequence[Segmenter]) -> Segmenter:
    """Their probabilities are averaged, on the finest of their grids."""
    first, *rest = sorted(members, key=lambda m: math.prod(m.plan.preparation.spacing_mm or ()))
    plans = (member.plan for member in members)
    if len({repr((p.channels, p.classes, p.preparation.orientation)) for p in plans}) > 1:
        raise UserError(
            "the folds differ in their channels, classes or orientation",
            remedy="train them again from one config, with --restart.",
        )
    whole = all(member.options.largest_component for member in members)
    return replace(
        first,
        options=first.options.model_copy(update={"largest_component": whole}),
        training_checksums=first.training_checksums.union(*(m.training_checksums for m in rest)),
        partners=tuple(rest),
    )


def _as_stored(upright: Volume, scan: Image) -> Volume:
    return type(upright)(oriented_like(upright, scan.geometry).array, scan.geometry)


def largest_components(indices: LabelMap) -> LabelMap:
    """Of each class, keep only the largest piece whose voxels share faces."""
    kept = np.zeros_like(indices.array)
    for index, box in enumerate(ndimage.find_objects(indices.array), start=1):
        if box is not None:
            pieces, _ = ndimage.label(indices.array[box] == index)
            kept[box][pieces == 1 + np.bincount(pieces.ravel())[1:].argmax()] = index
    return LabelMap(kept, indices.geometry)
