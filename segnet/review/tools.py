"""What each edit does to a drawing."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from segnet.errors import UserError
from segnet.review import edits
from segnet.review.between import filled_between
from segnet.review.drawing import Box, Patch, whole
from segnet.review.palette import BACKGROUND, NOT_DRAWN, Codes, Palette
from segnet.volumes.volume import box_of

Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Outcome:
    patch: Patch
    takes_prediction: bool = False  # Something that a model said has become a label.


@dataclass(frozen=True, eq=False)
class Tools:
    drawn: Codes
    predicted: Codes | None  # It shows wherever nothing is drawn.
    palette: Palette
    spacing_mm: Sequence[float]

    def apply(self, edit: edits.Change) -> Outcome:
        """It changes nothing itself."""
        match edit:
            case edits.Paint():
                return self._painted(*self._stroke(edit), edit.value, edit.mode)
            case edits.RemovePiece():
                return self._without_piece(edit)
            case edits.FillBetween():
                return self._between(edit)
            case edits.Accept():
                box = self._slice(*edit.slice) if edit.slice else whole(self.drawn)
                takes = self.predicted is not None and not self.drawn[box].all()
                return Outcome(Patch.of(box, self._shown(box)), takes)
            case edits.ClearSlice():
                box = self._slice(*edit.slice)
                return Outcome(Patch.of(box, np.full_like(self.drawn[box], NOT_DRAWN)))

    def _shown(self, box: Box) -> Codes:
        drawn = self.drawn[box]
        if self.predicted is None:
            return np.maximum(drawn, BACKGROUND)
        shown = np.maximum(self.predicted[box], BACKGROUND)
        np.copyto(shown, drawn, where=drawn != NOT_DRAWN)
        return shown

    def _slice(self, axis: int, index: int) -> Box:
        _check_inside([index], [self.drawn.shape[axis]])
        box = whole(self.drawn)
        return (*box[:axis], slice(index, index + 1), *box[axis + 1 :])

    def _stroke(self, edit: edits.Paint) -> tuple[Box, Flags]:
        if len(edit.runs) % 4:
            raise _not_from_the_page()
        runs = np.reshape(edit.runs, (-1, 4))
        low, high = runs[:, :3].min(axis=0), (runs[:, [0, 1, 3]] - (0, 0, 1)).max(axis=0)
        _check_inside(high.tolist(), np.moveaxis(self.drawn, edit.axis, 0).shape)
        if (runs[:, 3] <= runs[:, 2]).any():
            raise _not_from_the_page()
        inside = np.zeros(high + 1 - low, bool)
        for index, row, first, end in (runs - low[[0, 1, 2, 2]]).tolist():
            inside[index, row, first:end] = True
        sides = [slice(*ends) for ends in zip(low.tolist(), (high + 1).tolist(), strict=True)]
        sides.insert(edit.axis, sides.pop(0))
        return tuple(sides), np.moveaxis(inside, 0, edit.axis)

    def _painted(self, box: Box, inside: Flags, value: int | None, mode: str) -> Outcome:
        codes, values = self.drawn[box].copy(), () if value is None else (value,)
        plain = self.palette.code(() if mode == "remove" else values)
        if mode == "replace":
            codes[inside] = plain
            return Outcome(Patch.of(box, codes))
        # A voxel is drawn for all classes or for none, so those that show there come along.
        was_open, shown = codes[inside] == NOT_DRAWN, self._shown(box)[inside]
        codes[inside] = changed = self.palette.changed(shown, **{mode: values})
        return Outcome(Patch.of(box, codes), bool((changed[was_open] != plain).any()))

    def _without_piece(self, edit: edits.RemovePiece) -> Outcome:
        _check_inside(edit.voxel, self.drawn.shape)
        axis = edit.axis
        within = whole(self.drawn) if axis is None else self._slice(axis, edit.voxel[axis])
        shown = self._shown(within)
        voxel = tuple(index - side.start for index, side in zip(edit.voxel, within, strict=True))
        if not (values := self.palette.entries[shown[voxel]]):
            raise UserError("there is no mask at that place", remedy="click inside a piece.")
        value = next((own for own in values if own == edit.value), values[-1])
        inside = self.palette.holding(shown, value)
        box = box_of(inside) or whole(inside)
        numbers = ndimage.label(inside[box], np.ones((3, 3, 3)))[0]
        piece = numbers == numbers[*(i - side.start for i, side in zip(voxel, box, strict=True))]
        return self._painted(_shifted(box, within), piece, value, "remove")

    def _between(self, edit: edits.FillBetween) -> Outcome:
        inside, axis = self.palette.holding(self.drawn, edit.value), edit.axis
        box = box_of(inside) or (slice(0, 1),) * 3
        in_plane = [mm for number, mm in enumerate(self.spacing_mm) if number != axis]
        stack, index = np.moveaxis(inside[box], axis, 0), edit.index - box[axis].start
        filled = np.moveaxis(filled_between(stack, in_plane, index), 0, axis)
        if edit.mode == "replace":  # What was drawn as another class is not a guess's to take.
            filled &= self.drawn[box] <= BACKGROUND
        if not filled.any():
            raise UserError(
                "there is no gap to fill in this class",
                remedy="draw or accept it in two slices of this plane, with others between them.",
            )
        return self._painted(box, filled, edit.value, edit.mode)


def _shifted(box: Box, within: Box) -> Box:
    pairs = zip(box, within, strict=True)
    return tuple(slice(own.start + outer.start, own.stop + outer.start) for own, outer in pairs)


def _check_inside(indices: Sequence[int], shape: Sequence[int]) -> None:
    if any(index >= side for index, side in zip(indices, shape, strict=True)):
        raise UserError("the edit lies outside the scan", remedy="reload the page.")


def _not_from_the_page() -> UserError:
    return UserError("the stroke is malformed", remedy="reload the page.")
