"""Post-processing a mask of class indices, in place. One class's box is worked on at a time.

By default only what the network is unsure of changes. docs/postprocessing.md gives the reasons.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from segnet.inference.pieces import Confidence, Flags, Indices, Pieces, best_logit, class_boxes
from segnet.labels.scheme import LabelScheme
from segnet.stored.plan import InferencePlan, ModelPlan
from segnet.text import plural

_KEYS = ("largest_component", "fill_holes")
_NEAR = 0.25  # Of the box round the sure pieces, on each side.


@dataclass(frozen=True)
class _Bars:
    """A piece that reaches any of these stays."""

    peak: float  # The probability of its surest voxel.
    share: float  # That voxel's logit, over the best of its class.
    mean: float  # Its mean probability.

    def least_logit(self, best: float) -> float:
        """A network that has trained little is sure of nothing, so its own best counts too."""
        return min(float(special.logit(self.peak)), self.share * best)


# Set by the held-out cases of PROMISE12, the sarcoma and the heart.
_USUAL, _STRICT = _Bars(0.9, 0.4, 0.85), _Bars(0.999, 0.7, 0.93)


@dataclass(frozen=True)
class Postprocessing:
    """The names of the classes that each step applies to."""

    largest_component: tuple[str, ...] = ()
    fill_holes: tuple[str, ...] = ()
    unsure_pieces: tuple[str, ...] = ()
    unsure_holes: tuple[str, ...] = ()
    # A network is surer of false pieces if it learnt from strokes, or sees one slice at a time.
    strict: bool = False

    @property
    def needs_confidence(self) -> bool:
        return bool(self.unsure_pieces or self.unsure_holes)


def check_postprocessing(scheme: LabelScheme, changes: Mapping[str, object]) -> None:
    """Refuse a class that the `inference` keys name and the scheme lacks."""
    options = InferencePlan().updated(changes)
    for key in _KEYS:
        scheme.chosen(getattr(options, key), f"inference.{key}")


def agreed_postprocessing(plans: Sequence[ModelPlan]) -> Postprocessing:
    """A class is post-processed only as far as every model allows."""

    def agreed(
        key: str, by_labels: Callable[[ModelPlan], Sequence[str]]
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The classes for which all ask for the step, and the others that all would judge."""
        names = LabelScheme(plans[0].classes).foreground_names
        asked, allowed = set(names), set(names)
        for plan in plans:
            given = getattr(plan.inference, key)
            own = LabelScheme(plan.classes).chosen(given, f"inference.{key}")
            asked &= set(own)
            allowed &= set(by_labels(plan) if given is None else own)
        judged = allowed - asked
        return tuple(n for n in names if n in asked), tuple(n for n in names if n in judged)

    # Scribbles do not show how many pieces a class has.
    largest, pieces = agreed(
        "largest_component", lambda p: list(p.classes) if p.sparse_labels else p.single_pieces
    )
    filled, holes = agreed("fill_holes", lambda p: p.solid)
    strict = all(plan.sparse_labels or plan.by_slices for plan in plans)
    return Postprocessing(largest, filled, pieces, holes, strict)


def postprocess(
    indices: Indices, confidence: Confidence, scheme: LabelScheme, steps: Postprocessing
) -> list[str]:
    """Returns what changed, in words. The `confidence` is read only if the steps need it."""
    changes = []
    for name, index, box in _boxes(indices, scheme, steps.largest_component + steps.unsure_pieces):
        pieces = Pieces.of_class(indices[box], index)
        if pieces.count < 2:
            continue
        if name in steps.largest_component:
            gone, kind = np.arange(pieces.count + 1) != pieces.sizes().argmax(), "smaller piece"
            voxels = pieces.paint(indices[box], gone, 0)
        else:
            gone, kind = _far_and_unsure(pieces, confidence[box], steps.strict), "unsure piece"
            voxels = pieces.paint(indices[box], gone, pieces.surroundings(indices[box], gone))
        del pieces  # Their numbers take 4 bytes a voxel.
        if voxels:
            changes.append(_in_words("removed", gone, kind, name, voxels))
    for name, index, box in _boxes(indices, scheme, steps.fill_holes + steps.unsure_holes):
        holes = Pieces.holes_in(indices[box], index, indices.shape)
        if not holes.count:
            continue
        if name in steps.fill_holes:
            filled, kind = np.ones(holes.count + 1, bool), "hole"
        else:
            bar = _USUAL.least_logit(best_logit(confidence[box], indices[box] == index))
            filled, kind = holes.peak_logits(confidence[box]) < bar, "unsure hole"
        if voxels := holes.paint(indices[box], filled, index):
            changes.append(_in_words("filled", filled, kind, name, voxels))
    return changes


def _far_and_unsure(pieces: Pieces, confidence: Confidence, strict: bool) -> Flags:
    peaks, sizes, boxes = pieces.peak_logits(confidence), pieces.sizes(), pieces.boxes()
    bars = _STRICT if strict else _USUAL
    kept = peaks >= bars.least_logit(peaks.max())
    kept |= pieces.mean_probabilities(confidence) >= bars.mean
    kept[0] = False
    if not strict:  # Otherwise the largest piece is often a false one.
        kept |= sizes >= sizes[kept].max() / 2
    # What lies among the sure pieces may be a part that broke off, as of a vessel.
    start, stop = boxes[kept, 0].min(axis=0), boxes[kept, 1].max(axis=0)
    margin = _NEAR * (stop - start)
    kept |= ((boxes[:, 0] >= start - margin) & (boxes[:, 1] <= stop + margin)).all(axis=1)
    kept[0] = True
    return ~kept


def _in_words(verb: str, chosen: Flags, kind: str, name: str, voxels: int) -> str:
    count = int(chosen[1:].sum())
    return f"{verb} {plural(count, kind)} of class {name} ({plural(voxels, 'voxel')})"


def _boxes(
    indices: Indices, scheme: LabelScheme, names: Sequence[str]
) -> Iterator[tuple[str, int, tuple[slice, ...]]]:
    for index, box in class_boxes(indices) if names else ():
        if (name := scheme.foreground_names[index - 1]) in names:
            yield name, index, box
