"""The verb `export`."""

import logging
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import nn

from segnet.api.loading import PathLike, config_for_model
from segnet.api.runs import fold_name, folds_note, model_folders
from segnet.cases.classes import Classes
from segnet.config.plan import ModelPlan
from segnet.config.schema import Config
from segnet.errors import UserError, counted, listed, sized, stage
from segnet.files import make_folder, write_bytes
from segnet.inference.cleaning import agreed_cleaning
from segnet.inference.onnx_export import checked_onnx, need_onnx
from segnet.model.archive import FOLDS_FILE, archive_of, zipped
from segnet.model.folder import ModelCard, check_trusted, load_model, load_weights, model_files
from segnet.model.networks import build_network, is_built_in

log = logging.getLogger(__name__)


@stage("exporting")
def export(
    model: PathLike,
    output: PathLike,
    *,
    overwrite: bool = False,
    overrides: Sequence[str] = (),
) -> Path:
    """Write a model as a .zip to hand on, or as .onnx for other runtimes, and return the path.

    Overrides of `inference` become the exported model's defaults.
    """
    config, path = config_for_model(model, overrides), Path(output).expanduser().absolute()
    _check_call(config, path)
    folders = model_folders(config.model_dir)
    make = _as_onnx if path.suffix.lower() == ".onnx" else _as_zip
    data, remark = make(config, folders)
    if path.exists() and not overwrite and path.read_bytes() != data:
        raise UserError(
            f"{path} exists, and is not what this export would write",
            remedy="choose another name, or pass --overwrite to replace it.",
        )
    make_folder(path.parent)
    write_bytes(path, data)
    what = "The model" if len(folders) == 1 else f"The ensemble of {counted(len(folders), 'fold')}"
    log.info("%s is in %s (%s). %s", what, path, sized(len(data)), remark)
    return path


def _check_call(config: Config, path: Path) -> None:
    if path.suffix.lower() not in (".zip", ".onnx") or path.is_dir():
        raise UserError(
            f"-o takes the name of a file that ends in .zip or .onnx, and {path} is none",
            remedy="give model.zip to hand the model on, or model.onnx for other runtimes.",
        )
    if (source := archive_of(config.model_dir)) and path.exists() and path.samefile(source):
        raise UserError(f"{path} is the model that is read", remedy="choose another name.")
    if config.inference.checkpoint is not None or config.inference.probabilities:
        raise UserError(
            "inference.checkpoint and inference.probabilities belong to a call of infer",
            remedy="leave them out; export takes the finished model.",
        )


def _plan(card: ModelCard, config: Config) -> ModelPlan:
    options = card.model.inference.updated(config.inference)
    agreed_cleaning([(Classes(card.model.classes), options)])  # For its errors.
    return card.model.model_copy(update={"inference": options})


def _as_zip(config: Config, folders: Sequence[Path]) -> tuple[bytes, str]:
    """Unpacked, it is a model folder."""
    pooled = len(folders) > 1
    files = {FOLDS_FILE: folds_note(len(folders)).encode()} if pooled else {}
    for number, folder in enumerate(folders):
        card, weights = load_model(folder)
        # The plan's reasons describe the training data, and inference does not need them.
        record = {key: value for key, value in card.record.items() if key == "versions"}
        card = card.model_copy(update={"model": _plan(card, config), "record": record})
        prefix = f"{fold_name(number)}/" * pooled
        files |= {prefix + name: data for name, data in model_files(card, weights).items()}
    if not is_built_in(name := card.model.network.name):
        log.warning("the zip holds no code, so hand on the module of %s with it.", name)
    return zipped(files), "It holds no case name, path or picture."


def _as_onnx(config: Config, folders: Sequence[Path]) -> tuple[bytes, str]:
    need_onnx()
    plans, networks = zip(*(_loaded(config, folder) for folder in folders), strict=True)
    shared = ("channels", "classes", "preparation", "window_voxels")
    if apart := [k for k in shared if len({repr(getattr(plan, k)) for plan in plans}) > 1]:
        raise UserError(
            f"the folds in {config.model_dir} differ in their {listed(apart)}, so no one graph "
            "holds them all",
            remedy=f"export each alone, as with --model {folders[0]}, and average their "
            "probabilities on the scan's grid; or export a .zip.",
        )
    data, error = checked_onnx(networks, _common(plans))
    return data, f"ONNX Runtime gives PyTorch's scores, to {error:.0e} of the largest."


def _common(plans: Sequence[ModelPlan]) -> ModelPlan:
    """As in segnet's own ensembles, masks are cleaned only as every fold allows."""
    first = plans[0]
    agreed = agreed_cleaning([(Classes(plan.classes), plan.inference) for plan in plans])
    axes = tuple(a for a in first.mirror_axes if all(a in plan.mirror_axes for plan in plans))
    options = first.inference.model_copy(update=agreed)
    return first.model_copy(update={"inference": options, "mirror_axes": axes})


def _loaded(config: Config, folder: Path) -> tuple[ModelPlan, nn.Module]:
    card, weights = load_model(folder)
    check_trusted(card.model, config.network.name)
    with torch.random.fork_rng(devices=[]):  # Building draws weights; the caller's seed stays.
        network = build_network(card.model, config.network.folder)
    load_weights(network, weights, folder)
    return _plan(card, config), network
