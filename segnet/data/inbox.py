"""The cases in the files and folders that `infer` is given, and their names."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from segnet.data.case import Case
from segnet.data.scans import Scan, label_words, role_of, scans_in
from segnet.errors import UserError
from segnet.io.dicom_files import holds_dicom, is_dicom
from segnet.io.formats import extensions, header_of, is_picture, is_scan, stem
from segnet.text import join_some
from segnet.volumes.notices import collect_notices

log = logging.getLogger(__name__)


def cases_from_paths(paths: Sequence[Path], channel: str, series: str | None = None) -> list[Case]:
    """A case is named by its path in the given folder, and more of it if others have that name."""
    names: dict[Path, Path] = {}
    for given in paths:
        path = Path(os.path.normpath(given.absolute()))  # Not `resolve`: a link keeps its own name.
        for scan in _scans_at(path, series):
            names.setdefault(scan, scan.relative_to(path if path in scan.parents else scan.parent))
    namesakes = defaultdict(list)
    for scan, name in names.items():
        namesakes[(name.parent / _stem(scan)).as_posix().casefold()].append(scan)
    cases = []
    for group in namesakes.values():
        shared = os.path.commonpath([scan.parents[len(names[scan].parts) - 1] for scan in group])
        in_folder = Counter(scan.parent for scan in group)
        for scan in group:
            last = _stem(scan) if in_folder[scan.parent] == 1 else scan.name
            cases.append(Case((scan.parent.relative_to(shared) / last).as_posix(), {channel: scan}))
    if twice := [name for name, uses in Counter(case.name for case in cases).items() if uses > 1]:
        raise UserError(
            f"two scans would both be named {twice[0]}",
            remedy="give the folder that holds them all, or segment them into two folders.",
        )
    return cases


def _stem(scan: Path) -> str:
    return scan.stem if scan.suffix.lower() == ".dcm" and scan.is_file() else stem(scan)


def _scans_at(path: Path, series: str | None) -> list[Path]:
    if not path.is_dir():  # One that is missing is listed with the other bad files.
        return [header_of(path)]
    found = scans_in(path)
    dicom = [scan for scan in found if scan.is_dicom]
    files = [scan.path for scan in found if not scan.is_dicom and scan.path.parent != path]
    # Those that lie in the folder itself were asked for, whatever they are.
    direct = [entry for entry in path.iterdir() if is_scan(entry) and not entry.is_dir()]
    has_volumes = any(scan.path.is_dir() for scan in dicom) or not all(
        map(is_picture, direct + files)
    )
    kept = direct + _without_label_maps(files, dicom, path, has_volumes)
    if _is_the_scan(path, dicom, kept, series):
        return [path]
    if scans := sorted([*kept, *_dicom_entries(path, dicom, series)]):
        return scans
    if holds_dicom(path):  # Its reader says what it holds instead.
        return [path]
    raise UserError(
        f"{path} holds no scan",
        remedy=f"give folders of DICOM files, or files that end in {', '.join(extensions())}.",
    )


def _without_label_maps(
    files: Sequence[Path], dicom: Sequence[Scan], inbox: Path, has_volumes: bool
) -> list[Path]:
    """Patients' folders also hold masks, and pictures that are previews of their volumes."""
    places = {file: file.relative_to(inbox) for file in files}
    exports = {top for scan in dicom for top in scan.path.relative_to(inbox).parts[:1]}
    # A word that all of a patient's files have, as in MSK_001, is no sign.
    fewest = {top: label_words(top) for top in exports}
    for place in places.values():
        count = label_words(place.as_posix())
        fewest[place.parts[0]] = min(fewest.get(place.parts[0], count), count)
    kept, left = [], []
    for file, place in places.items():
        top = place.parts[0]
        is_preview = is_picture(file) and has_volumes
        in_labels = label_words(top) and not any(map(str.isdigit, top))
        is_named = in_labels or label_words(place.as_posix()) > fewest[top]
        if is_preview or (is_named and not _is_image(file)):
            left.append(place)
        else:
            kept.append(file)
    if left:
        log.info("Passed over, as label maps or previews (%d): %s", len(left), join_some(left))
    return kept


def _is_image(file: Path) -> bool:
    """A scan may be named ct_roi, or lie in seg_study. One that is passed over leaves no row."""
    try:
        with collect_notices():
            return role_of(file) == "image"
    except UserError:  # Then only its name can tell.
        return False


def _is_the_scan(
    folder: Path, dicom: Sequence[Scan], files: Sequence[Path], series: str | None
) -> bool:
    """A given folder is one scan if slices lie in it, or one DICOM volume and nothing else."""
    if any(scan.path == folder for scan in dicom):
        return True
    if (
        series
        and len(dicom) > 1
        and not files
        and len(set(map(_study, dicom))) == 1
        and not _fitting(dicom, series)
    ):
        return True  # A patient's folder that lacks the series, as its reader will say.
    if any(is_dicom(entry) for entry in folder.iterdir() if not entry.name.startswith(".")):
        return _has_one(dicom, series) and all(label_words(file.name) for file in files)
    return False


def _dicom_entries(folder: Path, dicom: Sequence[Scan], series: str | None) -> Iterator[Path]:
    """A folder in it is one scan, unless it holds several studies or several whole files."""
    entries = defaultdict(list)
    for scan in dicom:
        entries[folder / scan.path.relative_to(folder).parts[0]].append(scan)
    studies = {_study(scan) for own in entries.values() for scan in _fitting(own, series)}
    for entry, own in entries.items():
        in_folders = any(scan.path.is_dir() for scan in own)
        if not _fitting(own, series) and all(_study(scan) in studies for scan in own):
            log.warning("%s is passed over: data.series fits another series of its study", entry)
        elif (
            any(scan.path == entry for scan in own)
            or _has_one(own, series)
            or (in_folders and len({_study(scan) for scan in own}) == 1)
        ):
            yield entry
        else:
            yield from _dicom_entries(entry, own, series)


def _has_one(scans: Sequence[Scan], series: str | None) -> bool:
    """Whether they are one patient's, and reading their folder gives one volume."""
    if not all(scan.dicom for scan in scans):
        return len(scans) == 1
    patients = {scan.dicom.tags.patient_id for scan in scans if scan.dicom}
    meant = _fitting(scans, series) or scans
    volumes = {s.path if s.path.is_file() else s.dicom.uid for s in meant if s.dicom}
    return len(patients) == len(volumes) == 1


def _fitting(scans: Sequence[Scan], series: str | None) -> list[Scan]:
    if not series or not scans:
        return []
    from segnet.io.dicom_scans import matching_scans  # pydicom is imported only if there is DICOM.

    known = [scan.dicom for scan in scans if scan.dicom]
    return [Scan(one.path, one) for one in matching_scans(known, series)]


def _study(scan: Scan) -> object:
    return (scan.dicom.tags.patient_id, scan.dicom.study_uid) if scan.dicom else scan.path
