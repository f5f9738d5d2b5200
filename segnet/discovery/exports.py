"""The layout of a DICOM export, from the links between its labels and its series."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from segnet.data.case import Case
from segnet.data.patterns import find_cases
from segnet.discovery.layout import Layout, Patterns, absolute_patterns, set_of
from segnet.discovery.references import Link

_KIND = "DICOM series, and the RTSTRUCT or SEG objects that refer to them"


def export_layout(root: Path, links: Sequence[Link]) -> Layout:
    """Patterns where these find the same cases, since they also find those that are added."""
    places = _naming_places([link.scan.path for link in links])
    top = Path(os.path.commonpath(places))
    names = ["_".join(p.relative_to(top).parts).removesuffix(".dcm") or "case" for p in places]
    uses, numbers = Counter(names), Counter[str]()
    cases = []
    for link, place, name in zip(links, places, names, strict=True):
        numbers[name] += 1
        cases.append(
            Case(
                name if uses[name] == 1 else f"{name}_{numbers[name]}",
                {"image": link.scan.path},
                link.labels.file,
                series={"image": link.scan.series} if link.scan.series else {},
                subset=set_of(place.relative_to(root).as_posix()),
            )
        )
    if patterns := _patterns(root, cases):
        return Layout(_KIND, [(patterns, "training")], has_series=True)
    return Layout.of_cases(_KIND, cases, has_series=True)


def _naming_places(paths: Sequence[Path]) -> list[Path]:
    """For each series, the highest folder that holds no other. Tags never go into a name."""
    holding = Counter(place for path in paths for place in (path, *path.parents))
    return [
        next((place for place in reversed(path.parents) if holding[place] == 1), path)
        for path in paths
    ]


def _patterns(root: Path, cases: Sequence[Case]) -> Patterns | None:
    if any(case.series or case.subset != "training" for case in cases):
        return None
    images = _pattern(root, {case.name: case.images["image"] for case in cases})
    labels = _pattern(root, {case.name: case.label_files[0] for case in cases})
    if not images or not labels:
        return None
    patterns = Patterns({"image": images}, labels)
    found = find_cases(*absolute_patterns(patterns, root))
    labelled = {(case.name, *case.files) for case in found if case.label and not case.problem}
    is_same = labelled == {(case.name, *case.files) for case in cases}
    return patterns if is_same and not any(case.problem for case in found) else None


def _pattern(root: Path, paths: dict[str, Path]) -> str | None:
    """The one that all the paths follow, if need be with * for the numbers of a UID or a date."""
    texts = {
        re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", "{case}", p.relative_to(root).as_posix())
        for name, p in paths.items()
    }
    if len(texts) > 1:
        texts = {re.sub(r"\d+([.-]\d+)*", "*", text) for text in texts}
    text = texts.pop()
    return text if not texts and "{case}" in text else None
