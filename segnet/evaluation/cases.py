"""The cases that `evaluate` scores, each with its predictions."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from segnet.config.schema import Data
from segnet.data.case import Case
from segnet.data.patients import patients_of
from segnet.data.patterns import files_fitting, find_cases
from segnet.errors import UserError
from segnet.evaluation.pairs import EvalCase, scored_against_itself
from segnet.io.class_files import CLASS, is_per_class
from segnet.io.dicom_files import is_segmentation
from segnet.io.formats import DICOM_SEG, is_scan, mask_extension, mask_stem
from segnet.text import join_some, nfc, plural
from segnet.volumes.notices import collect_notices

log = logging.getLogger(__name__)


def cases_of_patterns(predictions: Path, labels: Path, images: Path | None) -> list[EvalCase]:
    """Every label map needs a prediction."""
    pattern, labels = _as_pattern(predictions, "--predictions"), _as_pattern(labels, "--labels")
    labelled = find_cases({}, labels)
    by_class = _with_class_files(predictions, [case.name for case in labelled])
    patterns = {"prediction": pattern} if by_class is None else {}
    references = {(c.name, file.resolve()) for c in labelled for file in c.label_files}
    for name, file in _files(pattern).items() if by_class is None else ():
        if (name, file.resolve()) in references:
            raise scored_against_itself(file)
    patterns |= {"image": _as_pattern(images, "--images")} if images else {}
    cases = find_cases(patterns, labels)
    if by_class is not None:
        cases = [_with_mask(case, by_class, predictions) for case in cases]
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
    names = [own_name(case) if own_name else case.name for case in cases]
    found, paired = _by_name(folder, names, own_name is not None), []
    if own_name and any(len(files) > 1 for files in found.values()):
        log.info("Of a case's masks in several formats, the one that was saved last is scored")
        found = {name: [max(own, key=_saved_at)] for name, own in found.items() if own}
    for case in (case for case in cases if case.label_files):
        mask, problem = _one(found, own_name(case) if own_name else case.name, folder)
        case = replace(case, problem=case.problem or problem)
        paired.append(EvalCase(case, mask, own=own_name is not None))
    return paired


def without_masks(
    cases: Sequence[Case], folder: Path, own_name: Callable[[Case], str]
) -> list[str]:
    """The labelled cases that have no mask in a folder of segnet's."""
    found = _by_name(folder, list(map(own_name, cases)), own=True)
    return [case.name for case in cases if case.label_files and not found.get(own_name(case))]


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
            remedy="give a folder of CASE.EXT or CASE/CLASS.EXT files, or write {case} where the "
            "case's name stands.",
        )
    return path / "{case}.*"


def _files(pattern: Path) -> dict[str, Path]:
    return {case.name: case.images["file"] for case in find_cases({"file": pattern})}


def _by_name(place: Path, names: Iterable[str], own: bool = False) -> dict[str, list[Path]]:
    """Another tool's folder beside a case's file may hold anything, so there the file counts."""
    if is_per_class(place):
        return {name: _class_files(Path(str(place).replace("{case}", name))) for name in names}
    if "{case}" in str(place):
        return {name: [file] for name, file in _files(place).items()}
    found = defaultdict(list)
    for file in sorted(place.iterdir()) if place.is_dir() else ():
        if is_scan(file) or (file.suffix.lower() == DICOM_SEG and is_segmentation(file)):
            found[nfc(mask_stem(file))].append(file)
    for name in names:
        if (own or name not in found) and (place / name).is_dir():
            found[name] += _class_files(place / name / f"{CLASS}.*")
    return found


def _class_files(pattern: Path) -> list[Path]:
    """The pattern of one case if it finds a file; with .* at its end, one for each format."""
    files = files_fitting(pattern)
    if not pattern.name.endswith(".*"):
        return [pattern] if files else []
    endings = sorted({mask_extension(file) for file in files})
    return [pattern.with_name(pattern.name[:-2] + ending) for ending in endings]


def _with_class_files(place: Path, names: Sequence[str]) -> dict[str, list[Path]] | None:
    """None unless some case has a file for each structure."""
    if "{case}" in str(place) and not is_per_class(place):
        return None
    found = _by_name(place, names)
    some = is_per_class(place) or any(is_per_class(mask) for own in found.values() for mask in own)
    return found if some else None


def _with_mask(case: Case, found: dict[str, list[Path]], place: Path) -> Case:
    if not case.label_files:
        return case
    mask, problem = _one(found, case.name, place)
    return replace(
        case, images={**case.images, "prediction": mask}, problem=case.problem or problem
    )


def _saved_at(mask: Path) -> int:
    return max(
        f.stat().st_mtime_ns for f in (files_fitting(mask) if is_per_class(mask) else [mask])
    )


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
