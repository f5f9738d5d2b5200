"""Cases from a CSV list, as people and spreadsheets save it."""

import csv
import io
import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from segnet.config.values import expanded_path
from segnet.data.case import Case
from segnet.data.patterns import structure_files
from segnet.errors import UserError, refuse_together
from segnet.io.dicom_files import holds_dicom
from segnet.io.formats import is_scan
from segnet.runtime.files import read_text
from segnet.text import did_you_mean, join_some, nfc, plural

log = logging.getLogger(__name__)

Row = Mapping[str, str]  # By column.
_OWN_COLUMNS = ("case", "label", "patient", "series", "set")
_SYNONYMS = {"cases": "case", "images": "image", "labels": "label"}
_LABEL_NAMES = ("mask", "masks", "seg", "segmentation")  # Only where no column is called label.
_SETS = {"train": "training", "training": "training", "test": "test", "testing": "test"}
_SETS |= dict.fromkeys(["val", "valid", "validation"], "validation")
_FORM = "the first row names the columns: case, image (or one per channel), and label."


def read_cases(path: Path) -> list[Case]:
    columns, rows = _table(path)
    channels = _channels(path, columns, list(rows.values()))
    lines: dict[str, int] = {}
    cases, mistakes = [], []
    for line, row in rows.items():
        try:
            case = _case(path, row, channels)
            if lines.setdefault(case.name, line) != line:
                raise UserError(f"case {case.name} is already on line {lines[case.name]}")
            cases.append(case)
        except (UserError, ValueError) as error:
            mistakes.append(UserError(f"line {line}: {error}", remedy="correct these lines."))
    refuse_together(mistakes, f"{plural(len(mistakes), 'mistake')} in {path}")
    if not cases:
        raise UserError(f"{path} lists no case", remedy=f"add a row for each; {_FORM}")
    _warn_of_shared_labels(path, cases)
    return sorted(cases, key=lambda case: case.name)


def _warn_of_shared_labels(path: Path, cases: Sequence[Case]) -> None:
    """It may be meant, for registered scans, but is more often a row that was copied."""
    uses = Counter(case.label for case in cases if case.label)
    if shared := [case.name for case in cases if case.label and uses[case.label] > 1]:
        log.warning("%s: these cases share a label map: %s", path, join_some(shared))


def _table(path: Path) -> tuple[list[str], dict[int, Row]]:
    """The header is the first row with a cell `case` among others; it shows the delimiter too."""
    lines = io.StringIO(read_text(path), newline=None).readlines()
    for number, line in enumerate(lines):
        for delimiter in ",;\t":
            words = [cell.lower() for _, cells in _rows(path, [line], delimiter) for cell in cells]
            columns = [_SYNONYMS.get(word, word) for word in words]
            if "case" in columns and len(list(filter(None, columns))) > 1:
                if "label" not in columns:
                    columns = ["label" if name in _LABEL_NAMES else name for name in columns]
                below = _rows(path, lines[number + 1 :], delimiter)
                return columns, _by_column(path, columns, {number + 1 + n: c for n, c in below})
    raise UserError(f"{path} has no header with a column 'case'", remedy=f"add one: {_FORM}")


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


def _channels(path: Path, columns: Sequence[str], rows: Sequence[Row]) -> list[str]:
    """Beside `image`, no column is a channel: an earlier mask must never become an input."""
    others = [name for name in columns if name and name not in _OWN_COLUMNS]

    def names_scans(column: str) -> bool:
        cells = (Path(row[column].replace("\\", "/")) for row in rows if row[column])
        return any(is_scan(c) or (c.name and _is_series(path.parent / c)) for c in cells)

    channels = ["image"] if "image" in others else list(filter(names_scans, others))
    if rows and not channels:
        raise UserError(f"{path} has no column of scans", remedy=f"add one: {_FORM}")
    if unused := [name for name in others if name not in channels]:
        absent = [name for name in _OWN_COLUMNS if name not in columns]
        hints = "".join(did_you_mean(name, absent) for name in unused)
        log.warning("%s: these columns are not used: %s.%s", path, join_some(unused), hints)
    return channels


def _is_series(path: Path) -> bool:
    return os.path.exists(path) and holds_dicom(path)  # noqa: PTH110  A note may be no name at all.


def _case(path: Path, row: Row, channels: Sequence[str]) -> Case:
    name, subset = nfc(row["case"]), row.get("set", "").lower()
    if not name or set(name) & set("/\\\n") or name.startswith("."):
        raise UserError(f"'{name}' cannot be a case's name, since its mask is named after it")
    if subset and subset not in _SETS:
        raise UserError(f"set is '{row['set']}', and must be training, validation, test or empty")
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
        patient=row.get("patient") or None,
        subset=_SETS.get(subset),
        problem=problem,
    )
