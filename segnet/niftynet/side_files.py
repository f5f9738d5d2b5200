"""The files that NiftyNet keeps in model_dir, read and written in its formats."""

import csv
import io
import re
from collections.abc import Mapping
from pathlib import Path

from segnet.errors import UserError
from segnet.files import read_text, write_bytes, write_text

Lines = dict[str, tuple[float, ...]]
_PHASES = ("training", "validation", "inference", "all")


def read_reference(path: Path) -> Lines:
    """Histogram landmarks and label mappings: a name and its numbers on each line."""
    lines: Lines = {}
    for number, line in enumerate(read_text(path).splitlines() if path.exists() else [], start=1):
        try:
            if words := line.split():
                lines[words[0]] = tuple(map(float, words[1:]))
        except ValueError:
            raise UserError(
                f"{path} line {number}: expected a name and numbers",
                remedy="remove the file, and training will compute it anew.",
            ) from None
    return lines


def add_to_reference(path: Path, new: Lines) -> None:
    old = read_reference(path)
    if old | new == old:
        return
    if old:
        write_bytes(path.with_name(f"{path.name}.backup"), path.read_bytes())
    rows = (" ".join([name, *map(str, numbers)]) for name, numbers in (old | new).items())
    write_text(path, "".join(f"{row}\n" for row in rows))


def read_phases(path: Path) -> dict[str, str]:
    """The phase of each subject in dataset_split.csv; empty if there is no such file."""
    phases = {}
    text = re.sub("[;\t]", ",", read_text(path)) if path.exists() else ""  # As spreadsheets save.
    for number, row in enumerate(csv.reader(text.splitlines(), skipinitialspace=True), start=1):
        cells = [cell.strip() for cell in row if cell.strip()]
        if not cells:
            continue
        if len(cells) != 2 or cells[1].lower() not in _PHASES or cells[0] in phases:
            raise UserError(
                f"{path} line {number}: expected a new subject id, a comma, and training, "
                "validation or inference",
                remedy="correct the line; the file has no header.",
            )
        phases[cells[0]] = cells[1].lower()
    if path.exists() and not phases:
        raise UserError(f"{path} is empty", remedy="restore it, or remove it to use all subjects.")
    return phases


def write_inferred(folder: Path, masks: Mapping[str, Path]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(masks.items())
    write_text(folder / "inferred.csv", text.getvalue())
