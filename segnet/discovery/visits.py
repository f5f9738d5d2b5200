"""Cases whose name takes two folders, as in patient/visit/image.nii. No pattern can say that."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from segnet.data.case import Case
from segnet.data.names import names_cohort, names_patient, names_visit
from segnet.discovery.layout import SETS, set_of
from segnet.discovery.pairing import Pairing, best_pairing
from segnet.discovery.patterns import cases_of
from segnet.discovery.picks import Picks
from segnet.discovery.scans import RoleFinder

_DEEPEST = 5
_LEAST_PATIENTS = 5  # Fewer folders that lend their names to their files are likelier diagnoses.
_CHANNEL = r"(?i)ct|mri?|pet|flair|adc|dwi|t[12](w|c|ce|gd)?"


def visit_cases(
    root: Path, texts: Mapping[Path, str], roles: RoleFinder, plain: Pairing | None, picks: Picks
) -> list[Case]:
    """Empty if the `plain` pairing finds as many cases, and their names tell their patients."""
    least = plain.paired if plain else 0
    best: tuple[Pairing, dict[str, tuple[str, str]]] | None = None
    for folders, joined in _joinings(texts):
        pairing = best_pairing(joined, roles)
        if not pairing or pairing.paired < (best[0].paired + 1 if best else least):
            continue
        visits = {
            name: _patient_and_visit(name, folders.get(files[0], ()))
            for by_case in pairing.images.values()
            for name, files in by_case.items()
        }
        several = len({patient for patient, _ in visits.values()}) < len(visits)
        told = all(visit.startswith(patient) for patient, visit in visits.values())
        if (pairing.paired > least or (several and not told)) and _are_visits(visits.values()):
            best = pairing, visits
    if best is None:
        return []
    return [
        replace(
            case,
            patient=best[1][case.name][0] if case.name in best[1] else None,
            subset=set_of(case.files[0].relative_to(root).as_posix()),
        )
        for case in cases_of(best[0], root, picks)
    ]


def _joinings(texts: Mapping[Path, str]) -> Iterator[tuple[dict[Path, list[str]], dict[Path, str]]]:
    """The paths with one or two folders joined to what follows them, and these folders."""
    parts = {file: text.split("/") for file, text in texts.items()}
    for count in (1, 2):
        for start in range(_DEEPEST):
            end = start + count
            folders = {file: own[start:end] for file, own in parts.items() if len(own) > end}
            if all(len({own[n] for own in folders.values()}) > 1 for n in range(count)):
                joined = {
                    file: "/".join([*own[:start], "_".join(own[start : end + 1]), *own[end + 1 :]])
                    for file, own in parts.items()
                    if file in folders
                }
                yield folders, joined


def _patient_and_visit(name: str, folders: Collection[str]) -> tuple[str, str]:
    """Both are empty if the name does not go from the folders into what follows them."""
    start = "_".join(folders) + "_"
    if not name.startswith(start):
        return "", ""
    own = (folder for folder in folders if folder.lower() not in SETS and not names_visit(folder))
    return "_".join(own), name.removeprefix(start)


def _are_visits(cases: Collection[tuple[str, str]]) -> bool:
    """As against site/patient. In doubt they are, since that inflates no score."""
    sizes, visits = Counter(patient for patient, _ in cases), {visit for _, visit in cases}
    if "" in sizes or len(sizes) < 2 or all(re.fullmatch(_CHANNEL, visit) for visit in visits):
        return False
    if all(map(names_visit, visits)) or all(map(names_patient, sizes)):
        return True
    if all(map(names_patient, visits)) or all(map(names_cohort, sizes)):
        return False
    if all(visit.startswith(patient) for patient, visit in cases):  # Such as benign/benign_1.
        return len(sizes) >= max(*sizes.values(), _LEAST_PATIENTS)
    # Studies have more patients than visits, and fewer sites than patients in each.
    repeat = len(visits) <= len(cases) / 2
    return len(sizes) >= max(*sizes.values(), 2 if repeat else 3)
