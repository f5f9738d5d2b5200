"""A trained model, ready to segment."""

import hashlib
import logging
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeAlias

import safetensors.torch
import SimpleITK as sitk
import torch
from torch import Tensor

from segnet.api.loading import PathLike, config_for_model
from segnet.api.runs import model_folders
from segnet.cases.scans import stack_channels
from segnet.config.plan import ModelPlan
from segnet.config.schema import Config
from segnet.errors import UserError
from segnet.inference.folding import fold
from segnet.inference.segmenter import Job, Segmenter, ensemble
from segnet.model.folder import CARD_FILE, check_trusted, load_model, load_weights
from segnet.model.networks import Scorer, build_network, is_built_in
from segnet.training.checkpoints import checkpoint_at, checkpoint_files, step_of
from segnet.training.trial import try_model
from segnet.training.verdicts import on_working_device
from segnet.volumes import itk
from segnet.volumes.reading import read_image
from segnet.volumes.volume import Image

log = logging.getLogger(__name__)

_INFERENCE_KEY = "inference.checkpoint (in an INI file, inference_iter; -1 is the newest)"
_BUILDING = threading.Lock()
Scan: TypeAlias = PathLike | sitk.Image


class Model:
    """Made by `Model.load`."""

    def __init__(self, segmenter: Segmenter) -> None:
        self._segmenter = segmenter

    @classmethod
    def load(cls, folder: PathLike | Sequence[PathLike], overrides: Sequence[str] = ()) -> "Model":
        """Several folders make an ensemble.

        Overrides are those of `--set`, such as `device=cpu` or `inference.mirror=true`.
        """
        with _unprinted():
            return cls(load_ensemble(configs_for_models(folder, overrides)))

    def predict(self, image: Scan | Mapping[str, Scan]) -> sitk.Image:
        """The mask of a scan, or of one scan per channel, on the scan's own grid.

        Several threads may call it at once.
        """
        with _unprinted():
            return itk.from_label_map(self._segmenter.run(self._job(image)).mask)

    def _job(self, image: Scan | Mapping[str, Scan]) -> Job:
        model, channels = self._segmenter, self._segmenter.plan.channels
        given = image if isinstance(image, Mapping) else {next(iter(channels)): image}
        scan = stack_channels({name: _as_image(part) for name, part in given.items()}, channels)
        grid, views = scan.geometry, model.views(scan)
        del scan
        for doubt in model.doubts(views):
            log.warning(
                "%s %s", image if isinstance(image, str | os.PathLike) else "the scan", doubt
            )
        return model.prepare(grid, views)


@contextmanager
def _unprinted() -> Iterator[None]:
    """With no handler at all, Python would print warnings. The caller's own still get them."""
    logger, handler = logging.getLogger("segnet"), logging.NullHandler()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def configs_for_models(
    folders: PathLike | Sequence[PathLike], overrides: Sequence[str]
) -> list[Config]:
    several = [folders] if isinstance(folders, str | os.PathLike) else folders
    if not several:
        raise UserError("no model is named", remedy="give a model's folder, or several.")
    return [config_for_model(folder, overrides) for folder in several]


def load_ensemble(configs: Sequence[Config]) -> Segmenter:
    return ensemble([(config.model_dir, load_whole(config)) for config in configs])


def load_whole(config: Config) -> Segmenter:
    """The model in `model_dir`, or the ensemble of its folds."""
    folds = (config.model_copy(update={"model_dir": f}) for f in model_folders(config.model_dir))
    return ensemble([(fold.model_dir, load_segmenter(fold)) for fold in folds])


def load_segmenter(config: Config) -> Segmenter:
    plan, weights, checksums = _trained(config)
    check_trusted(plan, config.network.name)
    # Building draws weights; the caller's seed stays.
    with _BUILDING, torch.random.fork_rng(devices=[]):
        network = build_network(plan, config.network.folder)
        load_weights(network, weights, config.model_dir)
        tried = partial(try_model, plan, config.network.folder)
        device = on_working_device(config.device, config.threads, tried)
    network.eval()
    if is_built_in(plan.network.name):
        fold(network)
    scorer = Scorer(network, plan, device)
    options = plan.inference.updated(config.inference)
    segmenter = Segmenter(plan, scorer, options, frozenset(checksums), _checksum(weights))
    segmenter.cleaning()  # An unknown class is refused before any scan is read.
    asked = options.window_voxels or ()
    taken = segmenter.window_for([side or 1 for side in asked]) if asked else ()
    if any(side not in (0, own) for side, own in zip(asked, taken, strict=True)):
        shown = (own if side else "all" for side, own in zip(asked, taken, strict=True))
        log.info("To suit the model, windows have %s voxels", " x ".join(map(str, shown)))
    return segmenter


def is_trained(model_dir: Path) -> bool:
    return (model_dir / CARD_FILE).exists() or bool(checkpoint_files(model_dir))


def _trained(config: Config) -> tuple[ModelPlan, Mapping[str, Tensor], Sequence[str]]:
    """The plan, the weights and the training scans' checksums: the model's, or a checkpoint's."""
    folder, wanted = config.model_dir, config.inference.checkpoint
    newest = max(map(step_of, checkpoint_files(folder)), default=0)
    if wanted is None or not newest or (folder / CARD_FILE).exists():
        card, weights = load_model(folder)
        if wanted is None and newest > card.steps:
            log.warning(
                "this is the model of step %d. Training has reached step %d since, and has not "
                "ended.",
                *(card.steps, newest),
            )
        if wanted in (None, card.steps) or (wanted == "newest" and newest <= card.steps):
            return card.model, weights, card.training_checksums
    checkpoint = checkpoint_at(folder, None if wanted == "newest" else wanted, _INFERENCE_KEY)
    log.info("Using the checkpoint of step %d", checkpoint.counters.step)
    return checkpoint.run.plan.model, checkpoint.weights, checkpoint.run.training_checksums


def _checksum(weights: Mapping[str, Tensor]) -> str:
    return hashlib.sha256(safetensors.torch.save(dict(weights))).hexdigest()


def _as_image(scan: Scan) -> Image:
    if isinstance(scan, sitk.Image):
        return itk.to_image(scan, "the image")
    if not isinstance(scan, str | os.PathLike):
        raise UserError(
            f"a scan is a path or a SimpleITK image, and this is a {type(scan).__name__}",
            remedy="make an array an image with SimpleITK.GetImageFromArray, and set its spacing "
            "and direction.",
        )
    return read_image(Path(scan).expanduser())
