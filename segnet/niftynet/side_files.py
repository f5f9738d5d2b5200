"""NiftyNet's two-column lists, read and written in its formats."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from segnet.data.case import Found
from segnet.errors import UserError
from segnet.niftynet.paths import located
from segnet.runtime.files import read_text
from segnet.runtime.own_files import write_keeping_others
from segnet.text import nfc

_PHASES = ("training", "validation", "inference", "all")
_NO_HEADER = "correct the line; the file has no header."


def read_phases(path: Path) -> dict[str, str]:
    """The phase of each subject in dataset_split.csv."""
    phases = {}
    for place, subject, phase in _rows(path, "training, validation or inference"):
        if phase.lower() not in _PHASES:
            raise UserError(
                f"{place}: '{phase}' is none of training, validation and inference",
                remedy=_NO_HEADER,
            )
        phases[subject] = phase.lower()
    return phases


def read_files(path: Path) -> Found:
    """The file of each subject in a `csv_file`."""
    files: dict[str, Path] = {}
    for place, subject, written in _rows(path, "a path"):
        if set(subject) & set("/\\\0"):
            raise UserError(
                f"{place}: '{subject}' cannot be an id, since its mask is named after it",
                remedy="put the id first, and the path second.",
            )
        if not files and not set(written) & set("./\\") and not located(written).exists():
            raise UserError(f"{place}: '{written}' is no path", remedy=_NO_HEADER)
        files[subject] = located(written)
    return files


def write_list(path: Path, rows: Mapping[str, object]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows.items())
    write_keeping_others(path, text.getvalue())


def _rows(path: Path, second: str) -> Iterator[tuple[str, str, str]]:
    """Where each row stands, and its two cells. Spreadsheets also part them by ; or a tab."""
    seen: dict[str, int] = {}
    for number, line in enumerate(io.StringIO(read_text(path), newline=None), start=1):
        place = f"{path} line {number}"
        if not line.strip().strip(',;"\t '):
            continue
        if len(cells := _cells(line)) != 2:
            raise UserError(
                f"{place}: expected a subject id, a comma, and {second}", remedy=_NO_HEADER
            )
        subject = nfc(cells[0])
        if seen.setdefault(subject, number) != number:
            raise UserError(
                f"{place}: subject {subject} is already on line {seen[subject]}",
                remedy="list each subject once.",
            )
        yield place, subject, cells[1]
    if not seen:
        raise UserError(f"{path} is empty", remedy="restore it, or remove it.")


def _cells(line: str) -> list[str]:
    """The first mark after the id parts the cells."""
    mark = re.match(r'\s*(?:"[^"]*")?[^,;\t]*([,;\t])', line)
    delimiter = mark[1] if mark else ","
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return []
    return [cell.strip() for cell in cells if cell.strip()]
