"""The cases that a review lists, and their scans."""

from collections.abc import Sequence
from dataclasses import replace

from segnet.config.schema import Data
from segnet.data.case import TEST_PREFIX, Case, with_channel_order
from segnet.data.find import find_sets
from segnet.data.grids import channel_order
from segnet.data.load import stack_channels
from segnet.data.tags import check_same_patient
from segnet.errors import UserError
from segnet.io.formats import is_picture
from segnet.io.reading import read_image, read_tags
from segnet.review.view import ScanView
from segnet.stored.plan import Modality
from segnet.stored.reviewed import ReviewedFolder

_BY_TAG: dict[str | None, Modality] = {"CT": "ct", "PT": "pet", "MR": "mr"}


def cases_of(data: Data, folder: ReviewedFolder, channels: Sequence[str]) -> dict[str, Case]:
    """With their original labels. `channels` are the model's, whose masks lie on the first."""
    sets = find_sets(data.model_copy(update={"reviewed": None}), labels_needed=False)
    cases = [*sets.pool, *(replace(case, name=TEST_PREFIX + case.name) for case in sets.test)]
    places = {folder.path.resolve(), (folder.path / TEST_PREFIX).resolve()}
    if any(own.resolve() in places for own in {f.parent for case in cases for f in case.files}):
        raise UserError(
            f"{folder.path} holds scans or labels of the config, and review never changes those",
            remedy="set data.reviewed to a folder of its own.",
        )
    order = channels or (channel_order(cases) if data.trust_headers else [])
    return {case.name: case for case in with_channel_order(cases, order)}


def read_view(case: Case, data: Data) -> ScanView:
    if case.problem:
        raise UserError(
            f"{case.name} {case.problem.what}",
            details=case.problem.details,
            remedy=case.problem.remedy,
        )
    check_same_patient(case)
    parts = {name: read_image(path, case.series.get(name)) for name, path in case.images.items()}
    counts = {name: len(part.array) for name, part in parts.items()}
    said = {}
    for name, path in case.images.items():
        given = data.modality.get(name) if isinstance(data.modality, dict) else data.modality
        if kind := given or _BY_TAG.get(read_tags(path, case.series.get(name)).modality):
            said[name] = kind
    scan = stack_channels(parts, counts, case.images)
    return ScanView(scan, counts, said, is_picture(next(iter(case.images.values()))))
