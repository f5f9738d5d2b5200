"""Finding cases by patterns, in which {case}, {class} and * stand for parts of a path."""

import glob
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from pathlib import Path

from segnet.config.typed import odd_character
from segnet.data.case import Case, Found, pair
from segnet.errors import UserError
from segnet.io.class_files import class_of_file
from segnet.io.dicom_files import holds_dicom, is_dicom, is_segmentation
from segnet.io.formats import extensions, header_of, is_scan
from segnet.text import join_some, nfc

_TOKEN = r"\{case\}|\{class\}|\*+"

Matches = dict[Path, str]  # Each file's case name.


def find_cases(
    images: Mapping[str, Path],
    labels: Path | None = None,
    labels_needed: bool = True,
    others: Iterable[Path] = (),
) -> list[Case]:
    """A file that fits several patterns belongs to the one that spells out most of its path.

    The files of the `others` are only kept from being taken for images or labels.
    """
    if labels in images.values():
        raise UserError(
            f"images and labels have the same pattern, {labels}",
            remedy="give each its own, such as {case}.mhd and {case}_segmentation.mhd.",
        )
    matches = {p: _matches(p) for p in (*filter(None, [labels]), *images.values(), *others)}
    by_class = labels is not None and "{class}" in str(labels)
    if labels and by_class:
        _leave_images(matches, labels)
    owners: dict[Path, Path] = {}
    claims = [(p, file, name) for p, found in matches.items() for file, name in found.items()]
    for pattern, file, _ in sorted(claims, key=lambda claim: -_spelt_out(claim[0], claim[2])):
        owners.setdefault(file, pattern)
    owned = {p: {f: n for f, n in found.items() if owners[f] == p} for p, found in matches.items()}
    for pattern in (*images.values(), *([labels] if labels and labels_needed else [])):
        if not owned[pattern]:
            raise _nothing_fits(pattern)
    problems: dict[str, UserError] = {}
    channels = {name: _by_case(p, owned[p], problems) for name, p in images.items()}
    if labels and by_class:
        names = {name for found in channels.values() for name in found}
        return pair(channels, {}, _by_structure(labels, owned[labels], names, problems), problems)
    return pair(channels, _by_case(labels, owned[labels], problems) if labels else {}, {}, problems)


def structure_files(pattern: Path) -> Found:
    """The masks of one case, by the names that stand for {class}."""
    problems: dict[str, UserError] = {}
    found = _by_structure(pattern, _matches(pattern), (), problems)
    for problem in problems.values():
        raise problem
    return found.get("", {})


def files_fitting(pattern: Path) -> list[Path]:
    return list(_matches(pattern))


def fits(pattern: Path, path: Path) -> bool:
    return _fit(pattern, path) is not None


def _matches(pattern: Path) -> Matches:
    """As in a shell, hidden files do not fit."""
    root = _root(pattern)
    *folders, _ = pattern.relative_to(root).parts
    exact = (glob.escape(f) if f.isascii() and not re.search(_TOKEN, f) else "*" for f in folders)
    wildcard = "/".join([*exact, "*"])  # Only a first sieve: the expression decides.
    files = (root / name for name in sorted(glob.glob(wildcard, root_dir=root)))  # noqa: PTH207
    tried = ((file, _fit(pattern, file)) for file in files)
    dicom = _is_no_slice if pattern.name.endswith(".*") else holds_dicom
    names_img = pattern.name.lower().endswith((".img", ".img.gz"))  # Else its header is the scan.
    return {
        file: fit.groupdict().get("case", "")
        for file, fit in tried
        if fit and (is_scan(header_of(file) if names_img else file) or dicom(file))
    }


def _is_no_slice(file: Path) -> bool:
    if not is_dicom(file):
        return False
    from segnet.io.dicom_scans import is_whole_scan  # pydicom is slow to load.

    return is_segmentation(file) or is_whole_scan(file)


def _fit(pattern: Path, file: Path, case_length: int | None = None) -> re.Match[str] | None:
    return _expression(pattern, case_length).fullmatch(nfc(file.as_posix()))


