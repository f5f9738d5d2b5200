"""All that checks and planner need to know of a case, from one reading of its files."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from pydantic import BaseModel, ConfigDict

from segnet.cases.cache import Cache, fingerprint
from segnet.cases.case import Case
from segnet.cases.classes import Classes, Counts, count_values
from segnet.cases.labels import read_labels
from segnet.cases.maps import read_maps
from segnet.cases.problems import Several
from segnet.cases.scans import looks_like_labels, stack_channels
from segnet.cases.shapes import PERCENTILES, Structure, structures_in
from segnet.config.schema import Data
from segnet.errors import UserError
from segnet.volumes.geometry import Geometry
from segnet.volumes.orientation import oriented
from segnet.volumes.reading import read_image
from segnet.volumes.remarks import Remark, collecting, warn
from segnet.volumes.volume import Image, LabelMap, content_checksum

_READING_KEYS = {
    *("classes", "num_classes", "aliases", "priority", "ignore_label"),
    *("trust_headers", "orientation"),
}
_MOST_STRUCTURES = 2000


class Facts(BaseModel):
    model_config = ConfigDict(frozen=True)

    channels: tuple[int, ...]  # In each of the case's files.
    geometry: Geometry  # In the orientation of the config.
    intensities: tuple[tuple[float, float], ...]  # The `PERCENTILES` of each channel.
    zeros: tuple[float, ...]  # The share of each channel that is exactly 0.
    scan_checksum: str
    label_checksum: str = ""
    map_checksums: tuple[str, ...] = ()
    counts: dict[int, int] = {}
    structures: tuple[Structure, ...] = ()
    remarks: tuple[Remark, ...] = ()


def facts_of(case: Case, data: Data, cache: Cache) -> Facts:
    if case.problem:
        raise case.problem
    try:
        sources = [fingerprint(path) for path in case.files]
    except UserError:  # Reading says the same, and what is wrong with the case's other files.
        return _look_at(case, data)
    names = [list(case.images), list(case.structures), case.series, *case.maps]
    return cache.get(
        ".json",
        [sources, names, data.model_dump(include=_READING_KEYS)],
        lambda: _look_at(case, data).model_dump_json().encode(),
        lambda path: Facts.model_validate_json(path.read_bytes()),
    )


def read_case(case: Case, data: Data) -> tuple[Image, LabelMap | None, tuple[int, ...]]:
    """Scan and labels in the config's orientation, and the number of channels in each file."""
    problems: list[UserError] = []
    parts, scan, labels = {}, None, None
    for name, path in case.images.items():
        with _noting(problems):
            parts[name] = read_image(path, case.series.get(name))
    channels = {name: len(part.array) for name, part in parts.items()}
    if not problems:
        with _noting(problems):
            scan = stack_channels(parts, channels, case.images)
    if case.label_files:
        with _noting(problems):
            labels = read_labels(case, scan.geometry if scan else None, data)
    if problems or scan is None:
        raise Several(problems)
    labels = oriented(labels, data.orientation) if labels else None
    return oriented(scan, data.orientation), labels, tuple(channels.values())


@contextmanager
def _noting(problems: list[UserError]) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        problems += error.parts if isinstance(error, Several) else [error]


def _look_at(case: Case, data: Data) -> Facts:
    with collecting() as remarks:
        scan, labels, channels = read_case(case, data)
        maps = read_maps(case, scan.geometry, data)
        if looks_like_labels(scan):
            warn("these scans have so few values that they may be blank, or masks", case.name)
        elif any(looks_like_labels(Image(one[None], scan.geometry)) for one in scan.array):
            warn("a channel has so few values that it may be blank, or a mask", case.name)
    some = scan.array.reshape(len(scan.array), -1)[:, :: (scan.array[0].size // 20_000) | 1]
    counts = count_values(labels) if labels else {}
    return Facts(
        channels=channels,
        geometry=scan.geometry,
        intensities=np.percentile(some.astype(float), PERCENTILES, axis=1).T.tolist(),
        zeros=(some == 0).mean(axis=1).tolist(),
        scan_checksum=content_checksum(scan),
        label_checksum=content_checksum(labels) if labels else "",
        map_checksums=tuple(map(content_checksum, maps.values())),
        counts=counts,
        structures=tuple(_structures(scan, labels, counts, data)) if labels else (),
        remarks=tuple(remarks),
    )


def _structures(scan: Image, labels: LabelMap, counts: Counts, data: Data) -> Iterator[Structure]:
    declared = Classes.declared(data)
    if len(strays := declared.strays(counts)) <= _MOST_STRUCTURES:
        values = {**declared.values, **{f" {value}": (value,) for value in strays}}
        yield from structures_in(scan, labels, Classes(values, declared.ignored))
