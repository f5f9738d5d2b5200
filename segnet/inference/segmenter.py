"""From a scan to a mask on the scan's own grid."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage

from segnet.cases.classes import Classes
from segnet.config.plan import ModelPlan
from segnet.config.schema import Inference
from segnet.inference.sliding import probabilities
from segnet.model.networks import Scorer
from segnet.transforms.preparation import prepare
from segnet.transforms.resampling import resized_slabs
from segnet.volumes.orientation import oriented, oriented_like
from segnet.volumes.volume import Image, LabelMap, content_checksum, label_type


@dataclass(frozen=True)
class Segmenter:
    plan: ModelPlan
    scorer: Scorer  # In evaluation mode.
    options: Inference
    training_checksums: frozenset[str]

    def segment(self, scan: Image) -> LabelMap:
        """A mask with the label values of the training data."""
        plan, options = self.plan, self.options
        upright = oriented(scan, plan.preparation.orientation)
        image = torch.from_numpy(prepare(upright, plan.preparation).array)
        mirror = plan.mirror_axes if options.mirror else ()
        kind = label_type(0, len(plan.classes))
        with torch.inference_mode():
            found = probabilities(image, self.scorer, plan.window_voxels, options.overlap, mirror)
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

    def trained_on(self, scan: Image) -> bool:
        upright = oriented(scan, self.plan.preparation.orientation)
        return content_checksum(upright) in self.training_checksums


def largest_components(indices: LabelMap) -> LabelMap:
    """Of each class, keep only the largest piece whose voxels share faces."""
    kept = np.zeros_like(indices.array)
    for index, box in enumerate(ndimage.find_objects(indices.array), start=1):
        if box is not None:
            pieces, _ = ndimage.label(indices.array[box] == index)
            kept[box][pieces == 1 + np.bincount(pieces.ravel())[1:].argmax()] = index
    return LabelMap(kept, indices.geometry)