@lru_cache
def _expression(pattern: Path, case_length: int | None) -> re.Pattern[str]:
    text, ending = nfc(pattern.as_posix()), ""
    if found := re.search(f"(?i)({_any_extension()}|\\.dcm|\\.\\*)$", text):
        text, choices = text[: found.start()], re.escape(found[0])
        if found[0] == ".*":
            # The .seg of Slicer's extension is no part of a case's name.
            whole = r"(?<!\.seg\.nrrd)" if text.endswith("}") else ""
            choices = rf"\.seg\.nrrd|\.dcm|(?:{_any_extension()}){whole}"
        ending = f"(?i:{choices})"
    expression = ""
    for piece in re.split(f"({_TOKEN})", text):
        if piece in ("{case}", "{class}"):
            name = piece[1:-1]
            length = f"{{{case_length}}}" if case_length and name == "case" else "+"
            expression += (
                f"(?P={name})" if f"(?P<{name}>" in expression else f"(?P<{name}>[^/]{length})"
            )
        else:
            expression += "[^/]*" if piece.startswith("*") else re.escape(piece)
    return re.compile(expression + ending)


def _any_extension() -> str:
    return "|".join(map(re.escape, extensions()))


def _spelt_out(pattern: Path, name: str = "") -> int:
    """Characters before the extension. A name's repetitions count, as they are not free."""
    text = re.sub(f"(?i)({_any_extension()}|\\.\\*)$", "", str(pattern))
    return len(re.sub(_TOKEN, "", text)) + max(text.count("{case}") - 1, 0) * len(name)


def _leave_images(matches: dict[Path, Matches], labels: Path) -> None:
    """With {case}.nii and {case}_{class}.nii, p_01.nii is an image, as there is no case p."""
    names = {name for p, found in matches.items() if p != labels for name in found.values()}
    lengths = {len(name) for name in names}
    images = {file for p, found in matches.items() if p != labels for file in found}
    for file in matches[labels].keys() & images:
        if not _structure(labels, file, names, lengths):
            del matches[labels][file]


def _structure(
    pattern: Path, file: Path, cases: Collection[str], lengths: Collection[int]
) -> re.Match[str] | None:
    """Of the ways to cut a file's name into case and class, the one that gives a known case."""
    tried = (_fit(pattern, file, length) for length in sorted(lengths, reverse=True))
    return next((fit for fit in tried if fit and fit["case"] in cases), None)


def _by_structure(
    pattern: Path, files: Matches, cases: Collection[str], problems: dict[str, UserError]
) -> dict[str, Found]:
    found: dict[str, dict[str, Path]] = defaultdict(dict)
    lengths = {len(name) for name in cases}
    for file in files:
        if fit := _structure(pattern, file, cases, lengths) or _fit(pattern, file):
            name = fit.groupdict().get("case", "")
            if (other := found[name].setdefault(class_of_file(fit["class"]), file)) != file:
                problems[name] = _two_files(pattern, other, file)
    return dict(found)


def _by_case(pattern: Path, files: Matches, problems: dict[str, UserError]) -> Found:
    found: dict[str, Path] = {}
    for file, name in files.items():
        if found.setdefault(name, file) != file:
            problems.setdefault(name, _two_files(pattern, found[name], file))
    return found


def _two_files(pattern: Path, one: Path, other: Path) -> UserError:
    return UserError(
        f"two files fit {pattern}",
        details=[str(one), str(other)],
        remedy="make the pattern more exact. For DICOM, let it name each case's folder.",
    )


def _root(pattern: Path) -> Path:
    return next(p for p in pattern.parents if not re.search(_TOKEN, str(p)))


def _nothing_fits(pattern: Path) -> UserError:
    folder = _root(pattern)
    if folder.is_dir():
        names = sorted(file.name for file in folder.iterdir() if not file.name.startswith("."))
        finding = f"{folder} holds {join_some(names) or 'nothing'}"
    else:
        finding = f"the folder {folder} does not exist"
    return UserError(
        f"no scan fits {pattern}",
        details=[finding, *filter(None, [odd_character(str(pattern)).strip()])],
        remedy=f"correct the pattern. It must name folders of DICOM files, or files that end in "
        f"{', '.join(extensions())}. A relative path in a config starts at the config's folder.",
    )
