"""The edits that the page sends. Axes and indices are those of a `ScanView`."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

Axis = Annotated[int, Field(ge=0, le=2)]
Index = Annotated[int, Field(ge=0, lt=2**31)]


class _Edit(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    id: Annotated[str, Field(max_length=64)]  # The page sends an edit until it gets an answer.
    case: str


class Paint(_Edit):
    kind: Literal["paint"]
    axis: Axis
    runs: Annotated[list[Index], Field(min_length=4)]  # Slice, row, first and end column, and so on
    value: int | None  # Of a class. None is the background.
    mode: Literal["replace", "add", "remove"]  # The last two leave a voxel's other classes.


class RemovePiece(_Edit):
    kind: Literal["piece"]
    voxel: tuple[Index, Index, Index]
    axis: Axis | None  # Only in the slice across this axis; None for all slices.
    value: int | None  # Where classes overlap, this one goes first.
    prediction: str | None  # That the person saw.


class FillBetween(_Edit):
    kind: Literal["between"]
    axis: Axis
    index: Index
    value: int
    mode: Literal["replace", "add"]


class Accept(_Edit):
    kind: Literal["accept"]
    slice: tuple[Axis, NonNegativeInt] | None  # None for the whole case.
    prediction: str | None


class ClearSlice(_Edit):
    kind: Literal["clear"]
    slice: tuple[Axis, NonNegativeInt]


class Step(_Edit):
    kind: Literal["undo", "redo"]


class Restore(_Edit):
    kind: Literal["restore"]
    version: str | None  # None for the case as it was before any review.


Change = Paint | RemovePiece | FillBetween | Accept | ClearSlice
Edit = Annotated[Change | Step | Restore, Field(discriminator="kind")]
