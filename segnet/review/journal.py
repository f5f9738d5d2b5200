"""Edits that are on the disk at once, ahead of their mask, which can take seconds to write.

Each line holds a box's whole new content. So replaying one that the mask has already is harmless.
"""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from segnet.errors import UserError
from segnet.review.drawing import Patch
from segnet.review.palette import BACKGROUND, Palette, Runs, Values
from segnet.stored.reviewed import ReviewRecord


class _Line(BaseModel):
    box: list[tuple[int, int]]
    runs: list[int]
    classes: dict[int, Values]  # By code, since the next server has a palette of its own.
    record: ReviewRecord | None


class Journal:
    def __init__(self, path: Path, palette: Palette) -> None:
        self._path, self._palette = path, palette

    def add(self, patch: Patch, record: ReviewRecord | None) -> None:
        codes = (code for code in patch.runs.distinct() if code > BACKGROUND)
        line = _Line(
            box=[(side.start, side.stop) for side in patch.box],
            runs=patch.runs.flat(),
            classes={code: self._palette.entries[code] for code in codes},
            record=record,
        )
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("ab") as file:
            # The line before may have been cut by a kill or a full disk.
            file.write(f"\n{line.model_dump_json()}".encode())
            file.flush()
            os.fsync(file.fileno())

    def entries(self, shape: tuple[int, ...]) -> Iterator[tuple[Patch, ReviewRecord | None]]:
        for text in self._path.read_bytes().splitlines() if self._path.exists() else ():
            try:
                line = _Line.model_validate_json(text)
            except ValueError:  # It was cut, so the page was never told that it was saved.
                continue
            if any(end > side for (_, end), side in zip(line.box, shape, strict=True)):
                raise UserError(
                    f"{self._path} holds edits of a larger scan",
                    remedy="put the scan back that they were made on, or delete that file.",
                )
            codes = {code: self._palette.code(values) for code, values in line.classes.items()}
            numbers = np.array([codes.get(code, code) for code in line.runs[::2]], np.uint16)
            runs = Runs(numbers, np.array(line.runs[1::2], np.uint32))
            yield Patch(tuple(slice(*ends) for ends in line.box), runs), line.record

    def clear(self) -> None:
        self._path.unlink(missing_ok=True)
