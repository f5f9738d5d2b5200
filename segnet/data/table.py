"""Cases from a CSV list, as people and spreadsheets save it."""

import csv
import difflib
import io
import logging
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from segnet.config.typed import odd_character, tidied
from segnet.config.values import expanded_path
from segnet.data.case import Case
from segnet.data.patterns import structure_files
from segnet.data.tags import real_id
from segnet.errors import UserError, refuse_together
from segnet.io.dicom_files import holds_dicom
from segnet.io.formats import header_of, is_scan
from segnet.runtime.files import read_text
from segnet.text import join_some, nfc, plural

log = logging.getLogger(__name__)

Row = Mapping[str, str]  # By column.
_OWN_COLUMNS = ("case", "label", "patient", "series", "set", "not_drawn")
# Without spaces and marks. Of the columns that a list has, the first that is named here counts.
_USUAL_NAMES = {
    "case": ("case", "cases", "caseid", "casename"),
    "image": ("image", "images"),
    "label": ("label", "labels", "mask", "masks", "seg", "segmentation"),
    "patient": (
        *("patient", "patientid", "patients", "patientno", "patientnr", "patientnumber", "patid"),
        *("subject", "subjectid", "participant", "participantid", "pid", "mrn", "patientname"),
    ),
    "set": ("set", "split", "subset", "partition", "datasplit"),
    "not_drawn": ("notdrawn", "undrawn", "structuresnotdrawn", "classesnotdrawn"),
}
_SETS = {"train": "training", "training": "training", "test": "test", "testing": "test"}
_SETS |= dict.fromkeys(["val", "valid", "validate", "validation", "dev", "tuning"], "validation")
_SETS |= {"tr": "training", "ts": "test", "holdout": "test", "inference": "test"}
_FORM = "the first row names the columns: case, image (or one per channel), and label."


def read_cases(path: Path, scans_needed: bool = True) -> list[Case]:
    headings, rows = _table(path)
    others = [name for name in headings if name and name not in _OWN_COLUMNS]
    channels = _channels(path, others, list(rows.values()))
    if rows and scans_needed and not channels:
        raise UserError(f"{path} has no column of scans", remedy=f"add one: {_FORM}")
    kept = {name: headings[name] for name in others if name not in channels}
    _warn_of_misspelt(path, kept, [name for name in _OWN_COLUMNS if name not in headings])
    lines: dict[str, int] = {}
    cases, mistakes = [], []
    for line, row in rows.items():
        try:
            case = _case(path, row, channels, kept)
            if lines.setdefault(case.name, line) != line:
                raise UserError(f"case {case.name} is already on line {lines[case.name]}")
            cases.append(case)
        except (UserError, ValueError) as error:
            mistakes.append(UserError(f"line {line}: {error}", remedy="correct these lines."))
    refuse_together(mistakes, f"{plural(len(mistakes), 'mistake')} in {path}")
    if not cases:
        raise UserError(f"{path} lists no case", remedy=f"add a row for each; {_FORM}")
    return sorted(cases, key=lambda case: case.name)


def _table(path: Path) -> tuple[dict[str, str], dict[int, Row]]:
    """The columns with their headings as they are spelt, and the rows by line.

    The header is the first row with a cell `case` among others; it shows the delimiter too.
    """
    lines = io.StringIO(tidied(read_text(path))).readlines()
    for number, line in enumerate(lines):
        for delimiter in ",;\t":
            spelt = [nfc(cell) for _, cells in _rows(path, [line], delimiter) for cell in cells]
            words = [word.lower() for word in spelt]
            columns = _with_own_names(words)
            if "case" in columns and len(list(filter(None, columns))) > 1:
                below = _rows(path, lines[number + 1 :], delimiter)
                columns = _with_set(columns, words, [cells for _, cells in below])
                rows = _by_column(path, columns, {number + 1 + n: c for n, c in below})
                return dict(zip(columns, spelt, strict=True)), rows
    raise UserError(f"{path} has no header with a column 'case'", remedy=f"add one: {_FORM}")


def _with_own_names(words: Sequence[str]) -> list[str]:
    columns, bare = list(words), [re.sub(r"[\W_]", "", word) for word in words]
    for own, names in _USUAL_NAMES.items():
        if own not in words and (found := next((name for name in names if name in bare), None)):
            columns[bare.index(found)] = own
    return columns


