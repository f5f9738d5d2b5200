"""From a scan to a mask on the scan's own grid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import ndimage

from segnet.cases.classes import Classes
from segnet.config.plan import ModelPlan
from segnet.config.schema import Inference
from segnet.errors import UserError
from segnet.inference.sliding import probabilities
from segnet.model.networks import Scorer
from segnet.transforms.preparation import prepare
from segnet.transforms.resampling import resized_slabs
from segnet.volumes.geometry import as_triple
from segnet.volumes.orientation import oriented, oriented_like
from segnet.volumes.volume import Image, LabelMap, content_checksum, label_type


@dataclass(frozen=True)
class Segmenter:
    plan: ModelPlan
    scorer: Scorer  # In evaluation mode.
    options: Inference
    training_checksums: frozenset[str]
    partners: tuple["Segmenter", ...] = ()  # The other models of an ensemble.

    def segment(self, scan: Image) -> LabelMap:
        """A mask with the label values of the training data."""
        plan, options = self.plan, self.options
        upright = oriented(scan, plan.preparation.orientation)
        kind = label_type(0, len(plan.classes))
        with torch.inference_mode():
            found = self._probabilities(upright)
            for partner in self.partners:  # Each has planned its own spacing.
                theirs = resized_slabs(
                    partner._probabilities(upright), as_triple(found.shape[:0:-1])
                )
                found += torch.cat(list(theirs), dim=1)
            found /= 1 + len(self.partners)
            if not found.isfinite().all():  # The argmax of NaN would pass for background.
                raise FloatingPointError("the network gives scores that are not finite")
            # Probabilities, not labels, go back to the scan's grid: outlines stay smooth.
            slabs = resized_slabs(found, upright.geometry.size)
            winners = np.concatenate([s.max(dim=0).indices.numpy().astype(kind) for s in slabs])
        indices = LabelMap(winners, upright.geometry)
        if options.largest_component:
            indices = largest_components(indices)
        mask = Classes(plan.classes).to_values(oriented_like(indices, scan.geometry))
        return LabelMap(mask.array, scan.geometry)

    def _probabilities(self, scan: Image) -> torch.Tensor:
        plan, options = self.plan, self.options
        image = torch.from_numpy(prepare(scan, plan.preparation).array)
        mirror = plan.mirror_axes if options.mirror else ()
        return probabilities(image, self.scorer, plan.window_voxels, options.overlap, mirror)

    def trained_on(self, scan: Image) -> bool:
        upright = oriented(scan, self.plan.preparation.orientation)
        return content_checksum(upright) in self.training_checksums


def ensemble(members: Sequence[Segmenter]) -> Segmenter:
    """Their probabilities are averaged, on the finest of their grids."""
    first, *rest = sorted(members, key=lambda m: math.prod(m.plan.preparation.spacing_mm or ()))
    if (
        len(
            {
                repr((m.plan.channels, m.plan.classes, m.plan.preparation.orientation))
                for m in members
            }
        )
        > 1
    ):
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


def largest_components(indices: LabelMap) -> LabelMap:
    """Of each class, keep only the largest piece whose voxels share faces."""
    kept = np.zeros_like(indices.array)
    for index, box in enumerate(ndimage.find_objects(indices.array), start=1):
        if box is not None:
            pieces, _ = ndimage.label(indices.array[box] == index)
            kept[box][pieces == 1 + np.bincount(pieces.ravel())[1:].argmax()] = index
    return LabelMap(kept, indices.geometry)
