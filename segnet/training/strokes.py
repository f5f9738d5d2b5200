"""What a person's strokes say of a teacher's labels for the same scan."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from segnet.inference.pieces import Flags, Indices, Pieces, class_boxes
from segnet.volumes.geometry import Geometry

_FEWEST_MARKED = 3  # Slices in a row, which show that a class is marked wherever it is seen.
# Of the strokes on the fullest slice. With less, a stroke in another plane may only be crossing.
_DRAWN_ON = 0.2


def follow_strokes(
    indices: Indices,
    strokes: Indices,
    ignored: int,
    not_drawn: Sequence[int],
    grid: Geometry,
    margin_mm: float,
) -> None:
    """The `indices` are changed."""
    _remove_beyond_the_ends(indices, strokes, ignored)
    _remove_untouched_pieces(indices, strokes, ignored, not_drawn)
    if margin_mm:
        indices[_near_outlines(indices, grid, margin_mm)] = ignored
    # A class that was not drawn may lie under a stroke of the background.
    stays = (strokes == ignored) | ((strokes == 0) & np.isin(indices, not_drawn))
    np.copyto(indices, strokes, casting="unsafe", where=~stays)


def _remove_beyond_the_ends(indices: Indices, strokes: Indices, ignored: int) -> None:
    """Someone who marks a class on slice after slice, and then only other things, saw it end."""
    is_drawn = strokes != ignored
    faces = [np.count_nonzero(np.diff(is_drawn, axis=axis)) for axis in range(3)]
    if max(faces) <= is_drawn.sum():  # The brush was several slices thick.
        return
    across = int(np.argmax(faces))
    indices, strokes = np.moveaxis(indices, across, 0), np.moveaxis(strokes, across, 0)
    amounts = np.moveaxis(is_drawn, across, 0).sum(axis=(1, 2))
    drawn_on = amounts >= _DRAWN_ON * amounts.max()
    for index, _ in class_boxes(indices):
        marked = (strokes == index).any(axis=(1, 2))
        run = np.flatnonzero(marked[drawn_on])
        if len(run) >= _FEWEST_MARKED and np.ptp(run) < len(run):
            indices[(indices == index) & (drawn_on & ~marked)[:, None, None]] = 0


def _remove_untouched_pieces(
    indices: Indices, strokes: Indices, ignored: int, not_drawn: Sequence[int]
) -> None:
    """A piece that no stroke touches is false, unless the class has several that are touched.

    Then it may be one more, such as a lesion that was passed over, and is taught neither way.
    """
    for index, box in class_boxes(indices):
        if index not in not_drawn:
            pieces = Pieces.of_class(indices[box], index)
            touched: Flags = np.zeros(pieces.count + 1, bool)
            touched[pieces.numbers[strokes[box] == index]] = True
            pieces.paint(indices[box], ~touched, ignored if touched[1:].sum() > 1 else 0)


def _near_outlines(indices: Indices, grid: Geometry, margin_mm: float) -> Flags:
    sides = [2 * round(margin_mm / mm - 0.25) + 1 for mm in grid.spacing_mm[::-1]]
    near: Flags = ndimage.maximum_filter(indices, sides) != ndimage.minimum_filter(indices, sides)
    return near
