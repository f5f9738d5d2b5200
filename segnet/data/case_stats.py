"""All that checks and planner need to know of a case, from one reading of its files."""

import hmac
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from segnet.data.cache import Cache, file_states
from segnet.data.case import Case
from segnet.data.class_stats import ClassStats, class_stats
from segnet.data.edges import edge_strengths
from segnet.data.grids import finer_grid
from segnet.data.labels import ReadOptions
from segnet.data.load import looks_like_labels, read_case, read_finer_labels, read_maps
from segnet.data.modality import PERCENTILES, guess_modality, sampled_values
from segnet.data.tags import check_same_patient, check_wanted_series
from segnet.errors import UserError
from segnet.labels.layering import Overlap, overlaps_in
from segnet.labels.scheme import Counts, LabelScheme, count_values
from segnet.labels.sparsity import Sparsity, sparsity_of
from segnet.stored.plan import Modality
from segnet.volumes.geometry import Geometry
from segnet.volumes.notices import Notice, collect_notices, warn
from segnet.volumes.volume import Image, LabelMap, content_checksum

_MOST_STRUCTURES = 2000


class CaseStats(BaseModel):
    model_config = ConfigDict(frozen=True)

    channels: tuple[int, ...]  # In each of the case's files.
    geometry: Geometry  # In the orientation of the config.
    intensities: tuple[tuple[float, float], ...]  # The `PERCENTILES` of each channel.
    zeros: tuple[float, ...]  # The share of each channel that is exactly 0.
    guesses: tuple[Modality, ...]  # What the values of each channel look like.
    scan_checksum: str
    modalities: tuple[str | None, ...] = ()  # Of each image file, as DICOM spells it.
    patient_hash: str | None = None  # Of the DICOM PatientID, with the cache's salt.
    label_checksum: str = ""
    plain_checksum: str = ""  # Where ignored voxels have a class too: as if they had only that.
    finer_grid: Geometry | None = None  # Of labels that the scan's grid would shrink.
    finer_checksum: str = ""
    map_checksums: tuple[str, ...] = ()
    counts: dict[int, int] = {}
    structures: tuple[ClassStats, ...] = ()
    overlaps: tuple[Overlap, ...] = ()
    sparsity: Sparsity = Sparsity()
    edge_strengths: tuple[float, ...] = ()  # Only where headers are not trusted.
    looks_like_labels: bool = False
    repeats_labels: bool = False  # Beside real scans, a channel is the label map itself.
    notices: tuple[Notice, ...] = ()


def case_stats(case: Case, reading: ReadOptions, cache: Cache) -> CaseStats:
    if case.problem:
        raise case.problem
    try:
        sources = [file_states(path) for path in case.files]
    except UserError:  # Reading says the same, and what is wrong with the case's other files.
        return _measure(case, reading, cache.salt)
    names = [list(case.images), list(case.structures), case.series, *case.maps]
    options = replace(reading, scheme=replace(reading.scheme, regions={}))
    return cache.get(
        ".json",
        [sources, names, options, case.allow_unusual, cache.salt.hex()],
        lambda: _measure(case, reading, cache.salt).model_dump_json().encode(),
        lambda path: CaseStats.model_validate_json(path.read_bytes()),
    )


def _measure(case: Case, reading: ReadOptions, salt: bytes) -> CaseStats:
    with collect_notices() as notices:
        tags = check_same_patient(case)
        scan, labels, channels = read_case(case, reading)
        if labels:
            check_wanted_series(case)
        maps = read_maps(case, scan.geometry, reading)
        masks = [one for one in scan.array if looks_like_labels(Image(one[None], scan.geometry))]
        if is_mask := looks_like_labels(scan):
            warn("these scans have so few values that they may be blank, or masks", case.name)
        elif masks:
            warn("a channel has so few values that it may be blank, or a mask", case.name)
    some = sampled_values(scan)
    counts = count_values(labels) if labels else {}
    # Labels on another grid than the scan's always get a notice, so most need no second look.
    grid = finer_grid(case, scan.geometry, reading) if labels and notices else None
    if finer := grid and read_finer_labels(case, grid, reading):
        counts = dict.fromkeys(count_values(finer), 1) | counts  # Thin classes may lie only there.
    sparsity = sparsity_of(labels, reading.scheme) if labels else Sparsity()
    # The borders of strokes and of skipped slices are no edges of the scan.
    has_edges = not reading.trust_headers and not sparsity.is_sparse
    return CaseStats(
        channels=channels,
        geometry=scan.geometry,
        intensities=np.percentile(some, PERCENTILES, axis=1).T.tolist(),
        zeros=(some == 0).mean(axis=1).tolist(),
        guesses=tuple(map(guess_modality, some)),
        scan_checksum=content_checksum(scan),
        modalities=tags.modalities,
        patient_hash=_salted(tags.patient_id, salt),
        label_checksum=content_checksum(labels) if labels else "",
        plain_checksum=_plain_checksum(labels, reading.scheme) if labels else "",
        finer_grid=grid,
        finer_checksum=content_checksum(finer) if finer else "",
        map_checksums=tuple(map(content_checksum, maps.values())),
        counts=counts,
        structures=tuple(_class_stats(scan, labels, counts, reading.scheme)) if labels else (),
        overlaps=tuple(overlaps_in(labels, counts, reading.scheme.ignored)) if labels else (),
        sparsity=sparsity,
        edge_strengths=edge_strengths(scan, labels) if labels and has_edges else (),
        looks_like_labels=is_mask,
        repeats_labels=not is_mask and any(_same_region(one, labels) for one in masks),
        notices=tuple(notices),
    )


def _plain_checksum(labels: LabelMap, scheme: LabelScheme) -> str:
    if not labels.overlaps or any(
        len(own) > 2 or scheme.ignored not in own for own in labels.overlaps.values()
    ):
        return ""
    array = labels.array.copy()
    for code, own in labels.overlaps.items():
        array[labels.array == code] = own[own[0] == scheme.ignored]
    return content_checksum(LabelMap(array, labels.geometry))


def _same_region(channel: NDArray[np.float32], labels: LabelMap | None) -> bool:
    return bool(labels and channel.any() and np.array_equal(channel != 0, labels.array != 0))


def _salted(patient_id: str | None, salt: bytes) -> str | None:
    return hmac.digest(salt, patient_id.encode(), "sha256").hex() if patient_id else None


def _class_stats(
    scan: Image, labels: LabelMap, counts: Counts, scheme: LabelScheme
) -> Iterator[ClassStats]:
    """A value that is in no class yet counts as one of its own."""
    if len(unknown := scheme.unknown_values(counts)) <= _MOST_STRUCTURES:
        values = {**scheme.values, **{f" {value}": (value,) for value in unknown}}
        yield from class_stats(scan, labels, replace(scheme, values=values))
