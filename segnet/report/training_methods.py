"""How a network was trained, in a paper's sentences."""

from collections.abc import Iterator, Mapping, Sequence

from segnet.stored.plan import AugmentationPlan, Axis, Plan, Range
from segnet.stored.run import ModelCard
from segnet.text import format_range, format_shape, in_words, plural, span_of
from segnet.training.ema import FEWEST_STEPS
from segnet.training.optimizers import COOL_DOWN, WARM_UP

_LOSSES = {
    "dice_ce": "the sum of the soft Dice loss and the cross-entropy",
    "dice": "the soft Dice loss",
    "cross_entropy": "the cross-entropy",
}
_OPTIMIZERS = {
    "muon": "Muon for the inner kernels, and AdamW at a third of its rate for all other weights",
    "adamw": "AdamW",
    "adam": "Adam",
    "sgd": "SGD with Nesterov momentum",
    "momentum": "SGD with momentum",
    "gradient_descent": "SGD",
    "adagrad": "Adagrad",
    "rmsprop": "RMSprop",
}
_SAMPLING = {
    "foreground": "most of them near a labelled voxel",
    "uniform": "from anywhere in the scans",
    "balanced": "centred on each class equally often",
    "weighted": "placed by a sampling map",
    "resize": "each a whole scan, resized",
}


def amount_of(cards: Sequence[ModelCard]) -> Iterator[str]:
    subject = "Each fold's network" if len(cards) > 1 else "The network"
    counts = [card.training_scans for card in cards if card.training_scans]
    scans = f" on {span_of(counts)} labelled scans" if len(counts) == len(cards) else ""
    patients = [card.training_patients for card in cards if card.training_patients]
    scans += f" of {span_of(patients)} patients" if scans and len(patients) == len(cards) else ""
    if any(card.unlabelled_checksums for card in cards):
        scans += (
            f", with {span_of(len(c.unlabelled_checksums) for c in cards)} scans without labels"
        )
    yield f"{subject} was trained for {span_of(card.steps for card in cards)} steps{scans}."
    inherited = [len(c.labelled_checksums) - c.training_scans for c in cards if c.training_scans]
    if any(count > 0 for count in inherited):
        yield f"It started from a model that had been trained on {span_of(inherited)} other scans."
    elif any(card.parent for card in cards):
        yield "It started from the weights of an earlier model."


def training_of(plan: Plan | None, card: ModelCard) -> Iterator[str]:
    if plan is None:
        yield "An exported model or a checkpoint does not tell its training settings."
        return
    patches, optimizer = plan.patches, plan.optimizer
    yield (
        f"A step took {plural(patches.batch_size * card.world_size, 'patch')} of "
        f"{format_shape(patches.voxels)} voxels, {_SAMPLING[patches.sampling]}."
    )
    if patches.least_share:
        yield "Cases with a rare class were drawn more often."
    over = f", over the regions {in_words(plan.regions)}" if plan.regions else ""
    yield f"The loss was {_LOSSES.get(plan.loss, plan.loss)}{over}."
    if plan.potts:
        yield "Voxels between the strokes had a contrast-sensitive Potts loss (Tang et al., 2018)."
    if (penalty := plan.regularisation).l1 or penalty.l2:
        yield f"The weights had penalties of {penalty.l1:g} (L1) and {penalty.l2:g} (L2)."
    yield f"The optimiser was {_OPTIMIZERS[optimizer.name]}."
    if optimizer.schedule == "constant":
        yield f"The learning rate was {optimizer.learning_rate:g} throughout."
    else:
        yield (
            f"The learning rate rose to {optimizer.learning_rate:g} within the first {WARM_UP:.0%} "
            f"of the run, and fell linearly to zero over the last {COOL_DOWN:.0%}."
        )
    if plan.frozen_layers:
        yield f"The layers {in_words(plan.frozen_layers)} were frozen."
    if how := plan.self_training:
        yield (
            f"At {in_words(f'{share:.0%}' for share in how.rounds)} of the run, the model labelled "
            "unlabelled or sparsely labelled scans itself; from the first time on, these "
            f"model-labelled scans gave {how.share:.0%} of the patches."
        )
    if plan.fix_statistics_at:
        yield f"Batch statistics were fixed after {plan.fix_statistics_at:.0%} of the run."
    if plan.calibrates and card.steps >= FEWEST_STEPS:
        yield "If masks of training patches were over 5% too large, the last bias was lowered."
    final = "those of the last step"
    if plan.averaging and card.steps >= FEWEST_STEPS:
        final = f"an exponential moving average, with a horizon of {plan.averaging:.0%} of the run"
    yield f"The final weights were {final}; no checkpoint was selected by its validation score."
    yield f"The seed was {plan.seed}."


def augmentation_of(how: AugmentationPlan) -> Iterator[str]:
    moves = [f"rotated by {said}" for said in _by_axes(how.rotation, (0, 0), "degrees about")]
    moves += [f"scaled by {said}" for said in _by_axes(how.scaling, (1, 1), "times along")]
    said = []
    if moves and how.probability:
        said.append(f"Of the patches, {how.probability:.0%} were {in_words(moves)}.")
    if how.flip:
        said.append(f"Patches were flipped at random along {in_words(how.flip)}.")
    if warp := how.elastic:
        said.append(
            f"An elastic warp with {plural(warp.cells, 'cell')} and a deviation of "
            f"{warp.sigma_voxels:g} voxels was applied to {warp.probability:.0%} of the patches."
        )
    if field := how.bias_field:
        said.append(
            f"A bias field of order {field.order} had coefficients of "
            f"{format_range(field.coefficients)}."
        )
    gains = [f"multiplied by {format_range(how.intensity_scale)}"] * (how.intensity_scale != (1, 1))
    gains += [f"shifted by {format_range(how.intensity_shift)}"] * (how.intensity_shift != (0, 0))
    if gains:
        said.append(f"Normalised intensities were {in_words(gains)}.")
    more = ["elastic warps"] * bool(how.fine_axes and not how.elastic)
    more += ["local magnification"] * bool(how.distortion and not how.elastic)
    if how.synthesis:
        more += ["thickened or thinned structures", "the background of another patch"]
        more += ["random convolutions"] * bool(how.uneven_channels)
    more += ["gamma changes", *["bias fields"] * (not how.bias_field)] * bool(how.uneven_channels)
    more += ["blur", "lowered resolution", "noise"] * how.degrades
    if how.strength and more:
        said.append(
            f"Some patches also got {in_words(more)}, at a strength of {how.strength:g} of 1."
        )
    yield from said or ["There was no augmentation."]


def _by_axes(ranges: Mapping[Axis, Range], unchanged: Range, words: str) -> Iterator[str]:
    for span in dict.fromkeys(own for own in ranges.values() if own != unchanged):
        axes = in_words(axis for axis, own in ranges.items() if own == span)
        yield f"{format_range(span)} {words} {axes}"
