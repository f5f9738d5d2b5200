"""Pairing each RTSTRUCT or SEG with the series that it refers to, wherever the two lie."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from segnet.data.patterns import fits
from segnet.data.tags import real_id
from segnet.discovery.picks import Picks, flag, offer
from segnet.errors import UserError
from segnet.io.dicom_objects import LabelObject, label_object
from segnet.io.dicom_scans import DicomScan, matching_scans
from segnet.text import plural

log = logging.getLogger(__name__)

KINDS = {True: "rtstruct", False: "dicom-seg"}  # By whether it holds contours.
_NEWEST, _EVERY_SERIES = "newest", ".*"
_MOST_OFFERED = 10


@dataclass(frozen=True, eq=False)
class Link:
    labels: LabelObject
    scans: Sequence[DicomScan]  # More than one, if the references do not tell.
    is_direct: bool  # It names the series, and does not just share its frame of reference.

    @property
    def scan(self) -> DicomScan:
        return self.scans[0]


def links_of(
    root: Path, files: Sequence[Path], scans: Sequence[DicomScan], picks: Picks
) -> list[Link]:
    """Of the objects and the series that the flags leave."""
    by_uid, by_frame = defaultdict(list), defaultdict(list)
    for scan in _picked_scans(root, scans, picks):
        by_uid[scan.uid].append(scan)
        by_frame[scan.tags.frame_of_reference or ""].append(scan)
    links = []
    for file in files:
        try:
            labels = label_object(file)
        except UserError as error:
            log.warning("%s", error.what)
            continue
        tags = labels.tags
        named = [scan for uid in labels.drawn_on for scan in by_uid[uid]]
        near = by_frame[tags.frame_of_reference] if tags.frame_of_reference else []
        own = real_id(tags.patient_id)
        fitting = [s for s in named or near if not own or real_id(s.tags.patient_id) in (own, None)]
        # A reference to another patient's series is kept, so that `check` names it.
        if (fitting or named) and _is_picked(root, labels, picks.labels):
            links.append(Link(labels, _nearest(file, fitting or named), bool(named)))
    return links


def settled(root: Path, links: Sequence[Link], picks: Picks) -> list[Link]:
    """One object for each series, and one series for each object."""
    for link in links:
        if len({scan.uid for scan in link.scans}) > 1:
            raise offer(
                f"{link.labels.file} is ambiguous: its references fit several series",
                _series_flags(link.scans),
            )
    by_scan: dict[object, list[Link]] = defaultdict(list)
    for link in links:
        by_scan[link.scan.path, link.scan.uid].append(link)
    groups = [_best(root, own, picks.labels) for own in by_scan.values()]
    if not picks.series and not picks.images:
        _refuse_several_kinds_of_scan(root, [own[0].scan for own in groups])
    if disputed := [own for own in groups if len(own) > 1]:
        raise offer(
            f"{root} is ambiguous: {len(disputed)} of its labelled series have several RTSTRUCT "
            "or SEG objects",
            _label_flags(root, groups, picks),
            [f"{o.labels.file.relative_to(root)}  '{o.labels.title}'" for o in disputed[0][:8]],
        )
    return [own[0] for own in groups]


def _picked_scans(root: Path, scans: Sequence[DicomScan], picks: Picks) -> Sequence[DicomScan]:
    if picks.images:
        scans = [
            scan
            for scan in scans
            if any(
                fits(root / p, at) for p in picks.images for at in (scan.path, *scan.path.parents)
            )
        ]
    if not picks.series:
        return scans
    of_modality = [scan for scan in scans if scan.tags.modality == picks.series]
    return of_modality or matching_scans(scans, picks.series)


def _is_picked(root: Path, labels: LabelObject, picks: Sequence[str]) -> bool:
    kinds = [pick for pick in picks if pick in KINDS.values()]
    others = [p for p in picks if p not in (*kinds, _NEWEST) and not (root / p).is_file()]
    if kinds and KINDS[labels.is_contours] not in kinds:
        return False
    return not others or any(p == labels.title or fits(root / p, labels.file) for p in others)


def _nearest(file: Path, scans: Sequence[DicomScan]) -> list[DicomScan]:
    """Anonymisers repeat UIDs, and exports hold copies. Those of one series are told by place."""
    shared = [len(Path(os.path.commonpath([file, scan.path])).parts) for scan in scans]
    return [scan for scan, depth in zip(scans, shared, strict=True) if depth == max(shared)]


def _best(root: Path, links: Sequence[Link], picks: Sequence[str]) -> list[Link]:
    """Of one series' objects. A file that is named settles its own series, and no other."""
    named = [link for link in links if link.labels.file.relative_to(root).as_posix() in picks]
    direct = named or [link for link in links if link.is_direct] or links
    copies: dict[object, Link] = {}
    for link in direct:
        copies.setdefault((link.labels.uid, link.labels.file.stat().st_size), link)
    last = max(link.labels.made for link in direct)
    return [link for link in copies.values() if _NEWEST not in picks or link.labels.made == last]


