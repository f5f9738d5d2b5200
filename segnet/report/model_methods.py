"""How a model was made, in a paper's sentences, from its frozen plan."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from pydantic import ValidationError

from segnet.config.values import as_yaml, parse_duration
from segnet.inference.windows import overlap_of, search_voxels
from segnet.report.run_summary import RunSummary
from segnet.report.training_methods import amount_of, augmentation_of, training_of
from segnet.stored.plan import ModelPlan, NormalisationPlan, Plan
from segnet.stored.run import ModelCard
from segnet.text import format_range, format_shape, in_words, plural
from segnet.training.run_dir import RunDir

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainedModel:
    folder: RunDir
    members: Sequence[RunDir]  # The folder itself, or its folds.
    cards: Sequence[ModelCard]

    @classmethod
    def of(cls, folder: RunDir) -> Self:
        members = folder.members()
        return cls(folder, members, [member.card() for member in members])


def topics_of(model: TrainedModel) -> dict[str, list[str]]:
    """Sentences by heading. One that does not hold for all folds names those that it does."""
    cards = model.cards
    plans = [_plan(card) for card in cards]

    def of_folds(describe: Callable[[ModelPlan], Iterable[str]]) -> list[str]:
        return _merged([list(describe(card.model)) for card in cards])

    training = [list(training_of(plan, card)) for plan, card in zip(plans, cards, strict=True)]
    changes = [list(augmentation_of(plan.augmentation)) if plan else [] for plan in plans]
    return {
        "Preprocessing": of_folds(_preprocessing),
        "Network": of_folds(_network),
        "Training": [*amount_of(cards), *_planning(model), *_merged(training)],
        "Augmentation": _merged(changes),
        "Inference and post-processing": of_folds(_inference)
        + of_folds(lambda own: _postprocessing(own, [card.model for card in cards])),
        "Hardware and software": list(_environment(model)),
    }


def _merged(by_fold: Sequence[Sequence[str]]) -> list[str]:
    placed = sorted(
        (n, fold, own) for fold, said in enumerate(by_fold) for n, own in enumerate(said)
    )
    merged = []
    for sentence in dict.fromkeys(own for _, _, own in placed):
        folds = [number for number, own in enumerate(by_fold) if sentence in own]
        which = f" (fold{'s' * (len(folds) > 1)} {in_words(folds)})."
        merged.append(sentence if len(folds) == len(by_fold) else sentence[:-1] + which)
    return merged


def _plan(card: ModelCard) -> Plan | None:
    if not isinstance(recorded := card.record.get("plan"), dict):
        return None
    try:
        return Plan.model_validate({**recorded, "model": card.model})
    except ValidationError:
        log.warning("a model's record of its plan cannot be read, so methods.md says less.")
        return None


def _preprocessing(model: ModelPlan) -> Iterator[str]:
    how = model.preprocessing
    turned = (
        "kept their stored axes"
        if how.orientation == "file"
        else f"were turned to {how.orientation} axes"
    )
    if how.spacing_mm:
        sides = how.spacing_mm[: 2 if model.window_voxels[2] == 1 and _is_flat(model) else 3]
        known = not model.training_ranges or model.training_ranges.spacing_known
        unit = "mm" if known else "assumed units"
        yield f"Scans {turned}, and were resampled to {format_shape(sides)} {unit}."
    else:
        yield f"Scans {turned}, at their own spacing."
    if how.padding and any(how.padding.voxels):
        yield f"They were padded by {format_shape(how.padding.voxels)} voxels ({how.padding.mode})."
    if how.padding and any(how.padding.up_to_voxels):
        least = format_shape(how.padding.up_to_voxels)
        yield f"They were padded to at least {least} voxels ({how.padding.mode})."
    if how.size_voxels:
        yield f"They were resized to {format_shape(how.size_voxels)} voxels."
    yield from _normalisation(how.normalisation, sum(model.channels.values()))
    yield "Label maps were resampled by nearest neighbour."


def _is_flat(model: ModelPlan) -> bool:
    seen = model.training_ranges
    return bool(seen and seen.extent_mm[2] == seen.spacing_mm[2])


def _normalisation(how: NormalisationPlan, channels: int) -> Iterator[str]:
    for number, span in (how.fixed or {}).items():
        which = f" of channel {number + 1}" if channels > 1 else ""
        beyond = (
            "clipped below and compressed logarithmically above"
            if how.compress_above
            else "clipped"
        )
        parts = (how.stretch or {}).get(number)
        more = (
            f", with more of that scale given to {in_words(map(format_range, parts))}"
            if parts
            else ""
        )
        yield f"Intensities{which} from {format_range(span)} were mapped to 0 to 4{more}."
        yield f"Values{which} outside that range were {beyond}."
    if len(how.fixed or {}) == channels:
        return
    steps = (
        [f"clipped to percentiles {format_range(how.clip_percentiles)}"]
        if how.clip_percentiles
        else []
    )
    steps += (
        [f"standardised by {how.histogram.landmarks} histogram landmarks"] if how.histogram else []
    )
    steps += ["scaled to zero mean and unit variance"] if how.whiten else []
    rule = (
        "the voxels that are not 0"
        if how.foreground == "nonzero"
        else f"a foreground mask ({how.foreground})"
    )
    inside = f", by the statistics of {rule}" if how.foreground and steps else ""
    whose = (
        "Each other channel's" if how.fixed else "Each channel's" if channels > 1 else "Each scan's"
    )
    yield f"{whose} intensities were {in_words(steps or ['left as they were'])}{inside}."


def _network(model: ModelPlan) -> Iterator[str]:
    network, levels = model.network, model.network.levels
    if network.name == "unet":
        is_3d = 1 not in model.window_voxels
        blocks = sum(level.blocks for level in levels)
        yield (
            f"The network was a {3 if is_3d else 2}D U-Net of {plural(len(levels), 'level')} with "
            f"{in_words(level.width for level in levels)} features, batch normalisation, ReLU, and "
            "additive skip connections"
            + (f"; its encoder had {plural(blocks, 'residual block')}." if blocks else ".")
        )
        kernels = [format_shape(own.kernel if is_3d else sorted(own.kernel)[1:]) for own in levels]
        if len(set(kernels)) == 1:
            yield f"Its kernels were {kernels[0]}."
        else:
            yield f"From the finest level on, its kernels were {in_words(kernels)}."
    else:
        arguments = f", with the arguments {as_yaml(network.args)}" if network.args else ""
        yield f"The network was {network.name}{arguments}."
    if model.layers:
        groups = "; ".join(map(in_words, model.layers))
        yield f"So that structures may overlap, each of these groups had its own softmax: {groups}."


def _planning(model: TrainedModel) -> Iterator[str]:
    if len(model.cards) > 1 and model.folder.agreement.exists():
        yield (
            "Preprocessing, network and augmentation were planned from summary statistics of the "
            "cases of all folds; weights and post-processing came from each fold's training cases."
        )


def _inference(model: ModelPlan) -> Iterator[str]:
    asked = model.inference.window_voxels
    size = " x ".join(str(side or "all") for side in asked or model.window_voxels)
    if search_voxels(model):
        yield (
            "Where a scan was much larger than a patch, one pass in large windows first found the "
            "places that might hold a structure, and only these were segmented."
        )
    yield (
        f"Sliding windows of {'about ' * bool(asked)}{size} voxels overlapped by "
        f"{'up to ' * bool(search_voxels(model))}{overlap_of(model):.0%}, and were blended with "
        "Gaussian weights."
    )
    if model.inference.mirror and model.mirror_axes:
        yield f"Predictions were averaged over flips along {in_words(model.mirror_axes)}."
    else:
        yield "There was no test-time augmentation."
    yield "Probabilities were resampled to the scan's own grid before each voxel got its class."


def _postprocessing(model: ModelPlan, folds: Sequence[ModelPlan]) -> list[str]:
    """Each fold chooses its own classes. Where they differ, one sentence gives the rule."""

    def named(choice: bool | Sequence[str]) -> str:
        if isinstance(choice, bool) or {*choice} >= {*list(model.classes)[1:]}:
            return "each class"
        return in_words(choice)

    pieces, holes, said = model.inference.largest_component, model.inference.fill_holes, []
    judged = {own.sparse_labels or own.single_pieces for own in folds}
    if pieces:
        said.append(f"Only the largest connected component of {named(pieces)} was kept.")
    elif pieces is None and any(judged):
        rule = "classes that were one piece in all of the fold's training cases"
        which = rule if len(judged) > 1 else named(*judged)
        said.append(f"In {which}, outlying components of low probability were removed.")
    solid = {own.solid for own in folds}
    if holes:
        said.append(f"Holes in {named(holes)} were filled.")
    elif holes is None and any(solid):
        rule = "classes that had no cavity in the fold's training cases"
        which = rule if len(solid) > 1 else named(*solid)
        said.append(f"In {which}, holes were filled unless the network was sure of them.")
    return said or ["There was no post-processing."]


def _environment(model: TrainedModel) -> Iterator[str]:
    runs = (RunSummary.load(member.summary) for member in model.members)
    facts = [run.facts for run in runs if run and {"Device", "Time"} <= run.facts.keys()]
    if len(facts) == len(model.cards):
        devices = " or ".join(dict.fromkeys(own["Device"] for own in facts))
        ranks = max(card.world_size for card in model.cards)
        times = sorted((own["Time"] for own in facts), key=_seconds)
        yield (
            f"The hardware was {devices}{f', in {ranks} processes' * (ranks > 1)}. Training took "
            f"{' to '.join(dict.fromkeys([times[0], times[-1]]))}{' a fold' * (len(facts) > 1)}, "
            "with preprocessing."
        )
    if precisions := dict.fromkeys(card.precision for card in model.cards if card.precision):
        mixed = (own if own == "float32" else f"mixed, with {own}" for own in precisions)
        yield f"The precision was {' or '.join(mixed)}."
    records = (card.record.get("versions") for card in model.cards)
    yield from _merged(
        [
            [f"The software was {in_words(f'{name} {own[name]}' for name in own)}."]
            for own in records
            if own and isinstance(own, dict)
        ]
    )


def _seconds(duration: str) -> float:
    return 0 if duration == "0s" else parse_duration(duration).total_seconds()
