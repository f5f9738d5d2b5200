"""Windows that need no pass of their own through the network.

A network sees one window and nothing else, so windows that hold the same get the same answer.
No window is assumed to be background: the network is always asked about one that is like it.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from segnet.inference.tiling import Place, Tiling

_AIR_HU = -875  # Air is -1000, and this leaves room for its noise. No other modality is so low.
_MOST_VALUES = 4  # The answer for each is held in memory.
_LEAST_AIR_WINDOWS = 8  # Asking about air takes up to five.


@dataclass(frozen=True)
class Alike:
    flat: list[list[Place]]  # In each list, all windows hold one and the same value throughout.
    air: list[Place]  # Noisy air round the body.


NONE_ALIKE = Alike([], [])


def alike_windows(tiling: Tiling, scan: Tensor | None) -> Alike:
    """`scan` is the image before its preparation, if it has the same field of view."""
    spans = [[(start, start + side.window) for start in side.starts] for side in tiling.sides]
    lowest, highest = (_per_window(tiling.image, spans, pick) for pick in (torch.amin, torch.amax))
    is_flat = (lowest == highest).all(axis=0)
    by_value = defaultdict(list)
    for place in _places(is_flat):
        by_value[lowest.T[place[::-1]].tobytes()].append(place)
    repeated = [places for places in by_value.values() if len(places) > 1]
    flat = sorted(repeated, key=len, reverse=True)[:_MOST_VALUES]
    if scan is None or len(scan) > 1 or is_flat.size < _LEAST_AIR_WINDOWS:
        return Alike(flat, [])
    seen = [side.seen(length) for side, length in zip(tiling.sides, scan.shape[1:], strict=True)]
    is_air = _per_window(scan, seen, torch.amax)[0] < _AIR_HU
    air = _places(is_air & ~is_flat & ~_enclosed(~is_air))
    return Alike(flat, air if len(air) >= _LEAST_AIR_WINDOWS else [])


def shared_answers(
    tiling: Tiling, alike: Alike, ask: Callable[[Sequence[Place]], Sequence[Tensor]]
) -> dict[Place, Tensor]:
    """Probabilities for the windows that can be skipped. `ask` runs the network."""
    answers: dict[Place, Tensor] = {}
    for places, answer in zip(alike.flat, ask([p[0] for p in alike.flat]), strict=True):
        answers |= dict.fromkeys(places, answer)
    if alike.air:
        probes = ask(_extremes(tiling, alike.air))
        background = torch.stack([probe[0] for probe in probes])
        least, most = background.aminmax(dim=0)
        # It must stay background even in a window that strays as far again as these do.
        if (least - (most - least) > 0.5).all():
            answers |= dict.fromkeys(alike.air, probes[0].clone())
    return answers


def _extremes(tiling: Tiling, places: Sequence[Place]) -> list[Place]:
    """The darkest and the brightest on average and in one voxel, and the least even."""
    windows = map(tiling.window, places)
    low, high, spread, mean = torch.stack(
        [torch.stack([*window.aminmax(), *torch.std_mean(window)]) for window in windows]
    ).T
    chosen = (mean.argmin(), mean.argmax(), low.argmin(), high.argmax(), spread.argmax())
    return list(dict.fromkeys(places[int(number)] for number in chosen))


def _enclosed(body: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """With body on both sides along two axes, as lungs, airways and bowel have."""
    between = [
        np.logical_or.accumulate(body, axis)
        & np.flip(np.logical_or.accumulate(np.flip(body, axis), axis), axis)
        for axis in range(3)
    ]
    enclosed: NDArray[np.bool_] = np.sum(between, axis=0) >= 2
    return enclosed


def _per_window(
    values: Tensor,
    spans: Sequence[Sequence[tuple[int, int]]],
    pick: Callable[[Tensor, int], Tensor],
) -> NDArray[np.float32]:
    """(channels, windows along z, y and x)."""
    for dimension, along in enumerate(spans, start=1):
        parts = (values[(slice(None),) * dimension + (slice(*span),)] for span in along)
        values = torch.stack([pick(part, dimension) for part in parts], dimension)
    return values.numpy()


def _places(chosen: NDArray[np.bool_]) -> list[Place]:
    return [tuple(place) for place in np.argwhere(chosen).tolist()]