def _refuse_several_kinds_of_scan(root: Path, scans: Sequence[DicomScan]) -> None:
    """One study's CT and PET are no two cases of one task, unless the user says so."""
    top = os.path.commonpath([scan.path for scan in scans])
    groups = defaultdict(list)
    for scan in scans:
        groups[scan.path.relative_to(top).parts[:1], scan.tags.patient_id].append(scan)
    for own in groups.values():
        in_studies = Counter(study for study, _ in {(s.study_uid, s.description) for s in own})
        if len({scan.tags.modality for scan in own}) > 1 or max(in_studies.values()) > 1:
            raise offer(
                f"{root} is ambiguous: a patient has labels on several kinds of series",
                [*_series_flags(own), f"{flag('series', _EVERY_SERIES)}  # Each is a case"],
            )


def _series_flags(scans: Sequence[DicomScan]) -> Iterator[str]:
    modalities = Counter(scan.tags.modality for scan in scans)
    descriptions = Counter(scan.description for scan in scans)
    for scan in scans[:_MOST_OFFERED]:
        modality = scan.tags.modality
        if modality and len(modalities) > 1:
            yield flag("series", modality)
        if modalities[modality] > 1:
            is_telling = scan.description and descriptions[scan.description] < len(scans)
            yield flag("series", scan.description if is_telling else scan.uid)


def _label_flags(root: Path, groups: Sequence[Sequence[Link]], picks: Picks) -> list[str]:
    """For the first series in dispute. Where a flag does not settle all, `init` asks again."""
    objects = next([link.labels for link in own] for own in groups if len(own) > 1)
    if len({own.is_contours for own in objects}) > 1:
        return [flag("labels", kind) for kind in KINDS.values()]
    answers = []
    for own in objects[:_MOST_OFFERED]:
        path = own.file.relative_to(root).as_posix()
        # A title or a pattern leaves out the series that have no such object, so most must.
        for pick in filter(None, (own.title, _in_any_case(root, own.file, objects))):
            counts = [sum(_is_picked(root, o.labels, [pick]) for o in group) for group in groups]
            if max(counts) == 1 and sum(counts) > max(len(groups) / 2, 1):
                answers.append(f"{flag('labels', pick)}  # {plural(sum(counts), 'case')}")
                break
        else:
            answers.append(f"{flag('labels', path)}  # For this series alone")
    if len({own.made for own in objects}) > 1 and _NEWEST not in picks.labels:
        answers.append(f"{flag('labels', _NEWEST)}  # The last that was saved for each series")
    return answers


def _in_any_case(root: Path, file: Path, rivals: Sequence[LabelObject]) -> str:
    """Its path, with * for each part that does not tell it from its rivals."""
    parts = file.relative_to(root).parts
    others = [own.file.relative_to(root).parts for own in rivals]
    same = (all(own[n : n + 1] == (part,) for own in others) for n, part in enumerate(parts))
    return "/".join("*" if is_same else part for part, is_same in zip(parts, same, strict=True))
