"""From slabs of probabilities to a post-processed map of class indices, one layer at a time."""

from functools import partial

import numpy as np
from torch import Tensor

from segnet.inference.pieces import Confidence, Indices, confidence_of
from segnet.inference.postprocess import Postprocessing, postprocess
from segnet.inference.slabs import Box
from segnet.labels.encoding import decode
from segnet.labels.scheme import LabelScheme
from segnet.volumes.geometry import Geometry
from segnet.volumes.overlaps import Painter, Values
from segnet.volumes.volume import LabelMap, box_of, label_type


class Decoder:
    """Only one layer is ever held on the whole grid. The later ones wait as boxes round their
    classes, so that memory follows the structures' sizes and not their number.
    """

    def __init__(self, scheme: LabelScheme, grid: Geometry, steps: Postprocessing) -> None:
        self._scheme, self._grid, self._steps = scheme, grid, steps
        self._places = np.zeros(grid.shape, label_type(0, len(scheme)))
        self._confidence = np.zeros(grid.shape if steps.needs_confidence else 0, np.uint8)
        self._waiting: list[list[tuple[Box, tuple[slice, ...], Indices, Confidence | None]]]
        self._waiting = [[] for _ in scheme.encoding.layers[1:]]

    def add(self, box: Box, slab: Tensor) -> None:
        first, *later = self._scheme.encoding.by_layer(slab)
        judges = self._steps.needs_confidence
        decode(first, self._places[box])
        if judges:
            self._confidence[box] = confidence_of(first)
        for own, waiting in zip(later, self._waiting, strict=True):
            places = np.empty_like(self._places[box])
            decode(own, places)
            if inner := box_of(places):  # Any hole lies in it too.
                confidence = confidence_of(own[:, *inner]) if judges else None
                waiting.append((box, inner, places[inner].copy(), confidence))

    def finish(self) -> tuple[LabelMap, list[str]]:
        """Once, after the last slab. It also says what post-processing changed."""
        places, confidence, scheme = self._places, self._confidence, self._scheme
        del self._places, self._confidence
        first, *later = zip(scheme.encoding.layers, scheme.by_layer, strict=True)
        changes = postprocess(places, confidence, first[1], self._steps)
        if not later:
            return LabelMap(places, self._grid), changes
        indices = np.array(first[0].indices, places.dtype)[places]
        painter = Painter(LabelMap(indices, self._grid), range(len(scheme)), [len(scheme)])
        for (layer, classes), waiting in zip(later, self._waiting, strict=True):
            places[...] = confidence[...] = 0
            while waiting:
                box, inner, own, sure = waiting.pop()
                places[box][inner] = own
                if sure is not None:
                    confidence[box][inner] = sure
            changes += postprocess(places, confidence, classes, self._steps)
            for place, index in enumerate(layer.indices[1:], start=1):
                painter.paint(places == place, partial(_added, index))
        del places, confidence
        return painter.finished(), changes


def _added(index: int, before: Values) -> Values:
    return tuple(sorted({*before, index} - {0}))
