"""Opening trained models for inference."""

import logging
import re
import threading
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import nn

from segnet.config.schema import Settings
from segnet.data.styles import with_given_styles
from segnet.inference.predictor import Ensemble, Predictor
from segnet.labels.scheme import LabelScheme
from segnet.model.model_dir import ModelDir, SavedModel
from segnet.model.networks import build_network, check_trusted, load_weights
from segnet.pipeline.card import Card
from segnet.runtime.devices import choose_device
from segnet.training.checkpoint import checkpoint_at
from segnet.training.preflight.mps import MpsFailed, fall_back_to_cpu
from segnet.training.preflight.trial import preflight_inference
from segnet.training.run_dir import RunDir

log = logging.getLogger(__name__)

_BUILDING = threading.Lock()


def open_ensemble(paths: Sequence[Path], settings: Settings) -> Ensemble:
    """Each path is a model folder, a zip file, or a cross-validation."""
    return Ensemble.of_models(
        [
            (path, [open_predictor(own, settings) for own in RunDir(path).members()])
            for path in paths
        ]
    )


def open_predictor(run_dir: RunDir, settings: Settings) -> Predictor:
    model = model_or_checkpoint(run_dir, settings.inference.checkpoint)
    plan = model.card.model.with_inference(settings.inference.changes)
    plan = plan.with_styles(
        with_given_styles(plan.styles, LabelScheme(plan.classes), settings.data)
    )
    network = trained_network(model, run_dir.path, settings)
    device = choose_device(settings.device, settings.threads)
    try:
        preflight_inference(plan, device, settings.network.folder)
    except MpsFailed as failure:
        device = fall_back_to_cpu(failure, settings.device, device.threads)
    return Predictor(
        model.card.model_copy(update={"model": plan}),
        network,
        device,
        settings.inference.allow_unlike,
        _name_of(run_dir.path.resolve()),
    )


def _name_of(model: Path) -> str:
    """For the masks that it draws. They are handed on, so it holds no more of the path."""
    is_fold = re.fullmatch(r"fold_\d+", model.name)
    return f"{model.parent.name}/{model.name}" if is_fold else model.name


def trained_network(model: SavedModel, source: Path, settings: Settings) -> nn.Module:
    check_trusted(model.card.model, settings.network.name)
    with _BUILDING, torch.random.fork_rng(devices=[]):  # Building draws; the caller's seed stays.
        network = build_network(model.card.model, settings.network.folder)
    load_weights(network, model.weights, source)
    return network


def card_of(ensemble: Ensemble, paths: Sequence[Path]) -> Card:
    """Models that were put together for a call have no scores together."""
    scores = ModelDir(paths[0]).scores() if len(paths) == 1 else {}
    return Card.of([predictor.card for predictor in ensemble.predictors], scores)


def describe(path: Path) -> str:
    """The model's card."""
    folder = ModelDir(path)
    text = str(Card.of([member.load().card for member in folder.members()], folder.scores()))
    log.info("%s", text)
    return text


def model_or_checkpoint(run_dir: RunDir, wanted: int | str | None) -> SavedModel:
    """`wanted` is a step, or `newest`. The finished model stands for its own last step."""
    newest = max(run_dir.checkpoint_steps(), default=0)
    if wanted is None or not newest or run_dir.is_finished:
        model = run_dir.load()
        steps = model.card.steps
        if wanted is None and newest > steps:
            log.warning(
                "this is the model of step %d. Training has reached step %d since, and has not "
                "ended.",
                steps,
                newest,
            )
        if wanted in (None, steps) or (wanted == "newest" and newest <= steps):
            return model
    step = wanted if isinstance(wanted, int) else None
    checkpoint = checkpoint_at(run_dir, step, "inference.checkpoint")
    log.info("Using the checkpoint of step %d", checkpoint.counters.step)
    return checkpoint.as_model()
