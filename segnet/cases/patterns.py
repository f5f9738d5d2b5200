"""Finding cases by `{case}` patterns, or from the files and folders that a user names."""

import glob
import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from segnet.cases.case import Case, Found, pair
from segnet.errors import UserError, listed
from segnet.volumes.formats import ITK_READERS, is_scan, stem


def find_cases(
    images: Mapping[str, Path],
    labels: Path | None = None,
    exclude: Sequence[str] = (),
    labels_needed: bool = True,
) -> list[Case]:
    """A file that fits several patterns belongs to the one that spells out most of its name."""
    matches = {
        pattern: _matches(pattern) for pattern in (*images.values(), *filter(None, [labels]))
    }
    owners: dict[Path, Path] = {}
    claims = [(p, file, name) for p, found in matches.items() for file, name in found.items()]
    for pattern, file, _ in sorted(claims, key=lambda claim: (len(claim[2]), claim[0] != labels)):
        owners.setdefault(file, pattern)

    def owned(pattern: Path) -> Found:
        return _by_case(
            pattern, {f: n for f, n in matches[pattern].items() if owners[f] == pattern}
        )

    if labels in images.values():
        raise UserError(
            f"images and labels have the same pattern, {labels}",
            remedy="give each its own, such as {case}.mhd and {case}_segmentation.mhd.",
        )
    by_channel = {channel: owned(pattern) for channel, pattern in images.items()}
    return pair(
        by_channel, owned(labels) if labels and (labels_needed or matches[labels]) else {}, exclude
    )


def cases_from_paths(paths: Sequence[Path], channel: str) -> list[Case]:
    """A case per file. Files of one name keep the part of their path that tells them apart."""
    files: list[Path] = []
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist", remedy="check the path.")
        inside = sorted(filter(is_scan, path.iterdir())) if path.is_dir() else [path]
        if not inside:
            raise UserError(
                f"{path} holds no scan", remedy=f"give files that end in {listed(ITK_READERS)}."
            )
        files += inside
    namesakes = defaultdict(list)
    # Not `resolve`: a link keeps its own name.
    for file in dict.fromkeys(Path(os.path.normpath(file.absolute())) for file in files):
        namesakes[stem(file).casefold()].append(file)
    cases = []
    for group in namesakes.values():
        shared = os.path.commonpath([file.parent for file in group])
        in_folder = Counter(file.parent for file in group)
        for file in group:
            last = stem(file) if in_folder[file.parent] == 1 else file.name
            name = (file.parent.relative_to(shared) / last).as_posix()
            cases.append(Case(name, {channel: file}))
    return cases


def _matches(pattern: Path) -> dict[Path, str]:
    """The files that fit, with their case names. As in a shell, hidden files do not."""
    pieces = re.split(r"(\{case\}|\*+)", pattern.as_posix())
    wildcard, expression = "", ""
    for literal, token in zip(pieces[::2], [*pieces[1::2], ""], strict=True):
        wildcard += glob.escape(literal) + ("*" if token and not (wildcard and not literal) else "")
        expression += re.escape(literal)
        if token == "{case}":
            expression += "(?P=case)" if "(?P<case>" in expression else "(?P<case>[^/]+)"
        elif token:
            expression += "[^/]*"
    files = (Path(name) for name in sorted(glob.glob(wildcard)))  # noqa: PTH207
    fits = ((file, re.fullmatch(expression, file.as_posix())) for file in files if is_scan(file))
    return {file: fit["case"] for file, fit in fits if fit}


def _by_case(pattern: Path, names: Mapping[Path, str]) -> Found:
    if not names:
        raise _nothing_fits(pattern)
    found: dict[str, Path] = {}
    for file, name in names.items():
        if found.setdefault(name, file) != file:
            raise UserError(
                f"two files fit {pattern} for case {name}",
                details=[str(found[name]), str(file)],
                remedy="make the pattern more exact.",
            )
    return found


def _nothing_fits(pattern: Path) -> UserError:
    folder = next(p for p in pattern.parents if not re.search(r"\{case\}|\*", str(p)))
    if folder.is_dir():
        names = sorted(file.name for file in folder.iterdir() if not file.name.startswith("."))
        finding = f"{folder} holds {listed(names) or 'nothing'}"
    else:
        finding = f"the folder {folder} does not exist"
    return UserError(
        f"no scan fits {pattern}",
        details=[finding],
        remedy=f"correct the pattern. Files must end in {listed(ITK_READERS)}, and a relative "
        "path in a config starts at the config's folder.",
    )
