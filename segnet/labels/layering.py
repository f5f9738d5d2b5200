"""Which classes overlap in the labels, and so cannot share a layer."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from segnet.errors import UserError
from segnet.labels.encoding import MOST_BITS
from segnet.labels.scheme import Counts, LabelScheme
from segnet.text import join_some, plural
from segnet.volumes.overlaps import box_round, boxes_by_code, in_layers, overlapping_pairs
from segnet.volumes.volume import LabelMap

log = logging.getLogger(__name__)

_SLIVER = 0.1  # The most of the smaller structure.


@dataclass(frozen=True)
class Overlap:
    """Of two classes in one case."""

    values: tuple[int, int]
    share: float  # Of the smaller.
    is_sliver: bool  # It is small, and nowhere three voxels thick.


def overlaps_in(labels: LabelMap, counts: Counts, ignored: int | None) -> Iterator[Overlap]:
    pairs = sorted(pair for pair in overlapping_pairs(labels) if ignored not in pair)
    boxes = boxes_by_code(labels) if pairs else {}
    core = np.ones([min(side, 3) if side > 1 else 1 for side in labels.array.shape], bool)
    for one, other in pairs:
        codes = [code for code, own in labels.overlaps.items() if one in own and other in own]
        if box := box_round(map(boxes.get, codes)):
            shared = labels.where(codes, box)
            share = int(np.count_nonzero(shared)) / min(counts[one], counts[other])
            is_sliver = share <= _SLIVER and not ndimage.binary_erosion(shared, core).any()
            yield Overlap((one, other), share, is_sliver)


def with_layers(scheme: LabelScheme, found: Mapping[str, Sequence[Overlap]]) -> LabelScheme:
    """`found` is by case. Two classes part if they share more than a sliver in any."""
    names = {values[0]: name for name, values in scheme.values.items()}
    largest: dict[tuple[str, str], tuple[bool, float, str]] = {}
    for case, overlaps in found.items():
        for own in overlaps:
            pair, seen = (
                (names[own.values[0]], names[own.values[1]]),
                (not own.is_sliver, own.share),
            )
            largest[pair] = max(largest.get(pair, (*seen, case)), (*seen, case))
    real = {pair for pair, (is_real, _, _) in largest.items() if is_real}
    said = {
        (one, other): f"{one} and {other} (up to {100 * share:.3g}% of the smaller, in {case})"
        for (one, other), (_, share, case) in largest.items()
    }
    layers = in_layers(scheme.foreground_names, real)
    if real:
        log.info(
            "Structures overlap, so each is learnt and written whole: %s",
            join_some(text for pair, text in said.items() if pair in real),
        )
        scheme = replace(scheme, layers=tuple(map(tuple, layers)))
    if slivers := [text for pair, text in said.items() if any({*pair} <= {*own} for own in layers)]:
        log.info(
            "Neighbours share slivers, which train as the smaller and are scored as both: %s",
            join_some(slivers),
        )
    if scheme.encoding.bits > MOST_BITS:
        raise UserError(
            f"the structures overlap in too many ways: they need {plural(len(layers), 'layer')}",
            remedy="leave some out of data.classes, or say in data.priority which win.",
        )
    return scheme


def common_layers(schemes: Sequence[LabelScheme]) -> tuple[tuple[str, ...], ...]:
    """Of schemes with the same classes. Those stay together that exclude each other in all."""
    groups: dict[object, list[str]] = {}
    for name in schemes[0].foreground_names:
        places = ([name in layer for layer in own.layers] for own in schemes)
        groups.setdefault(tuple(map(tuple, places)), []).append(name)
    return tuple(map(tuple, groups.values())) if len(groups) > 1 else ()
