"""A case's files in `data.reviewed`. No mask is replaced for long without a version being kept."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from segnet.data.case import Case
from segnet.data.reviewed import with_reviewed
from segnet.io.reading import files_of_scan
from segnet.review.history import History
from segnet.stored.reviewed import ReviewedFolder, ReviewRecord, write_note

_SECONDS_PER_VERSION = 120


class SavedMask:
    def __init__(self, folder: ReviewedFolder, case: Case, found: Sequence[Path]) -> None:
        """`found` are the masks that had the case's name at the start, in whatever format."""
        self._folder, self._case, self._own = folder, case, folder.mask(case.name)
        self._candidates = list(dict.fromkeys([self._own, *found]))
        self.history = History(folder.history(case.name))
        self._known, self._next_version = self._state(), 0.0

    @property
    def files(self) -> list[Path]:
        return [file for file in self._candidates if file.exists()]

    @property
    def was_changed_elsewhere(self) -> bool:
        return self._state() != self._known

    def as_labels(self, mask: Path | None = None) -> Case:
        """The case as `train` sees it, or as it would with that mask."""
        case = replace(self._case, problem=None)
        (case,) = with_reviewed([case], {case.name: [mask] if mask else self.files})
        if case.problem:
            raise case.problem
        return case

    def record(self) -> ReviewRecord | None:
        return (self._folder.record(self._case.name) or ReviewRecord()) if self.files else None

    def keep_version(self) -> None:
        for file in self.files:
            self.history.keep(file, self.record() or ReviewRecord())
            self._next_version = time.monotonic() + _SECONDS_PER_VERSION

    def replace(self, record: ReviewRecord | None, write: Callable[[Path], None]) -> None:
        """With no `record`, the case is left with no mask."""
        if not record or self.was_changed_elsewhere or time.monotonic() >= self._next_version:
            self.keep_version()
        note = self._folder.record_file(self._case.name)
        if record:
            write_note(note, record)
            write(self._own)
        for mask in (file for file in self.files if not record or file != self._own):
            for file in files_of_scan(mask):
                file.unlink()
        if not record:
            note.unlink(missing_ok=True)
        self._known = self._state()

    def _state(self) -> list[tuple[Path, int, int]]:
        return [(file, (own := file.stat()).st_mtime_ns, own.st_size) for file in self.files]
