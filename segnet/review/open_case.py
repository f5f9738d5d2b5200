"""A case in memory: its scan, its drawing, the prediction under that, and the way back."""

import itertools
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from segnet.data.case import Case
from segnet.errors import UserError
from segnet.review import edits
from segnet.review.drawing import Drawing, Patch, Profile, whole
from segnet.review.journal import Journal
from segnet.review.mask_files import MaskFiles
from segnet.review.palette import BACKGROUND, NOT_DRAWN, Codes
from segnet.review.saved_mask import SavedMask
from segnet.review.tools import Tools
from segnet.stored.reviewed import ReviewRecord

_MOST_UNDONE, _REMEMBERED_EDITS = 200, 50
_REVISIONS = itertools.count(time.time_ns() // 1000)  # They rise across restarts too.


@dataclass(frozen=True, eq=False)
class ShownPrediction:
    id: str
    weights: Sequence[str]
    codes: Codes
    doubt: NDArray[np.uint8] | None
    profile: Profile


@dataclass(frozen=True)
class _State:
    """Of a box, and of the mask as a whole."""

    patch: Patch
    record: ReviewRecord | None


class Closed(Exception):
    """The case has left the memory meanwhile, and must be opened again."""


class OpenCase:
    """Readers take no lock. One who meets an edit half-way has an old revision, and asks again."""

    def __init__(self, files: MaskFiles, saved: SavedMask, journal: Journal) -> None:
        self.files, self.view, self.saved, self._journal = files, files.view, saved, journal
        self.name = files.case.name
        self.prediction: ShownPrediction | None = None
        self._writing, self._editing = threading.RLock(), threading.RLock()  # Taken in this order.
        self.undone: list[_State] = []
        self.done: deque[_State] = deque(maxlen=_MOST_UNDONE)
        self._is_closed, self._edit_count, self._saved_count = False, 0, 0
        codes, self._covers = self._read(saved.as_labels())
        self.drawing, self.record = Drawing(codes), saved.record()
        if self.record:  # Another program may have changed the mask since.
            self.record = self._described(self.record, self.drawing.held, self._covers)
        for patch, record in journal.entries(self.view.shape):
            self.drawing.put(patch)
            self.record, self._edit_count = record, self._edit_count + 1
        self._ids = deque(self.record.edits if self.record else (), _REMEMBERED_EDITS)
        self.revision = next(_REVISIONS)

    @property
    def is_saved(self) -> bool:
        """Whether the mask's file has all edits. The journal always has."""
        return self._edit_count == self._saved_count

    @property
    def covers(self) -> tuple[int, ...]:
        return self.record.covers if self.record else self._covers

    def show(self, prediction: ShownPrediction | None) -> None:
        with self._editing:
            self.prediction, self.revision = prediction, next(_REVISIONS)

    def edit(self, edit: edits.Edit) -> None:
        if isinstance(edit, edits.Restore) or (isinstance(edit, edits.Accept) and not edit.slice):
            with self._writing:
                self.save()
                self.saved.keep_version()
        with self._editing:
            if self._is_closed:
                raise Closed
            if edit.id in self._ids:
                return
            if isinstance(edit, edits.Step):
                self._step(edit)
                return
            state = self._restored(edit) if isinstance(edit, edits.Restore) else self._changed(edit)
            self.done.append(self._put(state, edit.id))
            self.undone.clear()

    def save(self) -> None:
        """Edits go on while the file is written."""
        with self._writing:
            with self._editing:
                if self.is_saved:
                    return
                count, record = self._edit_count, self.record
                labels = self.files.as_labels(self.drawing.codes, self.drawing.held)
            covers = record.covers if record else ()
            self.files.classes.save()
            self.saved.replace(record, lambda path: self.files.write(labels, covers, path))
            with self._editing:
                if count == self._edit_count:
                    self._journal.clear()
                self._saved_count = count

    def close(self) -> None:
        with self._writing, self._editing:
            self.save()
            self._is_closed = True

    def is_outdated(self) -> bool:
        """Whether another program has saved the mask. It never waits for a write of its own."""
        if not self._writing.acquire(blocking=False):
            return False
        try:
            return self.is_saved and self.saved.was_changed_elsewhere
        finally:
            self._writing.release()

    def _read(self, case: Case) -> tuple[Codes, tuple[int, ...]]:
        if case.label_files:
            return self.files.read_labels(case)
        return np.zeros(self.view.shape, np.uint16), ()

    def _step(self, edit: edits.Step) -> None:
        source, target = (self.done, self.undone)[:: 1 if edit.kind == "undo" else -1]
        if not source:
            raise UserError(f"there is nothing to {edit.kind}")
        target.append(self._put(source[-1], edit.id))
        source.pop()

    def _restored(self, edit: edits.Restore) -> _State:
        if edit.version is None:
            (codes, _), record = self._read(self.files.case), None
            return _State(Patch.of(whole(codes), codes), record)
        mask, record = self.saved.history.find(edit.version)
        codes, covers = self._read(self.saved.as_labels(mask))
        patch = Patch.of(whole(codes), codes)
        return _State(patch, self._described(record, set(patch.runs.distinct()), covers))

    def _changed(self, edit: edits.Change) -> _State:
        prediction, classes = self.prediction, self.files.classes.values
        self._check(edit, classes)
        spacing = [axis.spacing for axis in self.view.info.axes]
        predicted = prediction.codes if prediction else None
        outcome = Tools(self.drawing.codes, predicted, self.files.palette, spacing).apply(edit)
        held = self.drawing.codes_with(self.drawing.patch(outcome.patch.box), outcome.patch)
        if held == {NOT_DRAWN} and not self.files.case.label_files:
            return _State(outcome.patch, None)
        record = self.record or ReviewRecord()
        accepts = isinstance(edit, edits.Accept) and edit.slice is None
        taken = prediction.weights if prediction and outcome.takes_prediction else ()
        changes = {
            "accepted": accepts or record.accepted,
            "from_prediction": tuple(dict.fromkeys([*record.from_prediction, *taken])),
        }
        covers = classes if accepts or self.drawing.held == {NOT_DRAWN} else self.covers
        return _State(
            outcome.patch, self._described(record.model_copy(update=changes), held, covers)
        )

    def _check(self, edit: edits.Change, classes: Sequence[int]) -> None:
        if not classes or getattr(edit, "value", None) not in (None, *classes):
            raise UserError("there is no such class", remedy="name a class, or choose another.")
        shown = self.prediction.id if self.prediction else None
        if isinstance(edit, edits.Accept | edits.RemovePiece) and edit.prediction != shown:
            raise UserError(
                f"{self.name} has a newer prediction than the one that you saw",
                remedy="look at it, and then do this again.",
            )

    def _described(
        self, record: ReviewRecord, held: set[int], covers: Sequence[int]
    ) -> ReviewRecord:
        values = {value for code in held for value in self.files.palette.entries[code]}
        changes = {
            "complete": NOT_DRAWN not in held,
            "accepted": record.accepted and NOT_DRAWN not in held,
            "covers": tuple(sorted({*covers, *values})),
            "holds": tuple(sorted({*values, *([0] if BACKGROUND in held else [])})),
        }
        return record.model_copy(update=changes)

    def _put(self, state: _State, edit_id: str) -> _State:
        """Returns the state that it replaces. If the journal fails, nothing has changed."""
        before = _State(self.drawing.patch(state.patch.box), self.record)
        ids = (*self._ids, edit_id)[-_REMEMBERED_EDITS:]
        record = state.record and state.record.model_copy(update={"edits": ids})
        self._journal.add(state.patch, record)
        self.drawing.put(state.patch)
        self._ids.append(edit_id)
        self.record, self._edit_count = record, self._edit_count + 1
        self.revision = next(_REVISIONS)
        return before
