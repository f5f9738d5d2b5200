"""A trained model, ready to segment."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TypeAlias

import SimpleITK as sitk
import torch
from torch import Tensor

from segnet.api.loading import PathLike, config_for_model
from segnet.api.runs import model_folders
from segnet.cases.scans import stack_channels
from segnet.config.plan import ModelPlan
from segnet.config.schema import Config
from segnet.errors import UserError
from segnet.inference.segmenter import Segmenter, ensemble
from segnet.model.folder import CARD_FILE, load_model, load_weights
from segnet.model.networks import Scorer, build_network, is_built_in
from segnet.training.checkpoints import checkpoint_at, checkpoint_files, step_of
from segnet.training.trial import try_model
from segnet.training.verdicts import on_working_device
from segnet.volumes import itk
from segnet.volumes.reading import read_image
from segnet.volumes.volume import Image

log = logging.getLogger(__name__)

_INFERENCE_KEY = "inference.checkpoint (in an INI file, inference_iter; -1 is the newest)"
Scan: TypeAlias = PathLike | sitk.Image


class Model:
    """Made by `Model.load`."""

    def __init__(self, segmenter: Segmenter) -> None:
        self._segmenter = segmenter

    @classmethod
    def load(cls, folder: PathLike, overrides: Sequence[str] = ()) -> "Model":
        """Overrides are those of `--set`, such as `device=cpu` or `inference.mirror=true`."""
        return cls(load_whole(config_for_model(folder, overrides)))

    def predict(self, image: Scan | Mapping[str, Scan]) -> sitk.Image:
        """The mask of a scan, or of one scan per channel, on the scan's own grid."""
        channels = self._segmenter.plan.channels
        given = image if isinstance(image, Mapping) else {next(iter(channels)): image}
        scan = stack_channels({name: _as_image(part) for name, part in given.items()}, channels)
        return itk.from_label_map(self._segmenter.segment(scan))


def load_whole(config: Config) -> Segmenter:
    """The model in `model_dir`, or the ensemble of its folds."""
    folds = (config.model_copy(update={"model_dir": f}) for f in model_folders(config.model_dir))
    return ensemble([load_segmenter(fold) for fold in folds])


def load_segmenter(config: Config) -> Segmenter:
    plan, weights, checksums = _trained(config)
    name = plan.network.name
    if not is_built_in(name) and config.network.name != name:
        raise UserError(
            f"the model uses the class {name}, and segnet imports no code unless you name it",
            remedy=f"if you trust that code, add --set network.name={name}",
        )
    with torch.random.fork_rng(devices=[]):  # Building draws weights; the caller's seed stays.
        network = build_network(plan, config.network.folder)
        load_weights(network, weights, config.model_dir)
        tried = partial(try_model, plan, config.network.folder)
        device = on_working_device(config.device, config.threads, tried)
    scorer = Scorer(network.eval(), plan, device)
    options = plan.inference.updated(config.inference)
    segmenter = Segmenter(plan, scorer, options, frozenset(checksums))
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
    run = checkpoint.run
    checksums = [run.checksums[name].split()[0] for name in run.split.training]
    return run.plan.model, checkpoint.weights, checksums


def _as_image(scan: Scan) -> Image:
    if isinstance(scan, sitk.Image):
        return itk.to_image(scan, "the image")
    return read_image(Path(scan).expanduser())
