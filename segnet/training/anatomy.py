"""What the labelled cases show of the classes, by which a teacher's guesses are judged."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from segnet.inference.pieces import Flags
from segnet.transforms.preprocess import PreprocessedCase
from segnet.volumes.geometry import Floats, Geometry, Triple, apply_map
from segnet.volumes.volume import cropped

# How far from its usual place a class may lie: in shares of the scan, and in deviations.
_LEAST_REACH, _DEVIATIONS = 0.15, 4


@dataclass(frozen=True)
class Anatomy:
    # By class, its centre in each case that holds it, in shares of the scan's x, y and z.
    centres: dict[int, Floats]
    cases: int

    @classmethod
    def of(cls, cases: Sequence[PreprocessedCase]) -> "Anatomy":
        centres: dict[int, list[Floats]] = {}
        for case in cases:
            for index, points in enumerate(case.points):
                if index and len(points):
                    centre = (points.mean(axis=0) + 0.5) / case.image.geometry.size
                    centres.setdefault(index, []).append(centre)
        return cls({index: np.array(own) for index, own in centres.items()}, len(cases))

    @property
    def place(self) -> Floats:
        """Of all classes together."""
        centres = [*self.centres.values()] or [np.full((1, 3), 0.5)]
        place: Floats = np.concatenate(centres).mean(axis=0)
        return place

    def lacks_a_class(self, case: PreprocessedCase) -> bool:
        """One that every labelled case holds."""
        usual = (index for index, own in self.centres.items() if len(own) == self.cases)
        return not all(len(case.points[index]) for index in usual)

    def is_usual_place(self, scan: Geometry, index: int, points_mm: Floats) -> Flags:
        """For each point. A class that lies anywhere, or that one case shows, has no such place."""
        centres = self.centres.get(index, np.empty((0, 3)))
        if len(centres) < 2:
            return np.ones(len(points_mm), bool)
        reach = np.maximum(_DEVIATIONS * centres.std(axis=0, ddof=1), _LEAST_REACH)
        shares = (apply_map(scan.to_indices, points_mm) + 0.5) / scan.size
        near: Flags = (np.abs(shares - centres.mean(axis=0)) <= reach).all(axis=1)
        return near


def region_of(
    case: PreprocessedCase, usual: Floats, voxels: int, patch: Triple
) -> PreprocessedCase:
    """The scan, or a box of that many voxels round its strokes or else the `usual` place."""
    size, spacing = np.array(case.image.geometry.size), case.image.geometry.spacing_mm
    if size.prod() <= voxels:
        return case
    field_mm = np.multiply(patch, spacing)
    shape = np.where(np.equal(patch, 1), field_mm.max(), field_mm) / spacing
    boxes = np.clip(np.rint(np.geomspace(1e-3, size.max(), 1000)[:, None] * shape), patch, size)
    box = boxes[max(int(np.sum(boxes.prod(axis=1) <= voxels)) - 1, 0)]
    middle = (Anatomy.of([case]).place if case.sparse else usual) * size
    start = np.clip(np.rint(middle - box / 2), 0, size - box)
    return replace(case, image=cropped(case.image, start, start + box))