def _with_set(columns: list[str], words: Sequence[str], rows: Sequence[list[str]]) -> list[str]:
    """Under any name, a column of train and test says the sets. One of fold numbers does not."""

    def cells(place: int) -> set[str]:
        return {row[place].lower() for row in rows if place < len(row) and row[place]}

    if "set" in columns:
        place = columns.index("set")
        if words[place] == "set" or not all(map(str.isdecimal, cells(place))):
            return columns
        columns[place] = words[place]
    for place, name in enumerate(columns):
        if name not in _OWN_COLUMNS and cells(place) and cells(place) <= _SETS.keys():
            return [*columns[:place], "set", *columns[place + 1 :]]
    return columns


def _rows(path: Path, lines: Sequence[str], delimiter: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        return [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise UserError(f"{path} is no CSV file ({error})", remedy="save it as CSV.") from error


def _by_column(path: Path, columns: list[str], rows: Mapping[int, list[str]]) -> dict[int, Row]:
    if twice := [name for name in columns if name and columns.count(name) > 1]:
        raise UserError(f"{path} has two columns '{twice[0]}'", remedy="remove one.")
    for line, cells in rows.items():
        if any(cells[len(columns) :]):
            raise UserError(
                f"{path} line {line} has more cells than the header",
                remedy="put double quotes round a value that holds a comma or a semicolon.",
            )
    return {
        line: dict.fromkeys(columns, "") | dict(zip(columns, cells, strict=False))
        for line, cells in rows.items()
        if any(cells)
    }


def _channels(path: Path, others: Sequence[str], rows: Sequence[Row]) -> list[str]:
    """Beside `image`, no column is a channel: an earlier mask must never become an input."""

    def names_scans(column: str) -> bool:
        cells = (Path(row[column].replace("\\", "/")) for row in rows if row[column])
        return any(c.name and _is_scan_or_series(path.parent / c) for c in cells)

    if "image" not in others:
        return list(filter(names_scans, others))
    if unread := [name for name in others if name != "image" and names_scans(name)]:
        log.warning("%s: beside image, these columns are no channels: %s.", path, join_some(unread))
    return ["image"]


def _warn_of_misspelt(path: Path, kept: Mapping[str, str], absent: Sequence[str]) -> None:
    """The bar is high, since sex is no misspelling of set."""
    for name, heading in kept.items():
        for meant in difflib.get_close_matches(name, absent, n=1, cutoff=0.7):
            log.warning(
                "%s: the column %s is only copied into the scores. Did you mean '%s'?",
                path,
                heading,
                meant,
            )


def _is_scan_or_series(path: Path) -> bool:
    if is_scan(header_of(path)):
        return True
    return os.path.exists(path) and holds_dicom(path)  # noqa: PTH110  A note may be no name at all.


def _names(cell: str) -> tuple[str, ...]:
    """Also as a config or a script writes a list. A spreadsheet may have made 2.0 of 2."""
    names = (name.strip("[]'\" ") for name in re.split("[,;|\n]", nfc(cell)))
    return tuple(re.sub(r"^(-?\d+)\.0+$", r"\1", name) for name in names if name)


def _case(path: Path, row: Row, channels: Sequence[str], kept: Mapping[str, str]) -> Case:
    name, subset = nfc(row["case"]), row.get("set", "").lower()
    if not name or set(name) & set("/\\\n") or name.startswith("."):
        raise UserError(f"'{name}' cannot be a case's name, since its mask is named after it")
    if subset and subset not in _SETS:
        raise UserError(
            f"set is '{row['set']}', and must be training, validation, test or empty."
            + odd_character(subset)
        )
    images = {c: expanded_path(row[c], path.parent) for c in channels if row[c]}
    label = expanded_path(row["label"], path.parent) if row.get("label") else None
    if label in images.values():
        raise UserError(f"{row['label']} is both the scan and the label map")
    by_class = label is not None and "{class}" in str(label)
    problem = None
    if missing := [channel for channel in channels if channel not in images]:
        problem = UserError(
            f"has no file for '{join_some(missing)}' in {path}",
            remedy="add the missing files, or list these cases in data.exclude.",
        )
    return Case(
        name,
        images,
        None if by_class else label,
        structure_files(label) if label and by_class else {},
        series=dict.fromkeys(channels, row["series"]) if row.get("series") else {},
        patient=real_id(nfc(row.get("patient", ""))),
        subset=_SETS.get(subset),
        not_drawn=_names(row.get("not_drawn", "")),
        columns={heading: nfc(row[column]) for column, heading in kept.items()},
        problem=problem,
    )
