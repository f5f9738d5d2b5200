"""What the page is told. page/types.js has the same types."""

from typing import Literal

import numpy as np
from pydantic import BaseModel

from segnet.review.classes import ShownClass
from segnet.review.open_case import OpenCase
from segnet.review.palette import Runs, Values
from segnet.review.training import TrainingStatus
from segnet.review.view import ScanInfo
from segnet.stored.reviewed import ReviewRecord

State = Literal["none", "predicted", "labelled", "partial", "edited", "accepted"]
_EMPTY, _PREDICTED, _PARTLY, _WHOLE_EMPTY, _WHOLE = range(5)


class CaseRow(BaseModel):
    name: str
    state: State
    confidence: float | None
    note: str


class ModelInfo(BaseModel):
    steps: int
    scans: int | None


class Overview(BaseModel):
    project: str
    project_id: str
    stamp: int  # To ask next time only for the cases that have changed since.
    cases: list[CaseRow]
    classes: list[ShownClass]
    can_change_classes: bool
    model: ModelInfo | None
    training: TrainingStatus
    left_to_predict: int
    prediction_problem: str | None
    saving_problem: str | None
    # Of the case that the page has open:
    revision: int | None
    newest_prediction: str | None
    is_predicting: bool


class CaseStatus(BaseModel):
    name: str
    revision: int
    prediction: str | None
    is_complete: bool
    from_prediction: bool
    has_overlaps: bool
    not_drawn: list[int]  # The values of classes that its mask does not tell of.
    can_undo: bool
    can_redo: bool
    slices: list[list[int]]  # For each axis, how far each slice is drawn.

    @classmethod
    def of(cls, case: OpenCase) -> "CaseStatus":
        revision, drawing, prediction = case.revision, case.drawing, case.prediction
        slices = []
        for axis, side in enumerate(case.view.shape):
            known, drawn = drawing.known.counts[axis], drawing.in_classes.counts[axis] > 0
            is_whole = known == drawing.codes.size // side
            predicted = prediction.profile.counts[axis] > 0 if prediction else False
            stages = [is_whole & drawn, is_whole, drawn, predicted]
            slices.append(np.select(stages, [_WHOLE, _WHOLE_EMPTY, _PARTLY, _PREDICTED], _EMPTY))
        is_begun = drawing.known.counts[0].any()
        return cls(
            name=case.name,
            revision=revision,
            prediction=prediction.id if prediction else None,
            is_complete=drawing.is_complete,
            from_prediction=bool(case.record and case.record.from_prediction),
            has_overlaps=any(len(values) > 1 for values in case.files.palette.entries),
            not_drawn=[v for v in case.files.classes.values if is_begun and v not in case.covers],
            can_undo=bool(case.done),
            can_redo=bool(case.undone),
            slices=[own.tolist() for own in slices],
        )


class OpenedCase(BaseModel):
    scan: ScanInfo
    status: CaseStatus
    middle: list[int]  # Of what there is to see.

    @classmethod
    def of(cls, case: OpenCase) -> "OpenedCase":
        counts = case.drawing.in_classes.counts
        if case.prediction and not counts[0].any():
            counts = case.prediction.profile.counts
        middle = [int(own.argmax()) if own.any() else len(own) // 2 for own in counts]
        return cls(scan=case.view.info, status=CaseStatus.of(case), middle=middle)


class MaskSlice(BaseModel):
    """Each array is a number and how often it repeats, and so on."""

    revision: int
    prediction: str | None
    drawn: list[int]
    predicted: list[int]
    doubt: list[int]
    palette: list[Values]

    @classmethod
    def of(cls, case: OpenCase, axis: int, index: int) -> "MaskSlice":
        revision, prediction = case.revision, case.prediction
        arrays = [case.drawing.codes, *([prediction.codes, prediction.doubt] if prediction else [])]
        drawn, predicted, doubt = (
            [] if own is None else Runs.of(np.moveaxis(own, axis, 0)[index]).flat()
            for own in (*arrays, None, None)[:3]
        )
        palette = list(case.files.palette.entries)
        return cls(
            revision=revision,
            prediction=prediction.id if prediction else None,
            drawn=drawn,
            predicted=predicted,
            doubt=doubt,
            palette=palette,
        )


def state_of(record: ReviewRecord | None, has_labels: bool, is_predicted: bool) -> State:
    if record:
        return "accepted" if record.accepted else "edited" if record.complete else "partial"
    return "labelled" if has_labels else "predicted" if is_predicted else "none"
