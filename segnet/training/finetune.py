"""Fine-tuning: starting from another model's weights, and freezing layers."""

import logging
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import torch
from torch import Tensor, nn

from segnet.data.dataset import CheckedCase
from segnet.errors import UserError
from segnet.model.model_dir import ModelDir, SavedModel
from segnet.model.networks import build_network
from segnet.stored.plan import ModelPlan, channel_names
from segnet.stored.run import Split
from segnet.text import join_some, plural

log = logging.getLogger(__name__)


def open_pretrained(path: Path | None) -> SavedModel | None:
    if path is None:
        return None
    model, *others = ModelDir(path).members()
    if others:
        raise UserError(
            f"training.init_from: {path} holds several folds",
            remedy=f"name one of them, such as {model}.",
        )
    return model.load()


def warn_if_seen(pretrained: SavedModel, split: Split, held_out: Sequence[CheckedCase]) -> None:
    if split.taught_before:
        log.warning(
            "the model that this run starts from trained on these held-out cases or their "
            "patients, so they count as training cases: %s",
            join_some(split.taught_before),
        )
    unlabelled = set(pretrained.card.unlabelled_checksums)
    seen = [case.name for case in held_out if case.stats.scan_checksum in unlabelled]
    if seen := [name for name in seen if name not in split.taught_before]:
        log.warning(
            "the model that this run starts from learnt from these held-out scans without their "
            "labels, so they are scored apart: %s",
            join_some(seen),
        )
    if split.fraction and not split.validation:
        log.warning(
            "no case is held out, since most trained the model that this run starts from. Some "
            "of those that are added later will be."
        )


def load_pretrained(
    network: nn.Module, plan: ModelPlan, pretrained: SavedModel, code_dir: Path | None
) -> None:
    """Copy what fits, and say what did not. `code_dir` is where a user's network lies.

    Classes and channels are matched by name, since equal shapes do not mean equal meanings.
    """
    old, own = pretrained.card.model, network.state_dict()
    classes = _matched(list(plan.classes), list(old.classes))
    classes[0] = 0  # The background, whatever it is called.
    channels = _matched(channel_names(plan.channels), channel_names(old.channels))
    if not channels and len(channel_names(plan.channels)) == len(channel_names(old.channels)):
        channels = {number: number for number in range(len(channel_names(plan.channels)))}
    meanings = [
        (classes, _growing(own, plan, code_dir, classes={**plan.classes, "\0": (-1,)})),
        (channels, _growing(own, plan, code_dir, channels={**plan.channels, "\0": 1})),
    ]
    fresh = []
    for name, tensor in own.items():
        pairs = {axis: found for found, axes in meanings for axis in axes[name]}
        if name not in pretrained.weights or not _copy(tensor, pretrained.weights[name], pairs):
            fresh.append(name.rpartition(".")[0] or name)
    if len(fresh) == len(own):
        raise UserError(
            "no layer of the model in training.init_from fits this network",
            remedy="take out network.args, or training.init_from.",
        )
    log.info("Starting from a model of %s", plural(pretrained.card.steps, "step"))
    for kind, names in (
        ("classes", [name for n, name in enumerate(plan.classes) if n not in classes]),
        (
            "channels",
            [name for n, name in enumerate(channel_names(plan.channels)) if n not in channels],
        ),
        ("layers", list(dict.fromkeys(fresh))),
    ):
        if names:
            log.info("It has nothing for these %s, which start anew: %s", kind, join_some(names))


def freeze(network: nn.Module, patterns: Sequence[str]) -> None:
    """A pattern names a layer with all that is inside it; * matches anything."""
    layers = {name: layer for name, layer in network.named_modules() if name}
    for pattern in patterns:
        if not (chosen := [own for name, own in layers.items() if fnmatchcase(name, pattern)]):
            names = (n for n, own in layers.items() if n.count(".") < 2 and list(own.parameters()))
            raise UserError(
                f"training.freeze: the network has no layer '{pattern}'",
                remedy=f"choose among {join_some(names, 40)}.",
            )
        for layer in chosen:
            layer.requires_grad_(False)
            for inner in layer.modules():
                if getattr(inner, "track_running_stats", False):
                    inner.register_forward_pre_hook(_keep_statistics)
    if patterns and not any(weight.requires_grad for weight in network.parameters()):
        raise UserError("training.freeze leaves nothing to train", remedy="freeze fewer layers.")


def _keep_statistics(layer: nn.Module, inputs: object) -> None:
    layer.eval()


def _matched(new: Sequence[str], old: Sequence[str]) -> dict[int, int]:
    return {number: old.index(name) for number, name in enumerate(new) if name in old}


def _growing(
    own: Mapping[str, Tensor], plan: ModelPlan, code_dir: Path | None, **one_more: object
) -> dict[str, list[int]]:
    """For each tensor, the axes that count classes or channels: they grow by one with them."""
    try:
        larger = build_network(plan.model_copy(update=one_more), code_dir).state_dict()
    except UserError:  # Some networks take only certain numbers, and their tensors go by shape.
        larger = dict(own)
    sides = {name: zip(t.shape, larger.get(name, t).shape, strict=True) for name, t in own.items()}
    return {
        name: [n for n, (a, b) in enumerate(both) if b == a + 1] for name, both in sides.items()
    }


def _copy(new: Tensor, old: Tensor, pairs: Mapping[int, Mapping[int, int]]) -> bool:
    """Along the axes in `pairs`, only those places, from the old one to the new."""
    plain = [axis for axis in range(new.ndim) if axis not in pairs]
    if new.ndim != old.ndim or any(new.shape[axis] != old.shape[axis] for axis in plain):
        return False
    if not pairs:
        new.copy_(old)
        return True
    places = [pairs.get(axis, {n: n for n in range(side)}) for axis, side in enumerate(new.shape)]
    to, source = (
        torch.meshgrid(*(torch.tensor(side, dtype=torch.long) for side in sides), indexing="ij")
        for sides in ([list(own) for own in places], [list(own.values()) for own in places])
    )
    new[to] = old[source].to(new.dtype)
    return True
