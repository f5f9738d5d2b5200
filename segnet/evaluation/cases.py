"""The cases that `evaluate` scores, each with its predictions."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from segnet.config.schema import Data
from segnet.data.case import Case
from segnet.data.patients import patients_of
from segnet.data.patterns import find_cases
from segnet.errors import UserError
from segnet.evaluation.pairs import EvalCase, scored_against_itself
from segnet.io.dicom_files import is_segmentation
from segnet.io.formats import DICOM_SEG, is_scan, mask_stem
from segnet.text import join_some, nfc, plural
from segnet.volumes.notices import collect_notices

log = logging.getLogger(__name__)


def cases_of_patterns(
    predictions: Path, labels: Path, images: Path | None, compare: Path | None
) -> list[EvalCase]:
    """Every label map needs a prediction."""
    patterns = {"prediction": _as_pattern(predictions, "--predictions")}
    patterns |= {"compared": _as_pattern(compare, "--compare")} if compare else {}
    labels = _as_pattern(labels, "--labels")
    references = {
        (c.name, file.resolve()) for c in find_cases({}, labels) for file in c.label_files
    }
    for name, file in (item for p in patterns.values() for item in _files(p).items()):
        if (name, file.resolve()) in references:
            raise scored_against_itself(file)
    patterns |= {"image": _as_pattern(images, "--images")} if images else {}
    cases = find_cases(patterns, labels)
    if spare := [
        case.name for case in cases if "prediction" in case.images and not case.label_files
    ]:
        log.warning(
            "%s with no label map left out: %s", plural(len(spare), "prediction"), join_some(spare)
        )
    return [
        EvalCase(
            replace(case, images={n: file for n, file in case.images.items() if n == "image"}),
            case.images.get("prediction", predictions),
            case.images.get("compared"),
        )
        for case in cases
        if case.label_files
    ]


def cases_with_masks(
    cases: Sequence[Case], folder: Path, own_name: Callable[[Case], str] | None = None
) -> list[EvalCase]:
    """`own_name` gives the name of the mask that segnet wrote, if these are its masks."""
    if bare := [case.name for case in cases if not case.label_files]:
        if len(bare) == len(cases):
            raise UserError(
                "none of these cases has a label map",
                remedy="name them in data.test.labels, or choose other cases with --cases.",
            )
        log.warning("%s with no label map left out: %s", plural(len(bare), "case"), join_some(bare))
    found, paired = _by_name(folder), []
    if own_name and any(len(files) > 1 for files in found.values()):
        log.info("Of a case's masks in several formats, the one that was saved last is scored")
        found = {
            name: [max(own, key=lambda f: f.stat().st_mtime_ns)] for name, own in found.items()
        }
    for case in (case for case in cases if case.label_files):
        mask, problem = _one(found, own_name(case) if own_name else case.name, folder)
        case = replace(case, problem=case.problem or problem)
        paired.append(EvalCase(case, mask, own=own_name is not None))
    return paired


def with_compared(cases: Sequence[EvalCase], folder: Path) -> list[EvalCase]:
    found, paired = _by_name(folder), []
    for one in cases:
        mask, problem = _one(found, one.name, folder)
        source = replace(one.source, problem=one.source.problem or problem)
        paired.append(replace(one, source=source, compared=mask))
    return paired


def with_patients(cases: Sequence[EvalCase], data: Data) -> list[EvalCase]:
    """Grouped as for the split, since an interval counts patients and not scans."""
    with collect_notices():
        patients = patients_of([case.source for case in cases if not case.source.problem], data)
    return [replace(c, source=replace(c.source, patient=patients.get(c.name))) for c in cases]


def _as_pattern(path: Path, option: str) -> Path:
    if "{case}" in str(path):
        return path
    if not path.is_dir():
        raise UserError(
            f"{option} {path} is no folder, and no pattern",
            remedy="give a folder of CASE.EXT files, or write {case} where the case's name stands.",
        )
    return path / "{case}.*"


def _files(pattern: Path) -> dict[str, Path]:
    if "{class}" in str(pattern):
        raise UserError(
            f"{pattern}: only labels can have a file for each structure",
            remedy="give one prediction for each case, with a value for each class.",
        )
    return {case.name: case.images["file"] for case in find_cases({"file": pattern})}


def _by_name(place: Path) -> dict[str, list[Path]]:
    if "{case}" in str(place):
        return {name: [file] for name, file in _files(place).items()}
    found = defaultdict(list)
    for file in sorted(place.iterdir()) if place.is_dir() else ():
        if is_scan(file) or (file.suffix.lower() == DICOM_SEG and is_segmentation(file)):
            found[nfc(mask_stem(file))].append(file)
    return found


def _one(found: dict[str, list[Path]], name: str, place: Path) -> tuple[Path, UserError | None]:
    match found.get(name, []):
        case [file]:
            return file, None
        case []:
            remedy = "run net_segment infer for these cases, or correct the path."
            return place, UserError(f"has no prediction in {place}", remedy=remedy)
        case files:
            names = join_some(file.name for file in files)
            return place, UserError(f"has several predictions: {names}", remedy="keep one.")
