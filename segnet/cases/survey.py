"""The look at every labelled case that comes before planning: headers, and whole label maps."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from segnet.cases.case import Case, for_each
from segnet.cases.classes import Classes, Counts, count_values, settle_classes
from segnet.config.schema import Data
from segnet.errors import UserError, counted, crossed, listed
from segnet.volumes.geometry import Geometry
from segnet.volumes.orientation import oriented, oriented_like
from segnet.volumes.reading import read_header, read_label_map
from segnet.volumes.volume import LabelMap, content_checksum, cropped

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class SurveyedCase:
    case: Case
    channels: tuple[int, ...]  # In each of its files.
    geometry: Geometry  # The scan's grid, in the orientation of the config.
    labels: LabelMap  # The part of that grid in which something is drawn.
    counts: Counts
    checksum: str  # Of the label map.

    @property
    def name(self) -> str:
        return self.case.name


@dataclass(frozen=True)
class Survey:
    cases: Sequence[SurveyedCase]
    channels: dict[str, int]
    classes: Classes


def survey(cases: Sequence[Case], data: Data, threads: int) -> Survey:
    seen = for_each(cases, lambda case: _look_at(case, data), threads)
    usual = Counter(case.channels for case in seen).most_common(1)[0][0]
    for_each(seen, lambda case: _check_channels(case, usual), 1)
    classes = settle_classes(
        {case.name: case.counts for case in seen},
        {case.name: case.label for case in cases},
        data.classes,
        data.num_classes,
    )
    return Survey(seen, dict(zip(cases[0].images, usual, strict=True)), classes)


def check_training_classes(seen: Survey, training: Sequence[str]) -> None:
    """A class that only validation cases hold cannot be learnt."""

    def drawn(cases: Iterable[SurveyedCase]) -> set[str]:
        values, classes = {value for case in cases for value in case.counts}, seen.classes
        return {name for name in classes.foreground_names if values & set(classes.values[name])}

    learnt = drawn(case for case in seen.cases if case.name in training)
    if not learnt:
        raise UserError(
            "nothing is drawn in any training case",
            remedy="check data.labels, or choose other cases in data.validation.",
        )
    if missing := sorted(drawn(seen.cases) - learnt):
        log.warning("only validation cases hold class %s: it cannot be learnt.", listed(missing))


def read_labels_on(case: Case, scan: Geometry, trust_headers: bool) -> LabelMap:
    """The case's label map, on exactly the grid of its scan."""
    if case.label is None:
        raise UserError("has no label map")
    labels = read_label_map(case.label)
    if trust_headers:
        labels = oriented_like(labels, scan)
    if labels.geometry.size != scan.size:
        raise UserError(
            f"the label map has {crossed(labels.geometry.size)} voxels, the image "
            f"{crossed(scan.size)}  {case.label}",
            remedy="export each label map on its image's grid.",
        )
    if trust_headers and not scan.matches(labels.geometry):
        raise UserError(
            f"the label map's header puts it elsewhere than the image  {case.label}",
            details=[f"image:     {scan}", f"label map: {labels.geometry}"],
            remedy="export each label map on its image's grid; if only its header is wrong, set "
            "data.trust_headers: false to pair the two voxel by voxel.",
        )
    return LabelMap(labels.array, scan)


def _look_at(case: Case, data: Data) -> SurveyedCase:
    headers = [read_header(path) for path in case.images.values()]
    labels = oriented(read_labels_on(case, headers[0][0], data.trust_headers), data.orientation)
    return SurveyedCase(
        case,
        tuple(channels for _, channels in headers),
        labels.geometry,
        _drawn_part(labels),
        count_values(labels),
        content_checksum(labels),
    )


def _drawn_part(labels: LabelMap) -> LabelMap:
    drawn = labels.array != 0
    x, y, z = (np.flatnonzero(drawn.any(axis=others)) for others in ((0, 1), (0, 2), (1, 2)))
    box = ([x[0], y[0], z[0]], [x[-1] + 1, y[-1] + 1, z[-1] + 1]) if x.size else ([0] * 3, [1] * 3)
    part = cropped(labels, *box)
    return LabelMap(part.array.copy(), part.geometry)  # A copy lets go of the whole map.


def _check_channels(case: SurveyedCase, usual: tuple[int, ...]) -> None:
    for path, own, expected in zip(case.case.images.values(), case.channels, usual, strict=True):
        if own != expected:
            raise UserError(
                f"has {counted(own, 'channel')} where the others have {expected}  {path}",
                remedy="give every case the same channels, or list these in data.exclude.",
            )
